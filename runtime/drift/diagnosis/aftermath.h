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
  /// Null if it is not among them.
  const Observation* find(std::string_view tensor) const;

  /// False if every path soon leads to values whose errors are small beside their usual size, as after 1 / (1 + inf).
  bool lasts() const;

 private:
  struct Step {
    const Observation* observation;
    std::vector<size_t> next;
    bool is_open = false;  // something reads it that is not followed
  };

  const RunGraph& graph_;
  std::vector<Step> steps_;
};

}  // namespace pdiff::diagnosis
