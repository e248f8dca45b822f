#include "tools/report/remedy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "runtime/drift/comparison.h"
#include "tools/report/text.h"

namespace pdiff {
namespace {

Invocation::Options precision_options(const Cure& cure, const RunReport& run, const Invocation& invocation) {
  Invocation::Options options = invocation.precision;
  std::erase_if(options, [&](const auto& option) {
    const bool holds_old_ranges = option[0] == "--calibration" && option[1].ends_with(".json");
    return option[0] == "--save-ranges" || (holds_old_ranges && cure.rewrite != Cure::Rewrite::none) ||
           (!cure.precision.empty() && option[0] != "--calibration");
  });
  const bool is_assumed = run.precision == "bf16" && std::ranges::none_of(options, [](const auto& option) {
                            return option[0] == "--precision" || option[0] == "--policy";
                          });
  if (is_assumed || !cure.precision.empty()) {
    options.insert(options.begin(), {"--precision", cure.precision.empty() ? run.precision : cure.precision});
  }
  return options;
}

}  // namespace

std::string words_of(const Invocation::Options& options) {
  std::string text;
  for (const std::vector<std::string>& option : options) {
    text += " " + option[0];
    if (option.size() > 1) text += (option[1].starts_with('-') ? "=" : " ") + shell_word(option[1]);
  }
  return text;
}

std::string fresh_path(const std::string& model, std::string_view suffix) {
  const std::string stem = fmt::format("{}_{}", std::filesystem::path(model).stem().string(), suffix);
  std::string path = stem + ".onnx";
  std::error_code unreadable;
  for (int copy = 2; std::filesystem::exists(path, unreadable); ++copy) path = fmt::format("{}_{}.onnx", stem, copy);
  return path.starts_with('-') ? "./" + path : path;
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return c < 0x80 && (std::isalnum(c) != 0 || std::string_view("_-+./,:@%=").find(char(c)) != std::string_view::npos);
  };
  if (!text.empty() && text[0] != '=' && std::ranges::all_of(text, is_plain)) return text;
  // Only $'...' can spell a control character.
  const bool escapes = printable(text) != text;
  std::string word = escapes ? "$'" : "'";
  for (const char c : text) {
    if (escapes) {
      word += is_plain(c) ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    } else {
      word += c == '\'' ? "'\\''" : std::string(1, c);
    }
  }
  return word + "'";
}

Remedy remedy_for(const Finding& finding, const RunReport& run, const Invocation& invocation) {
  const Cure& cure = finding.cure;
  const std::string& patient = cure.on_reference ? invocation.reference : run.model;
  const std::string program = shell_word(invocation.program);
  Invocation::Options options = precision_options(cure, run, invocation);
  const auto comparison_with = [&](const std::string& model) {
    return fmt::format("{} {}{}{}{}", program, shell_word(invocation.reference),
                       model == invocation.reference ? "" : " " + shell_word(model), words_of(options),
                       words_of(invocation.rest));
  };
  if (cure.needs_search) {
    // A search takes neither, and its answer for a single pass would not hold for them.
    const auto is_series = [](const auto& option) { return option[0] == "--sweep" || option[0] == "--steps"; };
    if (std::ranges::any_of(invocation.rest, is_series)) return {};
    return {
        fmt::format("{} search {}{}{}", program, shell_word(patient), words_of(options), words_of(invocation.rest))};
  }
  if (cure.rewrite != Cure::Rewrite::none) {
    const bool bakes = cure.rewrite == Cure::Rewrite::bake_rope;
    const std::string output = fresh_path(patient, bakes ? "baked" : "clamped");
    return {
        fmt::format(
            "{} {} {} -o {} {}", program, bakes ? "bake-rope" : "optimize", shell_word(patient), shell_word(output),
            bakes ? fmt::format("--max-length {}", cure.max_length) : "--passes clamp-mask --precision " + cure.format),
        comparison_with(output)};
  }
  const auto sets_ranges = [](const auto& option) {
    return option[0].starts_with("--calibration") || option[0] == "--percentile";
  };
  if (cure.recalibrate && (std::erase_if(options, sets_ranges) > 0 || cure.on_reference))
    return {comparison_with(patient)};
  if (cure.patterns.empty() && cure.precision.empty()) return {};
  for (const std::string& pattern : cure.patterns) options.push_back({"--keep-fp32", pattern});
  return {comparison_with(patient)};
}

std::string search_command(const Comparison& comparison, const Invocation& invocation) {
  const RunReport& run = comparison.runs.back();
  const bool is_emulated = run.precision != "fp32" && run.precision != "as written" && run.precision != "device";
  if (comparison.passed || !run.findings.empty() || !is_emulated) return "";
  return remedy_for({.cure = {.needs_search = true}}, run, invocation).command;
}

std::string evidence_of(const Finding& finding) {
  if (finding.overridden_cast.empty()) return finding.evidence;
  return fmt::format("{}; it lies behind {}, a Cast to float32 that the policy overrides (see --keep-casts)",
                     finding.evidence, finding.overridden_cast);
}

}  // namespace pdiff
