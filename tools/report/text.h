#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pdiff {

struct TextStyle {
  bool colour = false;
  size_t width = 120;
};

enum class Tone { plain, good, bad, warning, heading, faint };

/// Escapes control characters and broken UTF-8, so that a name from a file can neither move the cursor nor add a line.
std::string printable(std::string_view text);

std::string format_decibels(double sqnr_db);
std::string format_seconds(double seconds);
std::string format_bytes(double bytes);

struct Cell {
  std::string text;
  Tone tone = Tone::plain;
};

/// A table for any kind of report. The first row holds the headings.
struct Table {
  std::string title;
  std::string remark;
  std::string alignment;  // a '<' or '>' for each column
  std::vector<std::vector<Cell>> rows;
};

/// A terminal report under construction. All text passes through `printable`.
class Page {
 public:
  explicit Page(TextStyle style) : style_(style) {}

  void line(const std::vector<Cell>& cells = {});
  /// Wraps at the page's width, with later lines indented to follow the label.
  void paragraph(const Cell& label, std::string_view text, Tone tone = Tone::plain);
  /// `alignment` has a '<' or '>' for each column. If the table is too wide, its widest column loses its beginnings.
  void table(std::string_view alignment, std::vector<std::vector<Cell>> rows);
  /// Without its title.
  void table(Table table);

  const std::string& text() const { return text_; }

 private:
  void append(std::string_view safe_text, Tone tone);

  TextStyle style_;
  std::string text_;
};

}  // namespace pdiff
