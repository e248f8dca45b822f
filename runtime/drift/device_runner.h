#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pdiff {

/// Splits at spaces, with quotes and backslashes as in a shell. Nothing is expanded.
std::vector<std::string> split_command(std::string_view command);

/// Runs a simulator or a board's tool in a process group of its own, which is killed when the command ends, the time is
/// up or we are interrupted. Throws with the end of its log unless it exits with 0 and logs no fault.
void run_device_command(const std::vector<std::string>& words, double timeout_seconds);

/// A private temporary folder that goes with all it holds.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace pdiff
