#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/inputs/input_roles.h"

namespace pdiff {

/// Moves a decoder's tokens, mask, positions and lengths on by one token. With a cache, the next step sees only the new
/// token; without, the sequence grows.
class Decoding {
 public:
  struct Loop {
    std::vector<bool> driven_inputs;  // fed or scheduled
    std::vector<bool> fed_outputs;
    std::optional<size_t> scores;  // the output that chooses the next token
    std::optional<size_t> tokens;  // and the input that gets it
  };

  /// Absent unless the loop feeds a cache or chooses tokens.
  static std::optional<Decoding> find(const Graph& graph, const Loop& loop);

  void advance(std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, int64_t step) const;
  std::string describe() const;
  std::vector<std::string> warnings() const;

 private:
  Decoding(const Graph& graph, Loop loop);

  /// The axis of an input that counts the step's tokens, if it is free.
  std::optional<size_t> token_axis(size_t input) const;
  bool follows(size_t input) const;
  Tensor next_tokens(const Tensor& tokens, const std::vector<Tensor>& outputs, int64_t step) const;
  Tensor next_positions(size_t input, const Tensor& positions) const;
  Tensor next_mask(size_t input, const Tensor& mask, int64_t fresh) const;
  Tensor next_length(size_t input, const Tensor& length, int64_t used, int64_t fresh) const;

  const Graph* graph_;
  Loop loop_;
  std::vector<InputRole> roles_;
  bool has_cache_ = false;
  std::optional<size_t> sequence_;  // the input whose shape tells how many tokens a step takes
  size_t sequence_axis_ = 0;
};

}  // namespace pdiff
