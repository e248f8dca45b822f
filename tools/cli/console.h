#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/report/text.h"

namespace pdiff::cli {

/// While it lives, it takes the terminal's place for the commands that this thread runs.
class Capture {
 public:
  Capture();
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  std::string text;
  std::vector<std::string> warnings;
  std::function<void(double share)> progress;  // may throw to stop the command

 private:
  Capture* outer_;
};

/// Colour and the real width on a terminal; plain text elsewhere.
TextStyle standard_output_style();

void print(std::string_view text);
void print_warnings(const std::vector<std::string>& warnings);

/// To a file, or to standard output for "-".
void write_report(const std::string& path, std::string_view content);

/// Drawn on standard error if that is a terminal, once the work has taken a moment, and erased at the end.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(double share);

 private:
  const Capture* capture_;
  bool enabled_;
  bool drawn_ = false;
  double next_draw_;
};

}  // namespace pdiff::cli
