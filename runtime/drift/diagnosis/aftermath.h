#pragma once

#include <vector>

#include "runtime/drift/diagnosis/examination.h"

namespace pdiff::diagnosis {

/// The first few tensors that follow a suspect, to tell whether its damage lasts or is absorbed.
class Aftermath {
 public:
  Aftermath(Examination& examination, int64_t sample, std::string_view tensor);

  /// The suspect itself.
  const Observation& origin() const { return *steps_.front().observation; }

  /// False if every path soon leads to values whose errors are small beside their usual size, as after 1 / (1 + inf).
  bool lasts() const;

  /// Gives the island from the suspect to where the reference's largest magnitude `fits` the format again. An output is
  /// always rounded, so one that does not fit needs another format.
  void prescribe(const std::function<bool(double magnitude)>& fits, Suspicion& suspicion) const;

 private:
  struct Step {
    const Observation* observation;
    std::vector<size_t> next;
    bool is_open = false;  // something reads it that is not followed
  };

  /// Null if it is not among the steps.
  const Observation* find(std::string_view tensor) const;

  const RunGraph& graph_;
  std::vector<Step> steps_;
};

}  // namespace pdiff::diagnosis
