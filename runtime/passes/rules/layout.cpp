#include <algorithm>

#include "runtime/passes/core/building.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/rules/rules.h"

namespace pdiff::passes {
namespace {

Outcome remove_no_effect(Network& network, Vertex& vertex) {
  Wire* input = unchanged_input(vertex);
  return input != nullptr && network.replace(vertex.out(), input);
}

Outcome resolve_cast_like(Network& network, Vertex& cast) {
  if (cast.in(0) == nullptr || cast.in(1) == nullptr || cast.in(1)->dtype == DType::undefined) return false;
  cast.node = as_plain_cast(cast);
  network.set_inputs(cast, {cast.in(0)});
  return true;
}

Outcome merge_casts(Network& network, Vertex& outer) {
  const Vertex* inner = outer.in(0) != nullptr ? outer.in(0)->made_by("Cast") : nullptr;
  if (inner == nullptr || inner->in(0) == nullptr) return false;
  const DType from = inner->in(0)->dtype;
  const DType via = inner->out()->dtype;
  const DType to = outer.out()->dtype;
  if (!holds_all(via, from)) {
    if (from != to || !is_float(from) || !is_float(via)) return false;
    return "the round trip changes values";
  }
  // Integers beyond a type wrap, but floats need not.
  if (is_float(from) != is_float(via) && from != DType::boolean && from != to && !is_float(to)) return false;
  network.set_input(outer, 0, inner->in(0));
  return true;
}

Outcome merge_transposes(Network& network, Vertex& outer) {
  Wire* x = outer.in(0);
  if (x == nullptr || x->made_by("Transpose") == nullptr || !x->shape || x->constant) return false;
  return network.replace(outer.out(), add_transpose(network, x, permutation_of(outer)));
}

/// Whether the node provably cannot fail, so that no rewrite hides an error.
bool keeps_count(const Vertex& reshape) {
  const Wire* x = reshape.in(0);
  return x != nullptr && x->shape && reshape.out()->shape && product_of(*x->shape) == product_of(*reshape.out()->shape);
}

/// A constant Reshape target from `from` to the node's result that holds at every size.
std::optional<std::vector<int64_t>> constant_target(const Sizes& from, const Vertex& reshape) {
  const Sizes& to = *reshape.out()->shape;
  const Sizes written = reshape.is("Reshape") ? reshape.in(1)->elements.value_or(Sizes{}) : Sizes{};
  const size_t inferred_before = std::ranges::find(written, Size(-1)) - written.begin();
  std::vector<int64_t> target;
  // A -1 is undefined beside an empty axis. That does no harm if it was so before.
  bool may_be_undefined = false;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 0) return std::nullopt;
    const bool copied = !to[axis].is_fixed() && axis < from.size() && from[axis] == to[axis];
    target.push_back(copied ? 0 : to[axis].is_fixed() ? to[axis].value() : -1);
    may_be_undefined |=
        copied && !to[axis].always_positive() && (inferred_before == written.size() || inferred_before == axis);
  }
  const auto inferred = std::ranges::count(target, -1);
  return inferred == 0 || (inferred == 1 && !may_be_undefined) ? std::optional(target) : std::nullopt;
}

Outcome fix_reshape_target(Network& network, Vertex& reshape) {
  if (reshape.in(1) == nullptr || reshape.in(1)->constant || !keeps_count(reshape)) return false;
  const auto target = constant_target(*reshape.in(0)->shape, reshape);
  if (!target) return false;
  std::erase_if(reshape.node.attributes, [](const Attribute& attribute) { return attribute.name == "allowzero"; });
  network.set_input(reshape, 1, network.ints(*target));
  return true;
}

Outcome fix_expand_target(Network& network, Vertex& expand) {
  const Wire* x = expand.in(0);
  if (x == nullptr || !x->shape || expand.in(1) == nullptr || expand.in(1)->constant || !expand.in(1)->elements)
    return false;
  Sizes sizes = *expand.in(1)->elements;
  for (int64_t back = 1; back <= std::min(std::ssize(sizes), x->rank()); ++back) {
    if (sizes[sizes.size() - back] == x->dim(-back)) sizes[sizes.size() - back] = 1;
  }
  const auto target = fixed_values(sizes);
  if (target) network.set_input(expand, 1, network.ints(*target));
  return target.has_value();
}

/// The axes of size 1 that `longer` has beyond `shorter`, if that is all they differ in.
std::optional<std::vector<int64_t>> extra_unit_axes(const Sizes& shorter, const Sizes& longer) {
  std::vector<int64_t> axes;
  size_t next = 0;
  for (int64_t axis = 0; axis < std::ssize(longer); ++axis) {
    if (next < shorter.size() && longer[axis] == shorter[next]) {
      ++next;
    } else if (longer[axis] == 1) {
      axes.push_back(axis);
    } else {
      return std::nullopt;
    }
  }
  return next == shorter.size() ? std::optional(axes) : std::nullopt;
}

Outcome merge_reshapes(Network& network, Vertex& outer) {
  const Vertex* inner = outer.in(0) != nullptr ? outer.in(0)->producer : nullptr;
  if (inner == nullptr || !only_reshapes(*inner) || !keeps_count(*inner) || !keeps_count(outer)) return false;
  Wire* x = inner->in(0);
  const Sizes& to = *outer.out()->shape;
  if (const auto axes = extra_unit_axes(*x->shape, to))
    return network.replace(outer.out(), add_with_axes(network, "Unsqueeze", x, *axes));
  if (const auto axes = extra_unit_axes(to, *x->shape))
    return network.replace(outer.out(), add_with_axes(network, "Squeeze", x, *axes));
  if (const auto target = constant_target(*x->shape, outer)) {
    return network.replace(outer.out(), network.add("Reshape", {x, network.ints(*target)}));
  }
  if (!outer.is("Reshape") || outer.node.get_int("allowzero", 0) == 0) return false;
  network.set_input(outer, 0, x);
  return true;
}

Outcome merge_slices(Network& network, Vertex& outer) {
  const Vertex* inner = outer.in(0) != nullptr && outer.in(0)->has_one_use() ? outer.in(0)->made_by("Slice") : nullptr;
  if (inner == nullptr || inner->in(0) == nullptr || network.opset() < 10) return false;
  auto cuts = cuts_of(*inner);
  const auto more = cuts_of(outer);
  if (!cuts || !more) return false;
  cuts->insert(cuts->end(), more->begin(), more->end());
  std::vector<int64_t> starts, ends, axes, steps;
  for (const Cut& cut : *cuts) {
    if (!cut.start.is_fixed() || !cut.end.is_fixed() || std::ranges::contains(axes, cut.axis)) return false;
    starts.push_back(cut.start.value());
    ends.push_back(cut.end.value());
    axes.push_back(cut.axis);
    steps.push_back(cut.step);
  }
  network.set_inputs(outer,
                     {inner->in(0), network.ints(starts), network.ints(ends), network.ints(axes), network.ints(steps)});
  return true;
}

}  // namespace

std::vector<Rule> layout_rules() {
  return {{"no-effect", {}, remove_no_effect},
          {"cast-like", {"CastLike"}, resolve_cast_like},
          {"cast-pair", {"Cast"}, merge_casts},
          {"transpose-pair", {"Transpose"}, merge_transposes},
          {"reshape-target", {"Reshape"}, fix_reshape_target},
          {"expand-target", {"Expand"}, fix_expand_target},
          {"reshape-pair", {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}, merge_reshapes},
          {"slice-pair", {"Slice"}, merge_slices}};
}

}  // namespace pdiff::passes
