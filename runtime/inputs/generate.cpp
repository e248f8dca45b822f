#include "runtime/inputs/generate.h"

#include <algorithm>
#include <cmath>

#include "kernels/random.h"
#include "runtime/graph/convert.h"
#include "runtime/io/context.h"

namespace pdiff {
namespace {

/// How one input's values are made.
struct Recipe {
  enum class Kind { constant, normal, uniform, whole, ramp, grid };

  Kind kind;
  double low = 0;  // or the constant, or the start of the ramp
  double high = 0;
};

using Kind = Recipe::Kind;

Recipe recipe_for(const ValueInfo& input, const InputRole& role, const ChosenSizes& chosen, const Shape& shape) {
  const bool holds_floats = is_float(input.dtype);
  const auto past = static_cast<double>(chosen.past);
  const auto sequence = static_cast<double>(chosen.sequence);
  const auto range = range_of(input.dtype);
  switch (role.role) {
    case Role::mask: return {Kind::constant, 1};
    case Role::block_mask: return {Kind::constant, 0};
    case Role::angle:
      return {Kind::constant, holds_floats ? role.angle : std::ceil(role.angle * (role.angle < 1 ? 1000 : 1))};
    case Role::index:
    case Role::token_type: {
      const int64_t rows = role.limit.value_or(1);  // row 0 is the only one that every table has
      return {Kind::whole, 0, static_cast<double>(range ? std::min<int64_t>(rows - 1, range->max) : rows - 1)};
    }
    case Role::position:
      if (holds_floats && shape.size() >= 2 && (shape.back() == 2 || shape.back() == 3)) return {Kind::grid};
      if (past == 0 && element_count(shape) == 1) {  // a decoder's one step, which says little at position 0
        return {Kind::constant, static_cast<double>(std::min<int64_t>(role.limit.value_or(512), 512) - 1)};
      }
      return {Kind::ramp, role.limit && chosen.past >= *role.limit ? static_cast<double>(*role.limit - 1) : past};
    case Role::length:
      if (mentions(input.name, {"seqlens_k"})) return {Kind::constant, past + sequence - 1};
      if (mentions(input.name, {"total"})) return {Kind::constant, past + sequence};
      return {Kind::constant, mentions(input.name, {"past", "cache"}) ? past : sequence};
    case Role::positive: return holds_floats ? Recipe{Kind::uniform, 0.5, 1.5} : Recipe{Kind::constant, 1};
    default:
      if (holds_floats) return {Kind::normal};
      if (range) return {Kind::whole, static_cast<double>(range->min), static_cast<double>(range->max)};
      return shape.size() <= 1 && element_count(shape) == 1 ? Recipe{Kind::constant, 1} : Recipe{Kind::whole, 0, 9};
  }
}

Recipe recipe_in(ValueRange range, const ValueInfo& input) {
  require(range.low <= range.high && std::isfinite(range.high - range.low),
          "--range {}: the bounds must be finite, the lower one first", input.name);
  const Recipe recipe = is_float(input.dtype) ? Recipe{Kind::uniform, range.low, range.high}
                                              : Recipe{Kind::whole, std::ceil(range.low), std::floor(range.high)};
  require(recipe.low <= recipe.high, "--range {}: it holds no whole number", input.name);
  require(is_float(input.dtype) || recipe.high - recipe.low < 0x1p53, "--range {}: it is too wide", input.name);
  within("--range " + input.name, [&] {
    for (const double bound : {recipe.low, recipe.high}) filled_input(input, {}, bound);
  });
  return recipe;
}

std::string describe(const Recipe& recipe) {
  switch (recipe.kind) {
    case Kind::constant: return fmt::format("{}", recipe.low);
    case Kind::normal: return "normal";
    case Kind::ramp: return fmt::format("counting from {}", recipe.low);
    case Kind::grid: return "grid coordinates";
    default: return fmt::format("{} to {}", recipe.low, recipe.high);
  }
}

/// Rows that end in the row and column of a square grid, as image transformers take positions.
double grid_coordinate(const Shape& shape, int64_t index) {
  const int64_t rows = shape[shape.size() - 2];
  const auto side = static_cast<int64_t>(std::ceil(std::sqrt(static_cast<double>(rows))));
  const int64_t token = index / shape.back() % rows;
  const int64_t from_end = shape.back() - 1 - index % shape.back();
  return static_cast<double>(from_end == 0 ? token % side : from_end == 1 ? token / side : 0);
}

double draw(const Recipe& recipe, const Shape& shape, int64_t index, kernels::Random& random) {
  switch (recipe.kind) {
    case Kind::normal: return random.normal();
    case Kind::uniform: return recipe.low + (recipe.high - recipe.low) * random.uniform();
    case Kind::whole:
      return recipe.low + static_cast<double>(random.below(static_cast<int64_t>(recipe.high - recipe.low) + 1));
    case Kind::ramp: return recipe.low + static_cast<double>(shape.empty() ? 0 : index % shape.back());
    case Kind::grid: return grid_coordinate(shape, index);
    default: return recipe.low;
  }
}

Tensor make(const Recipe& recipe, DType dtype, const Shape& shape, kernels::Random random) {
  constexpr int64_t kChunk = 1 << 14;
  Tensor tensor(dtype, shape);
  for (int64_t start = 0; start < tensor.size(); start += kChunk) {
    Tensor exact(DType::f64, {std::min(kChunk, tensor.size() - start)});
    int64_t index = start;
    for (double& value : exact.values<double>()) value = draw(recipe, shape, index++, random);
    const Tensor typed = convert_losslessly(exact, dtype);
    std::copy_n(typed.bytes(), typed.byte_size(), tensor.bytes() + start * size_of(dtype));
  }
  return tensor;
}

/// The first model's roles, with limits that suit every model.
std::vector<InputRole> roles_in(const JobInputs& job) {
  std::vector<InputRole> roles = find_roles(job.models.front()->graph);
  for (size_t m = 1; m < job.models.size(); ++m) {
    const std::vector<InputRole> others = find_roles(job.models[m]->graph);
    for (size_t i = 0; i < others.size(); ++i) {
      std::optional<int64_t>& limit = roles[job.matchings[m].sources[i].value()].limit;
      if (others[i].limit) limit = std::min(limit.value_or(INT64_MAX), *others[i].limit);
    }
  }
  return roles;
}

void append(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

}  // namespace

Tensor filled_input(const ValueInfo& input, const Shape& shape, double value) {
  return make({Kind::constant, value}, fed_type(input.dtype), shape, kernels::Random(0));
}

Samples generate_samples(const JobInputs& job, const InputOptions& options) {
  const std::string& path = job.models.front()->path;
  for (const ValueInfo& input : job.inputs) {
    require(input.dtype != DType::undefined, "{}: input '{}' is not a numeric tensor", path, input.name);
    require(input.dims || options.values.contains(input.name),
            "{}: input '{}' declares no shape, so it cannot be generated; give --inputs", path, input.name);
  }
  const std::vector<InputRole> roles = within(path, [&] { return roles_in(job); });
  const ChosenSizes chosen = within(path, [&] { return choose_sizes(job, roles, options.dims); });
  Samples samples{.count = options.samples.value_or(1), .generated = true, .dims = chosen.sizes};

  std::vector<Recipe> recipes;
  std::string special;
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    const ValueInfo& input = job.inputs[i];
    if (const auto value = options.values.find(input.name); value != options.values.end()) {
      recipes.push_back({Kind::constant, value->second});
    } else if (const auto range = options.ranges.find(input.name); range != options.ranges.end()) {
      recipes.push_back(recipe_in(range->second, input));
    } else {
      const Recipe& recipe = recipes.emplace_back(within(fmt::format("{}: input '{}'", path, input.name), [&] {
        return recipe_for(input, roles[i], chosen, shape_of(input, chosen.sizes));
      }));
      if (recipe.kind != Kind::normal) append(special, fmt::format("{} {}", input.name, describe(recipe)));
      if (roles[i].role == Role::angle) {
        samples.warnings.push_back(
            fmt::format("'{0}' feeds Sin or Cos, and {1} is a guess: give a real value with --set {0}=VALUE",
                        input.name, recipe.low));
      }
    }
  }
  const bool has_normal = std::ranges::any_of(recipes, [](const Recipe& r) { return r.kind == Kind::normal; });
  if (has_normal) append(special, special.empty() ? "normal floats" : "other floats normal");
  if (!special.empty())
    samples.assumptions.push_back(fmt::format("generated values (seed {}): {}", options.seed, special));
  if (chosen.is_sentence) samples.assumptions.emplace_back("the graph makes speech, so the text is one sentence long");
  if (chosen.is_short) samples.assumptions.emplace_back("the sequence is as long as the graph allows");

  samples.get = [inputs = job.inputs, recipes, sizes = chosen.sizes, seed = options.seed, path](int64_t index) {
    Sample sample{fmt::format("generated sample {}", index + 1)};
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueInfo& input = inputs[i];
      const kernels::Random random(seed, fmt::format("{}#{}", input.name, index));
      sample.inputs.push_back(within(fmt::format("{}: input '{}'", path, input.name), [&] {
        return make(recipes[i], fed_type(input.dtype), shape_of(input, sizes), random);
      }));
    }
    return sample;
  };
  return samples;
}

}  // namespace pdiff
