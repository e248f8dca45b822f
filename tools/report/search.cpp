#include "tools/report/search.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "runtime/graph/error.h"
#include "tools/report/json_parts.h"
#include "tools/report/summary.h"

namespace pdiff {
namespace {

using Rows = std::vector<std::vector<Cell>>;
using Rewrite = SearchReport::Rewrite;

constexpr size_t kMostRows = 8;

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string percent(double share) {
  return share > 0 && share < 1e-4 ? "<0.01%" : fmt::format("{:.{}f}%", 100 * share, share < 0.1 ? 2 : 1);
}

std::string format_flops(double flops) {
  std::string text = format_bytes(flops);
  text.pop_back();
  return text + "FLOP";
}

std::string_view name_of(const Rewrite& rewrite) {
  return rewrite.kind == Cure::Rewrite::bake_rope ? "bake-rope" : "clamp-mask";
}

std::string command_for(const Rewrite& rewrite, const SearchReport& report, const Invocation& invocation) {
  const bool bakes = rewrite.kind == Cure::Rewrite::bake_rope;
  return fmt::format("{} {} {} -o {} {}", shell_word(invocation.program), bakes ? "bake-rope" : "optimize",
                     shell_word(report.reference),
                     shell_word(fresh_path(report.reference, bakes ? "baked" : "clamped")),
                     bakes ? fmt::format("--max-length {}", rewrite.max_length)
                           : fmt::format("--passes clamp-mask --mask-value={}", rewrite.mask_value));
}

bool has_recipe(const Invocation& invocation) {
  return std::ranges::any_of(invocation.precision,
                             [](const auto& option) { return option[0] == "--pulsar2" || option[0] == "--profile"; });
}

/// The precision options that say the answer. None where only a policy file could.
std::optional<Invocation::Options> answer_options(const SearchReport& report, const SearchFiles& files,
                                                  const Invocation& invocation) {
  Invocation::Options options = invocation.precision;
  // A policy file holds neither a vendor's calibration data nor a device's own arithmetic.
  if (!files.policy.empty() && !has_recipe(invocation)) {
    std::erase_if(options, [](const auto& option) { return option[0] != "--calibration"; });
    options.push_back({"--policy", files.policy});
  } else {
    if (!report.widened.empty()) return std::nullopt;
    for (const std::string& node : report.keep_fp32) options.push_back({"--keep-fp32", node});
  }
  return options;
}

/// The command that writes the answer as a model, and verifies it.
std::string convert_command(const SearchReport& report, const SearchFiles& files, const Invocation& invocation) {
  if (files.policy.empty() || has_recipe(invocation) || !report.passed) return "";
  return fmt::format("{} convert {} -o {}{}{} --verify", shell_word(invocation.program), shell_word(report.model),
                     shell_word(fresh_path(report.model, "mixed")),
                     words_of(answer_options(report, files, invocation).value()), words_of(invocation.rest));
}

/// The comparison that gives the answer's figure again, if options can say the answer.
std::string check_command(const SearchReport& report, const SearchFiles& files, const Invocation& invocation) {
  const std::optional<Invocation::Options> options = answer_options(report, files, invocation);
  if (!options) return "";
  return fmt::format("{} {}{}{}{}", shell_word(invocation.program), shell_word(report.reference),
                     report.model == report.reference ? "" : " " + shell_word(report.model), words_of(*options),
                     words_of(invocation.rest));
}

void add_verdict(Page& page, const SearchReport& report) {
  std::vector<std::string> parts;
  parts.reserve(report.widened.size() + 1);
  for (const SearchReport::Widened& widened : report.widened) {
    parts.push_back(fmt::format("{} in {}", counted(std::ssize(widened.nodes), "node"), widened.format));
  }
  if (!report.keep_fp32.empty()) parts.push_back(counted(std::ssize(report.keep_fp32), "node") + " in float32");
  page.paragraph(
      report.passed ? Cell{"PASS  ", Tone::good} : Cell{"FAIL  ", Tone::bad},
      fmt::format("{}{} in {} with {}: {}, from {}; the gate is {}{}",
                  report.passed ? "" : "the gate was not met. The best reached is ", report.model, report.precision,
                  parts.empty() ? "no node widened" : fmt::format("{}", fmt::join(parts, " and ")),
                  format_decibels(report.sqnr_db), format_decibels(report.initial_sqnr_db), bounds_of(report.gate),
                  report.destroys_output ? ", and a part of an output is destroyed" : ""));
  page.line();
}

Cell label(std::string_view text) { return {fmt::format("  {:<10}", text), Tone::heading}; }

void add_nodes(Page& page, std::string_view format, const std::vector<std::string>& nodes) {
  constexpr size_t kMostNodes = 6;
  for (size_t i = 0; i < std::min(nodes.size(), kMostNodes); ++i) page.line({label(i == 0 ? format : ""), {nodes[i]}});
  if (nodes.size() > kMostNodes) {
    page.line({label(""), {fmt::format("and {} more; see --json or -o", nodes.size() - kMostNodes), Tone::faint}});
  }
}

void add_rewrite(Page& page, const Rewrite& rewrite, const SearchReport& report, const Invocation& invocation) {
  const std::string gain = fmt::format("from {} to {} with {}", format_decibels(rewrite.sqnr_before_db),
                                       format_decibels(rewrite.sqnr_after_db),
                                       rewrite.with_other_cures ? "the other findings cured" : "no node widened");
  if (rewrite.applied) {
    const std::string limit = rewrite.kind == Cure::Rewrite::bake_rope
                                  ? fmt::format("; its tables hold {} positions (see --max-length)", rewrite.max_length)
                                  : "";
    return page.paragraph(label("rewrite"), fmt::format("{} took it {}{}", name_of(rewrite), gain, limit));
  }
  page.paragraph(label("instead"),
                 fmt::format("{} would take it {}. Add --output-model FILE to search on the rewritten model, or run",
                             name_of(rewrite), gain));
  page.line({label(""), {command_for(rewrite, report, invocation)}});
}

void add_answer(Page& page, const SearchReport& report, const SearchFiles& files, const Invocation& invocation) {
  constexpr size_t kLongestCommand = 600;
  for (const SearchReport::Widened& widened : report.widened) add_nodes(page, widened.format, widened.nodes);
  add_nodes(page, "float32", report.keep_fp32);
  if (const Cost& cost = report.cost; cost.nodes > 0) {
    page.paragraph(label("cost"),
                   fmt::format("{} ({} of a pass) and {} read or written ({} of its values)", format_flops(cost.flops),
                               percent(cost.flop_share), format_bytes(cost.bytes), percent(cost.traffic_share)));
  }
  for (const Rewrite& rewrite : report.rewrites) add_rewrite(page, rewrite, report, invocation);
  page.paragraph(
      label("proof"),
      fmt::format("a full run on {}{}", counted(report.samples, "sample"),
                  report.held_out == 0 ? ", none held out"
                                       : fmt::format("; {} on the {} held out",
                                                     format_decibels(report.held_out_sqnr_db), report.held_out)));
  std::vector<std::string> written{report.model == report.reference ? "" : report.model, files.policy, files.nodes,
                                   files.pulsar2};
  std::erase(written, "");
  if (!written.empty()) page.paragraph(label("wrote"), fmt::format("{}", fmt::join(written, ", ")));
  const std::string check = check_command(report, files, invocation);
  if (!check.empty() && (!files.policy.empty() || check.size() <= kLongestCommand))
    page.line({label("check"), {check}});
  if (const std::string convert = convert_command(report, files, invocation); !convert.empty()) {
    page.line({label("convert"), {convert}});
  }
}

void add_table(Page& page, std::string_view alignment, Rows rows) {
  for (Cell& heading : rows[0]) heading.tone = Tone::faint;
  page.table(alignment, std::move(rows));
}

void add_sensitivity(Page& page, const SearchReport& report) {
  Rows rows{{{"SQNR"}, {"nodes"}, {"widened"}, {"FLOPs"}, {"traffic"}, {"group"}}};
  for (const SearchReport::Sensitivity& entry : report.sensitivity) {
    if (rows.size() > kMostRows || entry.sqnr_db == INFINITY) break;
    rows.push_back({{format_decibels(entry.sqnr_db)},
                    {std::to_string(entry.cost.nodes)},
                    {std::to_string(entry.widened)},
                    {percent(entry.cost.flop_share)},
                    {percent(entry.cost.traffic_share)},
                    {entry.group}});
  }
  if (rows.size() == 1) return;
  page.line();
  page.line({{"Sensitivity", Tone::heading}, {"  what the error of each group alone would leave", Tone::faint}});
  add_table(page, ">>>>><", std::move(rows));
}

void add_curve(Page& page, const SearchReport& report) {
  const size_t count = report.curve.size();
  if (count < 2) return;
  const size_t stride = (count + kMostRows - 1) / kMostRows;
  Rows rows{{{"SQNR"}, {"nodes"}, {"FLOPs"}, {"traffic"}, {}}};
  for (size_t i = 0; i < count; ++i) {
    const Cost& cost = report.curve[i].cost;
    const bool is_answer = cost.share == report.cost.share;
    if (i % stride != 0 && i + 1 != count && !is_answer) continue;
    rows.push_back({{format_decibels(report.curve[i].sqnr_db)},
                    {std::to_string(cost.nodes)},
                    {percent(cost.flop_share)},
                    {percent(cost.traffic_share)},
                    {is_answer ? "the answer" : "", Tone::good}});
  }
  page.line();
  page.line({{"Cost against drift", Tone::heading}, {"  the best trial at each cost", Tone::faint}});
  add_table(page, ">>>><", std::move(rows));
}

Json cost_json(const Cost& cost) {
  return {{"nodes", cost.nodes},
          {"flops", cost.flops},
          {"bytes", cost.bytes},
          {"flop_share", cost.flop_share},
          {"traffic_share", cost.traffic_share},
          {"share", cost.share}};
}

}  // namespace

std::string to_text(const SearchReport& report, const SearchFiles& files, const Invocation& invocation,
                    TextStyle style) {
  Page page(style);
  add_verdict(page, report);
  add_answer(page, report, files, invocation);
  add_sensitivity(page, report);
  add_curve(page, report);
  page.line();
  for (const std::string& warning : report.warnings) page.paragraph({"Warning: ", Tone::warning}, warning);
  page.paragraph(
      {"Searched: ", Tone::faint},
      fmt::format("{} on {} in {}{}.", counted(report.trials, "trial"),
                  counted(report.samples - report.held_out, "sample"), format_seconds(report.seconds),
                  report.resumed_trials > 0 ? fmt::format(", {} of them resumed", report.resumed_trials) : ""),
      Tone::faint);
  page.paragraph({"Assumed: ", Tone::faint}, fmt::format("{}.", fmt::join(report.assumptions, "; ")), Tone::faint);
  return page.text();
}

std::string to_json(const SearchReport& report, const SearchFiles& files, const Invocation& invocation) {
  Json widened = Json::object();
  for (const SearchReport::Widened& entry : report.widened) widened[entry.format] = entry.nodes;
  const auto rewrite_json = [&](const Rewrite& rewrite) {
    return Json{{"kind", name_of(rewrite)},
                {"applied", rewrite.applied},
                {"sqnr_before_db", decibels_json(rewrite.sqnr_before_db)},
                {"sqnr_after_db", decibels_json(rewrite.sqnr_after_db)},
                {"with_other_cures", rewrite.with_other_cures},
                {"command", rewrite.applied ? Json() : Json(command_for(rewrite, report, invocation))}};
  };
  const auto sensitivity_json = [](const SearchReport::Sensitivity& entry) {
    return Json{{"group", entry.group},
                {"sqnr_db", decibels_json(entry.sqnr_db)},
                {"cost", cost_json(entry.cost)},
                {"widened", entry.widened},
                {"nodes", entry.nodes}};
  };
  const auto point_json = [](const SearchReport::CurvePoint& point) {
    return Json{{"sqnr_db", decibels_json(point.sqnr_db)}, {"cost", cost_json(point.cost)}};
  };
  const std::string check = check_command(report, files, invocation);
  return finish({{"verdict", report.passed ? "pass" : "fail"},
                 {"gate", gate_json(report.gate)},
                 {"reference", report.reference},
                 {"model", report.model},
                 {"precision", report.precision},
                 {"sqnr_db", decibels_json(report.sqnr_db)},
                 {"cosine", report.cosine},
                 {"destroys_output", report.destroys_output},
                 {"keep_fp32", report.keep_fp32},
                 {"widened", widened},
                 {"cost", cost_json(report.cost)},
                 {"check_command", check.empty() ? Json() : Json(check)},
                 {"samples", report.samples},
                 {"held_out", report.held_out == 0 ? Json()
                                                   : Json{{"samples", report.held_out},
                                                          {"sqnr_db", decibels_json(report.held_out_sqnr_db)}}},
                 {"initial_sqnr_db", decibels_json(report.initial_sqnr_db)},
                 {"rewrites", array_of(report.rewrites, rewrite_json)},
                 {"sensitivity", array_of(report.sensitivity, sensitivity_json)},
                 {"curve", array_of(report.curve, point_json)},
                 {"trials", report.trials},
                 {"resumed_trials", report.resumed_trials},
                 {"seconds", report.seconds},
                 {"assumptions", report.assumptions},
                 {"warnings", report.warnings}});
}

std::string to_node_list(const SearchReport& report) {
  std::string text;
  for (const std::string& node : report.keep_fp32) {
    require(node.find_first_of("\r\n") == std::string::npos,
            "node '{}' cannot stand on one line; write a policy with -o", node);
    text += node + "\n";
  }
  return text;
}

}  // namespace pdiff
