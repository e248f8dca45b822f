#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/drift/diagnosis/symptoms.h"
#include "runtime/drift/side_by_side.h"
#include "runtime/precision/ranges.h"

namespace pdiff {

/// Lets many processes work on one comparison, which is a series of passes over its samples. Each process runs the
/// whole job while one of these lives on its thread. The job takes the results of the passes that are finished, and at
/// the next one measures a stretch of the samples and throws `Stopped`. A job that ends has had all its passes.
class SharedJob {
 public:
  struct Stopped {
    int64_t samples = 0;             // of the whole pass
    std::vector<std::string> parts;  // in the order of the samples
  };

  struct Task {
    std::vector<std::string> finished;  // the result of each pass
    int64_t first = 0;
    int64_t end = 0;  // with no stretch, the job only counts the next pass's samples
  };

  /// Without a task, the job is not shared, though it may start within one that is.
  explicit SharedJob(std::optional<Task> task);
  SharedJob(const SharedJob&) = delete;
  SharedJob& operator=(const SharedJob&) = delete;
  ~SharedJob();

  /// The result so far of a pass, from its parts in order. The first may be an earlier such result.
  static std::string merge(const std::vector<std::string>& parts);

  /// Whether this thread only measures a stretch, so that nobody will see its report.
  static bool discards_report();

  // The passes. Outside a shared job they simply run on all samples.

  /// `observe` adds the samples that it gets to `ranges`.
  static void add_ranges(Ranges& ranges, const Samples& samples, const std::function<void(const Samples&)>& observe);
  /// As `run_side_by_side`. `symptoms` are what the variants' `after_sample` fills, if anything.
  static Measurements run(const Model& reference, std::vector<Variant> variants, const Samples& samples,
                          TensorScope scope, const Progress& progress, std::vector<diagnosis::Symptoms>& symptoms);

 private:
  Task task_;
  size_t passes_ = 0;
  SharedJob* outer_;
};

}  // namespace pdiff
