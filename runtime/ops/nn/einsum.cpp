#include <algorithm>
#include <cctype>
#include <map>

#include "runtime/ops/core/layout.h"
#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

/// One label per axis: a letter's code, or for the axes of an ellipsis -1, -2, ... from its end.
using Labels = std::vector<int64_t>;

struct Term {
  Value value;
  Labels labels;

  int64_t axis(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }
  bool has(int64_t label) const { return axis(label) < std::ssize(labels); }
  Shape sizes(const Labels& of) const {
    Shape shape;
    for (const int64_t label : of) shape.push_back(has(label) ? value.dim(axis(label)) : 1);
    return shape;
  }
  Value ordered(const Labels& order) const {
    Shape permutation;
    for (const int64_t label : order) {
      if (has(label)) permutation.push_back(axis(label));
    }
    return prim::transpose(value, permutation);
  }
};

constexpr std::string_view kEllipsis = "...";

Labels parse_labels(std::string_view text, int64_t ellipsis_axes) {
  Labels labels;
  const size_t ellipsis = text.find(kEllipsis);
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == ellipsis) {
      for (int64_t label = -ellipsis_axes; label < 0; ++label) labels.push_back(label);
      i += kEllipsis.size() - 1;
    } else {
      require(std::isalpha(static_cast<unsigned char>(text[i])) != 0, "'{}' is not a term of an equation", text);
      labels.push_back(text[i]);
    }
  }
  return labels;
}

/// Takes diagonals until no label repeats.
Term without_repeats(Term term) {
  for (int64_t second = std::ssize(term.labels) - 1; second > 0; --second) {
    const int64_t label = term.labels[second];
    const int64_t first = term.axis(label);
    if (first == second) continue;
    const int64_t size = term.value.dim(first);
    require(term.value.dim(second) == size, "a repeated label has sizes {} and {}", size, term.value.dim(second));
    Labels rest = term.labels;
    rest.erase(rest.begin() + second);
    rest.erase(rest.begin() + first);
    Shape order;
    for (int64_t axis = 0; axis < term.value.rank(); ++axis) {
      if (axis != first && axis != second) order.push_back(axis);
    }
    const Value square = prim::transpose(term.value, joined(order, {first, second}));
    const Value flat = prim::reshape(square, joined(dims(square, 0, square.rank() - 2), {size * size}));
    return without_repeats({prim::slice(flat, flat.rank() - 1, 0, size, size + 1), joined(rest, {label})});
  }
  return term;
}

/// Sums over the labels that `needed` lacks.
Term reduced(const Op& op, const Term& term, const Labels& needed) {
  Labels kept;
  Shape axes;
  for (const int64_t label : term.labels) {
    if (std::ranges::contains(needed, label)) {
      kept.push_back(label);
    } else {
      axes.push_back(term.axis(label));
    }
  }
  if (axes.empty()) return term;
  return {op.call("ReduceSum", {term.value, int_vector(op, axes)}, {{"keepdims", int64_t{0}}}), kept};
}

/// Multiplies two terms, summing over their shared labels that `needed` lacks.
Term contracted(const Op& op, const Term& a, const Term& b, const Labels& needed) {
  Labels batch;
  Labels summed;
  Labels rows;
  Labels columns;
  for (const int64_t label : a.labels) {
    (!b.has(label) ? rows : std::ranges::contains(needed, label) ? batch : summed).push_back(label);
  }
  for (const int64_t label : b.labels) {
    if (!a.has(label)) columns.push_back(label);
  }
  const Labels labels = joined(joined(batch, rows), columns);
  if (summed.empty()) {
    const auto aligned = [&](const Term& term) { return prim::reshape(term.ordered(labels), term.sizes(labels)); };
    return {op.call("Mul", {aligned(a), aligned(b)}), labels};
  }
  const Shape depth = broadcast_shapes(a.sizes(summed), b.sizes(summed));
  const auto matrices = [&](const Term& term, const Labels& free) {
    const Value full = prim::broadcast(term.ordered(joined(joined(batch, free), summed)),
                                       joined(term.sizes(joined(batch, free)), depth));
    return prim::reshape(full, joined(term.sizes(batch), {element_count(term.sizes(free)), element_count(depth)}));
  };
  const int64_t batch_rank = std::ssize(batch);
  const Value y =
      matrix_product(op, matrices(a, rows), prim::swap_axes(matrices(b, columns), batch_rank, batch_rank + 1));
  return {prim::reshape(y, joined(joined(dims(y, 0, batch_rank), a.sizes(rows)), b.sizes(columns))), labels};
}

void einsum(Op& op) {
  std::string equation = op.node().get<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string_view rest = std::string_view(equation).substr(0, arrow);
  require(std::ranges::count(rest, ',') + 1 == static_cast<int64_t>(op.input_count()),
          "equation '{}' does not have {} operands", equation, op.input_count());

  std::vector<Term> terms;
  std::map<int64_t, int> uses;
  int64_t ellipsis_axes = 0;
  for (size_t i = 0; i < op.input_count(); ++i) {
    const std::string_view text = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(text.size() + 1, rest.size()));
    const Value x = op.input(i);
    const int64_t unnamed = x.rank() - std::ssize(parse_labels(text, 0));
    const Labels labels = parse_labels(text, unnamed);
    require(std::ssize(labels) == x.rank(), "term '{}' does not fit shape {}", text, Listed{x.shape()});
    ellipsis_axes = std::max(ellipsis_axes, unnamed);
    for (const int64_t label : labels) ++uses[label];
    terms.push_back(without_repeats({x, labels}));
  }

  Labels result;
  if (arrow != std::string::npos) {
    result = parse_labels(std::string_view(equation).substr(arrow + 2), ellipsis_axes);
  } else {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) result.push_back(label);
    }
  }
  for (const int64_t label : result) {
    require(uses.contains(label) && std::ranges::count(result, label) == 1,
            "the result of '{}' has a label that repeats or that no operand has", equation);
  }

  Term total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later) needed = joined(needed, terms[later].labels);
    const Term left = reduced(op, total, joined(needed, terms[i].labels));
    total = contracted(op, left, reduced(op, terms[i], joined(needed, total.labels)), needed);
  }
  op.set_output(reduced(op, total, result).ordered(result));
}

const OpFamily kFamily{{"Einsum", einsum}};

}  // namespace
}  // namespace pdiff::nn
