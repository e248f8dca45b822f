#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/statistics.h"
#include "runtime/graph/tensor.h"

namespace pdiff {

struct Graph;

/// What the gate asks of an output's single values. As in Polygraphy, a value may miss either bound, but not both.
struct Tolerance {
  double atol = 0;
  double rtol = 0;          // of the reference's value
  double max_mismatch = 0;  // the share of the values that may miss both
  /// Ids, classes or truth values: a near one is as wrong as a far one, so SQNR and cosine say nothing.
  bool of_labels = false;
};

/// How far a tensor lies from the reference's, in all the figures that a gate reads.
struct Drift {
  kernels::DriftStatistics statistics;
  /// Only outputs have one, and the next two figures need it.
  std::optional<Tolerance> tolerance;
  int64_t mismatches = 0;
  double worst_excess = 0;  // the largest ratio of a finite error to its tolerance

  void merge(const Drift& later);
  bool holds_labels() const { return tolerance && tolerance->of_labels; }
  int64_t allowed_mismatches() const;
};

/// The least SQNR among outputs. Labels count only where there is nothing else.
double least_sqnr_db(const std::vector<Drift>& outputs);

class Gate {
 public:
  /// By output. The empty name stands for all others.
  using PerOutput = std::map<std::string, double>;

  std::optional<double> min_sqnr_db;
  std::optional<double> min_cosine;
  PerOutput atol;
  PerOutput rtol;
  PerOutput max_mismatch;

  bool is_given() const;
  /// Settles what each output needs, with `usual_db` where nothing else is asked. Throws for an unknown name.
  void fit(const Graph& reference, double usual_db);
  /// By output, once fitted.
  const std::map<std::string, Tolerance>& tolerances() const { return tolerances_; }
  /// The least SQNR of a tensor without a tolerance, such as an inner one.
  std::optional<double> layer_sqnr_db() const;

  /// Of two tensors of one size.
  Drift measure(const std::string& output, const Tensor& reference, const Tensor& own) const;
  /// Of an output that came out in another shape.
  Drift total_loss(const std::string& output, int64_t count) const;
  bool admits(const Drift& drift) const;

 private:
  std::optional<Tolerance> tolerance_of(const std::string& output) const;

  std::optional<double> usual_db_;
  std::map<std::string, Tolerance> tolerances_;
  std::map<std::string, double> zero_points_;  // of the outputs that are quantized
};

}  // namespace pdiff
