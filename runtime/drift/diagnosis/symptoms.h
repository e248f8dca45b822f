#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/drift/side_by_side.h"

namespace pdiff::diagnosis {

/// What the first pass shows of a run at almost no cost. It does not depend on which tensors are compared.
class Symptoms {
 public:
  /// What one rounding lost, in the sample with the worst outputs among those in which it lost anything.
  struct Loss {
    int64_t count = 0;
    int64_t size = 0;  // of the tensor
    int64_t sample = 0;
    double output_sqnr_db = 0;
  };
  using Losses = std::map<std::string, Loss, std::less<>>;

  /// Slices along one axis of an output that are mostly error.
  struct Ruin {
    std::string output;  // the run's own
    int64_t sample = 0;
    int axis = 0;
    int64_t first = 0;
    int64_t count = 0;
    int64_t size = 0;        // of the axis
    double rms = 0;          // of the largest in the reference
    bool collapsed = false;  // each has become one value, though it is no mere float32 noise in the reference
  };

  void add(int64_t sample, const Executor& run, const std::vector<OutputPair>& outputs);
  /// As if the samples of `later` had been added.
  void merge(const Symptoms& later);
  template <class Visitor>
  void visit_fields(Visitor& visit) {
    visit(clipped_, flushed_, ruins_, worst_sample_, worst_sqnr_db_, has_lost_values_);
  }

  const Losses& clipped() const { return clipped_; }
  const Losses& flushed() const { return flushed_; }
  /// The first of each output, or the first that is collapsed.
  const std::vector<Ruin>& ruins() const { return ruins_; }
  int64_t worst_sample() const { return worst_sample_; }
  /// Whether an output of some sample has a NaN or an infinity that the reference lacks.
  bool has_lost_values() const { return has_lost_values_; }

 private:
  void look_for_ruin(int64_t sample, const OutputPair& output);
  void note_ruin(const Ruin& ruin);
  void note_sample(int64_t sample, double sqnr_db);

  Losses clipped_;
  Losses flushed_;
  std::vector<Ruin> ruins_;
  int64_t worst_sample_ = 0;
  std::optional<double> worst_sqnr_db_;
  bool has_lost_values_ = false;
};

}  // namespace pdiff::diagnosis
