#include "tools/report/markdown.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "tools/report/device.h"
#include "tools/report/remedy.h"
#include "tools/report/series.h"
#include "tools/report/summary.h"
#include "tools/report/tables.h"

namespace pdiff {
namespace {

constexpr size_t kMostOutputs = 8;
constexpr size_t kMostLayers = 10;
constexpr size_t kMostFindings = 5;
constexpr size_t kMostWarnings = 10;
constexpr size_t kMostRows = 40;

/// More backticks than the text has in a row.
std::string fence_for(std::string_view text, size_t least) {
  std::string fence(least, '`');
  while (text.contains(fence)) fence += fence;
  return fence;
}

/// A word or a number, which no renderer turns into markup, a link, a mention or an emoji.
bool is_inert(std::string_view word) {
  const auto has_only = [&](std::string_view signs, bool letters, bool digits) {
    return std::ranges::all_of(word, [&](unsigned char c) {
      return c < 0x80 &&
             ((letters && std::isalpha(c) != 0) || (digits && std::isdigit(c) != 0) || signs.contains(char(c)));
    });
  };
  return has_only("", true, true) || (has_only("'-", true, false) && !word.starts_with("--")) ||
         has_only(".+-e%", false, true);
}

/// Backslashes would stop neither mentions nor links, so each word that is not inert becomes code.
std::string text_of(std::string_view raw) {
  const std::string safe = printable(raw);
  std::string text;
  for (std::string_view rest = safe; !rest.empty();) {
    const std::string_view token = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(rest.size(), token.size() + 1));
    const size_t end = token.find_last_not_of(",;:.)") + 1;
    const size_t start = std::min(token.find_first_not_of('('), end);
    const std::string_view word = token.substr(start, end - start);
    // ":)" is an emoji to some renderers.
    const bool is_bare = end == 0 && !token.empty();
    if (!is_bare && is_inert(word)) {
      text += token;
    } else {
      const std::string_view code = is_bare ? token : word;
      const std::string fence = fence_for(code, 1);
      text += fmt::format("{0}{1}{2}{3}{2}{1}{4}", token.substr(0, start), fence, fence.size() > 1 ? " " : "", code,
                          is_bare ? "" : token.substr(end));
    }
    if (!rest.empty()) text += ' ';
  }
  return text;
}

std::string row_of(const std::vector<Cell>& cells) {
  std::string row = "|";
  for (const Cell& cell : cells) {
    const std::string_view emphasis = cell.tone == Tone::bad && !cell.text.empty() ? "**" : "";
    row += ' ';
    for (const char c : fmt::format("{0}{1}{0}", emphasis, text_of(cell.text))) {
      row += c == '|' ? std::string_view("\\|") : std::string_view(&c, 1);
    }
    row += " |";
  }
  return row + '\n';
}

std::string table_of(const Table& table) {
  std::string text = table.title.empty() ? "" : fmt::format("**{}** {}\n\n", table.title, text_of(table.remark));
  text += row_of(table.rows.front()) + "|";
  for (const char side : table.alignment) text += side == '<' ? ":--|" : "--:|";
  text += '\n';
  const size_t shown = std::min(table.rows.size(), kMostRows + 1);
  for (size_t i = 1; i < shown; ++i) text += row_of(table.rows[i]);
  if (shown < table.rows.size()) text += fmt::format("\nAnd {} more rows.\n", table.rows.size() - shown);
  return text + '\n';
}

std::string block_of(const std::string& commands) {
  return fmt::format("{0}sh\n{1}\n{0}\n\n", fence_for(commands, 3), commands);
}

std::string findings_of(const RunReport& run, const Invocation& invocation, bool name_sample) {
  if (run.findings.empty()) return "";
  std::string text = fmt::format("#### Findings for {}\n\n", text_of(title_of(run)));
  const size_t shown = std::min(run.findings.size(), kMostFindings);
  for (size_t i = 0; i < shown; ++i) {
    const Finding& finding = run.findings[i];
    text += fmt::format("**{}** {}: {}\n\n", name_of(finding.kind), text_of(place_of(finding, name_sample)),
                        text_of(evidence_of(finding)));
    const Remedy remedy = remedy_for(finding, run, invocation);
    if (remedy.command.empty()) continue;
    text += block_of(remedy.check.empty() ? remedy.command : remedy.command + '\n' + remedy.check);
  }
  return shown < run.findings.size() ? fmt::format("{}And {} more.\n\n", text, run.findings.size() - shown) : text;
}

}  // namespace

std::string to_markdown(const Comparison& comparison, const Invocation& invocation) {
  const RunReport& candidate = comparison.runs.back();
  std::string text = fmt::format("### precision-diff\n\n**{}** {}\n\n", comparison.passed ? "PASS" : "FAIL",
                                 text_of(verdict_of(comparison)));
  text += table_of(runs_table(comparison, kMostOutputs));
  if (const std::optional<Table> series = series_table(comparison)) text += table_of(*series);
  for (auto run = comparison.runs.rbegin(); run != comparison.runs.rend(); ++run) {
    text += findings_of(*run, invocation, comparison.samples > 1);
  }
  if (const std::string search = search_command(comparison, invocation); !search.empty()) {
    text += "No known fault explains this. To find the nodes to keep wider:\n\n" + block_of(search);
  }
  const size_t shown = std::min(kMostWarnings, comparison.warnings.size());
  for (size_t i = 0; i < shown; ++i) text += fmt::format("**Warning:** {}\n\n", text_of(comparison.warnings[i]));
  if (shown < comparison.warnings.size()) text += fmt::format("And {} more.\n\n", comparison.warnings.size() - shown);

  text += "<details><summary>Layers and assumptions</summary>\n\n";
  if (!candidate.tensors.empty()) {
    text += fmt::format("Drift starts {}.\n\n", text_of(drift_start_of(candidate, comparison.gate)));
  }
  if (const Table layers = worst_layers_table(candidate, comparison.gate, kMostLayers); layers.rows.size() > 1) {
    text += table_of(layers);
  }
  for (const Table& table : device_tables(comparison)) text += table_of(table);
  return fmt::format("{}Assumed: {}\n\n</details>\n", text, text_of(assumptions_of(comparison)));
}

}  // namespace pdiff
