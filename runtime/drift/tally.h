#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/drift/diagnosis/symptoms.h"
#include "runtime/drift/side_by_side.h"

namespace pdiff {

/// The sums of one run over some samples.
struct RunTally {
  struct Sums : Drift {
    Shape shape;
    kernels::LossCounts losses;

    void merge(const Sums& later);
  };

  double seconds = 0;
  std::map<std::string, double> operator_seconds;
  std::vector<Sums> outputs;
  std::map<std::string, Sums> tensors;  // by the reference's name

  void merge(const RunTally& later);
};

/// What runs side by side add up. Merging those of single samples, in order, gives the same bits wherever they ran.
struct Tally {
  int64_t samples = 0;
  double reference_seconds = 0;
  std::set<std::string> shown;  // the reference's tensors
  std::vector<RunTally> runs;
  std::vector<diagnosis::Symptoms> symptoms;  // for each run, if they are diagnosed
  std::vector<std::string> warnings;

  void merge(const Tally& later);
};

/// The two halves of `run_side_by_side`, for prepared variants. `add` gets the tally of each sample from `first` to
/// before `end`.
void tally_samples(const Model& reference, const std::vector<Variant>& variants, const Samples& samples, int64_t first,
                   int64_t end, TensorScope scope, const Progress& progress, const std::function<void(Tally)>& add);
Measurements measurements_of(const Model& reference, const std::vector<Variant>& variants, TensorScope scope,
                             const Tally& tally);

}  // namespace pdiff
