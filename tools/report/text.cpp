#include "tools/report/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

namespace pdiff {
namespace {

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

size_t columns_of(std::string_view text) { return text.size() - std::ranges::count_if(text, is_continuation); }

/// The length of the harmless character that the text starts with, or 0.
size_t printable_prefix(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = std::countl_one(lead);
  if (lead < 0xc2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!is_continuation(byte)) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < 0xa0 || reorders ? 0 : length;
}

std::string last_columns(const std::string& text, size_t columns) {
  size_t start = text.size();
  for (size_t kept = 0; kept + 3 < columns;) kept += !is_continuation(text[--start]);
  return "..." + text.substr(start);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_prefix(text);
    result += length > 0 ? std::string(text.substr(0, length))
                         : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string format_decibels(double sqnr_db) {
  if (std::isinf(sqnr_db)) return sqnr_db > 0 ? "exact" : "-inf dB";
  return fmt::format("{:.1f} dB", sqnr_db);
}

std::string format_seconds(double seconds) {
  return seconds >= 0.9995 ? fmt::format("{:.2f} s", seconds)
         : seconds >= 1e-4 ? fmt::format("{:.3g} ms", seconds * 1e3)
                           : fmt::format("{:.3f} ms", seconds * 1e3);
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.3g} {}", bytes, kUnits[unit]);
}

void Page::append(std::string_view safe_text, Tone tone) {
  constexpr std::array kCodes{"", "1;32", "1;31", "33", "1", "2"};
  if (style_.colour && tone != Tone::plain) {
    text_ += fmt::format("\033[{}m{}\033[0m", kCodes[static_cast<size_t>(tone)], safe_text);
  } else {
    text_ += safe_text;
  }
}

void Page::line(const std::vector<Cell>& cells) {
  for (const Cell& cell : cells) append(printable(cell.text), cell.tone);
  text_ += '\n';
}

void Page::paragraph(const Cell& label, std::string_view text, Tone tone) {
  const size_t indent = columns_of(label.text);
  const size_t room = style_.width - std::min(indent, style_.width / 2);
  const std::string safe = printable(text);
  append(printable(label.text), label.tone);
  for (std::string_view rest = safe;;) {
    size_t end = rest.size() <= room ? rest.size() : rest.rfind(' ', room);
    if (end == std::string_view::npos) end = std::min(rest.find(' '), rest.size());
    append(rest.substr(0, end), tone);
    text_ += '\n';
    if (end + 1 >= rest.size()) return;
    rest.remove_prefix(end + 1);
    text_.append(indent, ' ');
  }
}

void Page::table(Table table) {
  for (Cell& heading : table.rows.front()) heading.tone = Tone::faint;
  this->table(table.alignment, std::move(table.rows));
}

void Page::table(std::string_view alignment, std::vector<std::vector<Cell>> rows) {
  constexpr size_t kGap = 2;
  constexpr size_t kNarrowest = 16;
  std::vector<size_t> widths(alignment.size());
  for (std::vector<Cell>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i].text = printable(row[i].text);
      widths[i] = std::max(widths[i], columns_of(row[i].text));
    }
  }
  for (size_t total = std::accumulate(widths.begin(), widths.end(), kGap * widths.size()); total > style_.width;
       --total) {
    size_t& widest = *std::ranges::max_element(widths);
    if (widest <= kNarrowest) break;
    --widest;
  }
  for (const std::vector<Cell>& row : rows) {
    size_t pending = 0;  // spaces, written only if more text follows
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string text = columns_of(row[i].text) > widths[i] ? last_columns(row[i].text, widths[i]) : row[i].text;
      const size_t padding = widths[i] - columns_of(text);
      pending += kGap + (alignment[i] == '>' ? padding : 0);
      if (!text.empty()) {
        text_.append(std::exchange(pending, 0), ' ');
        append(text, row[i].tone);
      }
      pending += alignment[i] == '>' ? 0 : padding;
    }
    text_ += '\n';
  }
}

}  // namespace pdiff
