#include "runtime/drift/device_runner.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <utility>

#include "runtime/exec/stopwatch.h"
#include "runtime/graph/error.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS declares it in no header

namespace pdiff {
namespace {

/// One output stream of the command. It keeps the first line that ExecuTorch counts as a fault, and the last line.
class Log {
 public:
  Log() {
    require(pipe(ends_.data()) == 0, "cannot make a pipe: {}", std::strerror(errno));
    for (const int end : ends_) fcntl(end, F_SETFD, FD_CLOEXEC);
  }
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() {
    for (const int end : ends_) close(end);
  }

  int reading_end() const { return ends_[0]; }
  int writing_end() const { return ends_[1]; }
  void close_writing_end() { close(std::exchange(ends_[1], -1)); }
  const std::string& fault() const { return fault_; }
  const std::string& last_line() const { return last_line_; }

  void read_some() {
    std::array<char, 64 << 10> buffer;
    const ssize_t size = read(ends_[0], buffer.data(), buffer.size());
    if (size == 0) close(std::exchange(ends_[0], -1));
    for (ssize_t i = 0; i < size; ++i) add(buffer[i]);
  }

  void end_line() {
    scan();
    if (!line_.empty()) last_line_ = line_;
    line_.clear();
    is_cut_ = false;
  }

 private:
  static constexpr size_t kLongestLine = 300;
  static constexpr size_t kOverlap = 16;  // longer than any word that is looked for

  void add(char c) {
    if (c == '\n' || c == '\r') return end_line();
    line_ += c;
    if (line_.size() < kLongestLine) return;
    scan();
    line_.erase(0, kLongestLine - kOverlap);
    is_cut_ = true;
  }

  void scan() {
    const bool has_level =
        !is_cut_ && line_.size() >= 2 && (line_[0] == 'E' || line_[0] == 'F') && (line_[1] == ':' || line_[1] == ' ');
    const auto has = [&](std::string_view word) { return line_.contains(word); };
    if (fault_.empty() && (has_level || has("Hard fault") || has("Assertion"))) fault_ = line_;
  }

  std::array<int, 2> ends_{-1, -1};
  std::string line_;
  bool is_cut_ = false;
  std::string fault_;
  std::string last_line_;
};

volatile std::sig_atomic_t interrupted = 0;

/// The terminal's signals do not reach another process group, so we stay to end it.
class Interruptions {
 public:
  Interruptions() {
    interrupted = 0;
    struct sigaction note{};
    note.sa_handler = [](int) { interrupted = 1; };
    for (size_t i = 0; i < kSignals.size(); ++i) {
      sigaction(kSignals[i], nullptr, &previous_[i]);
      if (previous_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &note, nullptr);
    }
  }
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;
  ~Interruptions() {
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
  }

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGQUIT};
  std::array<struct sigaction, kSignals.size()> previous_{};
};

pid_t spawn(std::vector<std::string> words, const std::array<Log, 2>& logs) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, logs[0].writing_end(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, logs[1].writing_end(), STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  require(error == 0, "cannot start '{}': {}", words[0], std::strerror(error));
  return child;
}

/// Whether there was anything to read.
bool read_logs(std::array<Log, 2>& logs, int wait_milliseconds) {
  std::array<pollfd, 2> streams{{{logs[0].reading_end(), POLLIN, 0}, {logs[1].reading_end(), POLLIN, 0}}};
  if (poll(streams.data(), streams.size(), wait_milliseconds) <= 0) return false;
  for (size_t i = 0; i < logs.size(); ++i) {
    if (streams[i].revents != 0) logs[i].read_some();
  }
  return true;
}

/// The child stays unreaped, so that its number cannot pass to another group before we kill it.
bool has_ended(pid_t child) {
  siginfo_t info{};
  return waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

}  // namespace

std::vector<std::string> split_command(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t at = 0; at < command.size(); ++at) {
    const char c = command[at];
    if (quote == 0 && (c == ' ' || c == '\t' || c == '\n' || c == '\r')) {
      in_word = false;
      continue;
    }
    const char next = at + 1 < command.size() ? command[at + 1] : '\0';
    if (c == '\\' && next == '\n' && quote != '\'') {
      ++at;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == '\\' && next != 0 && (quote == 0 || (quote == '"' && (next == '"' || next == '\\')))) {
      words.back() += command[++at];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  require(quote == 0, "a quote in the command never ends");
  require(!words.empty(), "the command is empty");
  return words;
}

void run_device_command(const std::vector<std::string>& words, double timeout_seconds) {
  constexpr int kPollMilliseconds = 10;
  constexpr int kMostLateReads = 64;  // more than a pipe holds; a process that left the group may write forever
  const Interruptions interruptions;
  std::array<Log, 2> logs;
  const pid_t child = spawn(words, logs);
  for (Log& log : logs) log.close_writing_end();
  const Stopwatch watch;
  while (!has_ended(child) && interrupted == 0 && watch.seconds() < timeout_seconds) read_logs(logs, kPollMilliseconds);
  const bool ended = has_ended(child);
  kill(-child, SIGKILL);
  kill(child, SIGKILL);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  for (int reads = 0; reads < kMostLateReads && read_logs(logs, 0);) ++reads;
  for (Log& log : logs) log.end_line();

  require(interrupted == 0, "interrupted while '{}' ran", words[0]);
  const std::string& fault = logs[logs[0].fault().empty() ? 1 : 0].fault();
  const std::string& line = !fault.empty() ? fault : logs[logs[1].last_line().empty() ? 0 : 1].last_line();
  const std::string said = line.empty() ? "" : "; it logged: " + line;
  require(ended, "'{}' was stopped after {:g} s (see --runner-timeout){}", words[0], timeout_seconds, said);
  require(WIFEXITED(status), "'{}' was ended by signal {}{}", words[0], WTERMSIG(status), said);
  require(WEXITSTATUS(status) == 0, "'{}' exited with status {}{}", words[0], WEXITSTATUS(status), said);
  require(fault.empty(), "'{}' logged a fault: {}", words[0], fault);
}

ScratchFolder::ScratchFolder() {
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  require(!error, "there is no temporary folder (TMPDIR): {}", error.message());
  path_ = std::filesystem::absolute(parent) / "pdiff-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) fail("cannot make a folder in {}: {}", parent.native(), std::strerror(errno));
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace pdiff
