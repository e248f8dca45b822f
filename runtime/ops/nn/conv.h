#pragma once

#include "runtime/ops/core/op.h"

namespace pdiff::nn {

/// The sums of a convolution under the node's attributes, without a bias. The filters are the summation's `a`.
/// An exact sum may be asked for as int64.
Value convolve(const Op& op, Value x, Value filters, const kernels::Summation& summation, DType result);

/// Checks the filters against `kernel_shape`, and returns their spatial sizes.
Shape kernel_of(const Node& node, Value x, Value filters);

/// The `group` attribute, checked against the channels of the input and the filters.
int64_t groups_of(const Node& node, Value x, Value filters);

/// Adds one value per channel, if there are any.
Value plus_channel_bias(const Op& op, Value y, Value bias);

}  // namespace pdiff::nn
