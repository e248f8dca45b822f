#include "runtime/drift/series/decoding.h"

#include <algorithm>
#include <utility>

#include "kernels/random.h"
#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/inputs/conform.h"
#include "runtime/inputs/matching.h"

namespace pdiff {
namespace {

bool is_mask(Role role) { return role == Role::mask || role == Role::block_mask; }

Tensor from_doubles(const std::vector<double>& values, DType dtype, Shape shape) {
  Tensor exact(DType::f64, std::move(shape));
  std::ranges::copy(values, exact.values<double>().begin());
  return convert(exact, dtype);
}

/// Adds `count` slices along an axis, after the old ones or in their place. `make` gets an element of the last old
/// slice, its place in that slice, and which new slice is meant.
template <class Make>
Tensor continued(const Tensor& tensor, size_t axis, int64_t count, bool keep_old, Make make) {
  require(tensor.size() > 0, "a decoder's first step needs at least one token");
  Shape shape = tensor.shape();
  const int64_t inner = element_count(std::span(shape).subspan(axis + 1));
  const int64_t block = shape[axis] * inner;
  const std::vector<double> old = to_doubles(tensor);
  std::vector<double> values;
  for (int64_t outer = 0; outer * block < tensor.size(); ++outer) {
    const auto end = old.begin() + (outer + 1) * block;
    if (keep_old) values.insert(values.end(), end - block, end);
    for (int64_t slice = 0; slice < count; ++slice) {
      for (int64_t i = 0; i < inner; ++i) values.push_back(make(end[i - inner], outer * inner + i, slice));
    }
  }
  shape[axis] = (keep_old ? shape[axis] : 0) + count;
  return from_doubles(values, tensor.dtype(), std::move(shape));
}

Tensor repeat_last(const Tensor& tensor, size_t axis, bool keep_old) {
  return continued(tensor, axis, 1, keep_old, [](double last, int64_t, int64_t) { return last; });
}

bool has_free_last_axis(const ValueInfo& input) {
  return !input.dims || (!input.dims->empty() && !input.dims->back().size);
}

}  // namespace

std::optional<Decoding> Decoding::find(const Graph& graph, const Loop& loop) {
  Decoding decoding(graph, loop);
  if (decoding.has_cache_) return decoding;
  if (!loop.tokens) return std::nullopt;
  const ValueInfo& tokens = graph.inputs[*loop.tokens];
  require(has_free_last_axis(tokens), "--feed: input '{}' has a fixed length, so it cannot grow by a token",
          tokens.name);
  return decoding;
}

Decoding::Decoding(const Graph& graph, Loop loop) : graph_(&graph), loop_(std::move(loop)), roles_(find_roles(graph)) {
  const auto first_with = [&](Role role) -> std::optional<size_t> {
    for (size_t i = 0; i < roles_.size(); ++i) {
      const auto& dims = graph.inputs[i].dims;
      if (roles_[i].role == role && follows(i) && dims && dims->size() >= (role == Role::data ? 3 : 1)) return i;
    }
    return std::nullopt;
  };
  // Where tokens are chosen, any fed state stands for the earlier ones, as a recurrent network's does.
  for (size_t i = 0; i < roles_.size(); ++i) {
    has_cache_ |= loop_.driven_inputs[i] && (roles_[i].role == Role::cache || loop_.tokens);
  }
  if (!loop_.tokens) loop_.tokens = first_with(Role::index);
  for (size_t i = 0; i < graph.outputs.size() && loop_.tokens && !loop_.scores; ++i) {
    const ValueInfo& output = graph.outputs[i];
    const bool spans_tokens = output.dims && !output.dims->empty() && output.dims->back().size &&
                              output.dims->back().size == roles_[*loop_.tokens].limit;
    if (!loop_.fed_outputs[i] && is_float(output.dtype) && (spans_tokens || mentions(output.name, {"logits"})))
      loop_.scores = i;
  }
  sequence_ = loop_.tokens ? loop_.tokens : first_with(Role::data);
  if (!sequence_) return;
  const ValueInfo& input = graph.inputs[*sequence_];
  require(input.dims && !input.dims->empty(), "--feed: input '{}' declares no axis of tokens", input.name);
  sequence_axis_ = loop_.tokens ? input.dims->size() - 1 : 1;
}

bool Decoding::follows(size_t input) const {
  return !loop_.driven_inputs[input] && !mentions(graph_->inputs[input].name, {"encoder", "cross"});
}

std::optional<size_t> Decoding::token_axis(size_t input) const {
  if (!sequence_) return std::nullopt;
  const ValueInfo& sequence = graph_->inputs[*sequence_];
  const ValueInfo& declared = graph_->inputs[input];
  for (size_t axis = 0; declared.dims && axis < declared.dims->size(); ++axis) {
    if (!(*declared.dims)[axis].size && axis_name(declared, axis) == axis_name(sequence, sequence_axis_)) return axis;
  }
  return std::nullopt;
}

Tensor Decoding::next_tokens(const Tensor& tokens, const std::vector<Tensor>& outputs, int64_t step) const {
  const int64_t count = token_axis(loop_.tokens.value()) ? 1 : tokens.shape().back();
  const std::optional<int64_t> limit = roles_[loop_.tokens.value()].limit;
  const int64_t rows = tokens.size() / std::max<int64_t>(tokens.shape().back(), 1);
  kernels::Random random(step, "tokens");
  return continued(tokens, sequence_axis_, count, !has_cache_, [&](double, int64_t row, int64_t slice) {
    if (!loop_.scores || slice > 0) return double(random.below(limit.value_or(1)));
    const Tensor& scores = outputs[*loop_.scores];
    require(scores.rank() > 0 && scores.size() > 0 && scores.size() % (rows * scores.shape().back()) == 0,
            "output '{}' {} does not score the tokens of {} sequences", graph_->outputs[*loop_.scores].name,
            Listed{scores.shape()}, rows);
    const int64_t choices = scores.shape().back();
    const std::vector<double> last = to_doubles(scores.view({choices}, scores.size() / rows * (row + 1) - choices));
    return double(std::max_element(last.begin(), last.begin() + std::min(choices, limit.value_or(choices))) -
                  last.begin());
  });
}

Tensor Decoding::next_positions(size_t input, const Tensor& positions) const {
  if (positions.rank() == 0) return next_positions(input, positions.view({1})).view({});
  const bool is_free = has_free_last_axis(graph_->inputs[input]);
  return continued(positions, positions.rank() - 1, is_free ? 1 : positions.shape().back(), is_free && !has_cache_,
                   [](double last, int64_t, int64_t slice) { return last + 1 + double(slice); });
}

Tensor Decoding::next_mask(size_t input, const Tensor& mask, int64_t fresh) const {
  if (!has_free_last_axis(graph_->inputs[input])) return mask;
  // A mask with a row for each token keeps the last token's row.
  const std::optional<size_t> rows = token_axis(input);
  const bool has_rows = rows && *rows + 1 < mask.shape().size();
  require(!has_rows || has_cache_, "mask '{}' has a row for each token, which can follow only a cache",
          graph_->inputs[input].name);
  const double keep = roles_[input].role == Role::mask ? 1 : 0;
  return continued(has_rows ? repeat_last(mask, *rows, false) : mask, mask.rank() - 1, fresh, true,
                   [keep](double, int64_t, int64_t) { return keep; });
}

Tensor Decoding::next_length(size_t input, const Tensor& length, int64_t used, int64_t fresh) const {
  const std::string& name = graph_->inputs[input].name;
  const bool is_total = !has_cache_ || mentions(name, {"seqlens_k", "total"});
  std::vector<double> values = to_doubles(length);
  for (double& value : values) {
    value = is_total ? value + double(fresh) : mentions(name, {"past", "cache"}) ? value + double(used) : double(fresh);
  }
  return from_doubles(values, length.dtype(), length.shape());
}

void Decoding::advance(std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, int64_t step) const {
  const int64_t used = sequence_ ? inputs[*sequence_].shape()[sequence_axis_] : 1;
  const int64_t fresh = sequence_ && !token_axis(*sequence_) ? used : 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& input = inputs[i];
    if (i == loop_.tokens) {
      input = next_tokens(input, outputs, step);
    } else if (!follows(i)) {
      continue;
    } else if (is_mask(roles_[i].role)) {
      input = next_mask(i, input, fresh);
    } else if (roles_[i].role == Role::position) {
      input = next_positions(i, input);
    } else if (roles_[i].role == Role::length) {
      input = next_length(i, input, used, fresh);
    } else if (const auto axis = token_axis(i)) {
      input = repeat_last(input, *axis, !has_cache_);
    }
  }
}

std::string Decoding::describe() const {
  const std::string token = !loop_.tokens  ? "the last token again"
                            : loop_.scores ? fmt::format("the token that the reference's '{}' ranks first",
                                                         graph_->outputs[*loop_.scores].name)
                                           : "one random token";
  return fmt::format("after each step all runs get {}, and masks, positions and lengths follow", token);
}

std::vector<std::string> Decoding::warnings() const {
  std::vector<std::string> lines;
  for (size_t i = 0; i < roles_.size(); ++i) {
    const ValueInfo& input = graph_->inputs[i];
    if (!follows(i)) continue;
    if (is_mask(roles_[i].role) && !has_free_last_axis(input)) {
      lines.push_back(fmt::format("mask '{}' has a fixed size, so it is the same in every step", input.name));
    } else if (roles_[i].role == Role::cache) {
      lines.push_back(fmt::format("no --feed names cache '{}', so it is the same in every step", input.name));
    }
  }
  return lines;
}

}  // namespace pdiff
