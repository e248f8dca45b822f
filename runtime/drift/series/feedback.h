#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/drift/series/decoding.h"
#include "runtime/graph/graph.h"

namespace pdiff {

struct StepOptions {
  /// A `*` in both names stands for the same text.
  struct Feed {
    std::string output;
    std::string input;
  };

  /// The values of one input, step by step.
  struct Schedule {
    std::string input;
    /// One for each step, then perhaps where the last step ends, which is otherwise 0.
    std::vector<double> values;
    /// The two values are the ends of equal steps.
    bool is_range = false;
  };

  int64_t steps = 0;
  std::vector<Feed> feeds;
  std::optional<Schedule> schedule;
  /// A fed input becomes itself plus the output times the schedule's step, divided by `time_scale`.
  bool euler = false;
  std::optional<double> time_scale;
};

/// Makes each step's inputs from the step before. Tensors are in the order of the model's inputs and outputs.
class Feedback {
 public:
  struct Link {
    size_t output = 0;
    size_t input = 0;
  };

  /// Throws for options that do not fit the model.
  Feedback(const Model& model, const StepOptions& options);

  const std::vector<Link>& links() const { return links_; }
  /// The scheduled value in a step, counted from 0.
  double time(int64_t step) const;

  /// What all runs share in the next step, decided by the reference. Fed inputs are left to `feed`.
  std::vector<Tensor> advance(std::vector<Tensor> inputs, const std::vector<Tensor>& outputs, int64_t step) const;
  /// What a link's input becomes after a step of one run.
  Tensor feed(Link link, const Tensor& input, const Tensor& output, int64_t step) const;

  std::vector<std::string> assumptions() const;
  std::vector<std::string> warnings() const { return decoding_ ? decoding_->warnings() : std::vector<std::string>{}; }

 private:
  void add_links(const StepOptions::Feed& feed);
  void check_schedule();

  const Graph& graph_;
  StepOptions options_;
  std::vector<Link> links_;
  std::optional<Link> token_link_;  // from scores to token ids
  std::optional<size_t> time_input_;
  std::optional<Decoding> decoding_;
};

}  // namespace pdiff
