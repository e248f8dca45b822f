#include "tools/cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "runtime/exec/stopwatch.h"
#include "runtime/graph/error.h"
#include "runtime/io/atomic_file.h"

namespace pdiff::cli {
namespace {

const Stopwatch kSinceStart;
thread_local Capture* capture = nullptr;

bool is_terminal(int descriptor) {
  const char* kind = std::getenv("TERM");
  return capture == nullptr && isatty(descriptor) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace

Capture::Capture() : outer_(std::exchange(capture, this)) {}
Capture::~Capture() { capture = outer_; }

TextStyle standard_output_style() {
  if (!is_terminal(STDOUT_FILENO)) return {};
  const char* no_color = std::getenv("NO_COLOR");
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return {.colour = no_color == nullptr || *no_color == '\0',
          .width = size.ws_col >= 60 ? size.ws_col : TextStyle{}.width};
}

void print(std::string_view text) {
  if (capture != nullptr) {
    capture->text += text;
    return;
  }
  require(std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0,
          "cannot write to standard output");
}

void print_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    if (capture != nullptr) {
      capture->warnings.push_back(printable(warning));
    } else {
      fmt::print(stderr, "precision-diff: warning: {}\n", printable(warning));
    }
  }
}

void write_report(const std::string& path, std::string_view content) {
  path == "-" ? print(content) : write_file(path, content);
}

ProgressBar::ProgressBar()
    : capture_(capture), enabled_(is_terminal(STDERR_FILENO)), next_draw_(kSinceStart.seconds() + 0.3) {}

ProgressBar::~ProgressBar() {
  if (drawn_) std::fputs("\r\033[K", stderr);
}

void ProgressBar::update(double share) {
  constexpr int kCells = 30;
  if (capture_ != nullptr && capture_->progress) capture_->progress(share);
  if (!enabled_ || kSinceStart.seconds() < next_draw_) return;
  const int filled = std::clamp(static_cast<int>(share * kCells), 0, kCells);
  fmt::print(stderr, "\r[{}{}] {:3.0f}%  {:.0f} s", std::string(filled, '#'), std::string(kCells - filled, '.'),
             100 * share, kSinceStart.seconds());
  drawn_ = true;
  next_draw_ = kSinceStart.seconds() + 0.1;
}

}  // namespace pdiff::cli
