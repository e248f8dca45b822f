// The values of the small integer tensors that compute shapes.

#include <algorithm>
#include <limits>

#include "runtime/ops/core/builder.h"
#include "runtime/passes/core/inference.h"
#include "runtime/passes/core/operators.h"

namespace pdiff::passes {
namespace {

using Result = std::optional<Sizes>;

Result picked(const Sizes& sizes, const std::optional<std::vector<int64_t>>& indices) {
  if (!indices) return std::nullopt;
  Sizes result;
  for (const int64_t index : *indices) result.push_back(sizes[resolve_axis(index, std::ssize(sizes))]);
  return result;
}

std::optional<Size> is_less(const Size& a, const Size& b) {
  if ((b - a).always_positive()) return 1;
  if ((a - b).never_negative()) return 0;
  return std::nullopt;
}

std::optional<Size> combined(const Vertex& vertex, Symbols& symbols, const Sizes& operands) {
  if (vertex.is("Neg")) return operands[0] * -1;
  if (vertex.is("Where") && operands.size() == 3) return operands[operands[0] == 0 ? 2 : 1];
  if (operands.size() != 2) return std::nullopt;
  const Size& a = operands[0];
  const Size& b = operands[1];
  if (vertex.is("Add")) return a + b;
  if (vertex.is("Sub")) return a - b;
  if (vertex.is("Mul")) return a * b;
  if (vertex.is("Less")) return is_less(a, b);
  if (vertex.is("Greater")) return is_less(b, a);
  if (vertex.is("Equal")) {
    if (a == b) return 1;
    return is_less(a, b) == Size(1) || is_less(b, a) == Size(1) ? std::optional<Size>(0) : std::nullopt;
  }
  if (!a.never_negative() || !b.never_negative()) return std::nullopt;
  if (vertex.is("Div")) return symbols.quotient(a, b);
  if (vertex.is("Min")) return symbols.smaller(a, b);
  return std::nullopt;
}

Result arithmetic(const Vertex& vertex, Symbols& symbols, size_t count) {
  Sizes result;
  Sizes operands(vertex.inputs.size());
  for (size_t i = 0; i < count; ++i) {
    for (size_t k = 0; k < operands.size(); ++k) {
      const Sizes& elements = *vertex.inputs[k]->elements;
      if (elements.size() != 1 && elements.size() != count) return std::nullopt;
      operands[k] = elements[elements.size() == 1 ? 0 : i];
    }
    const std::optional<Size> element = combined(vertex, symbols, operands);
    if (!element) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

Result cast(const Wire& from, DType to) {
  if (from.dtype == to) return from.elements;
  if (is_float(from.dtype)) return std::nullopt;
  const bool to_float = is_float(to) && bits_of(to) >= 16 && !from.constant;
  return to_float || to == DType::i64 || to == DType::i32 ? from.elements : std::nullopt;
}

Result elements_of(const Vertex& vertex, Symbols& symbols, size_t count) {
  const Wire& first = *vertex.in(0);
  if (vertex.is("Shape") && first.shape) {
    const Cut cut{.start = vertex.node.get_int("start", 0), .end = vertex.node.get_int("end", first.rank())};
    return picked(*first.shape, indices_of(cut, first.rank()));
  }
  if (vertex.is("Size") && first.shape) return Sizes{product_of(*first.shape)};
  if (!std::ranges::all_of(vertex.inputs, [](const Wire* input) { return input != nullptr && input->elements; })) {
    return std::nullopt;
  }
  const Sizes& elements = *first.elements;
  if (only_reshapes(vertex)) return elements;
  if (vertex.is("Cast")) return cast(first, vertex.out()->dtype);
  if (is_float(first.dtype)) {
    const bool ratio_of_equals = vertex.is("Div") && vertex.inputs.size() == 2 && elements == vertex.in(1)->elements;
    return ratio_of_equals && !first.constant ? Result(Sizes(count, 1)) : std::nullopt;
  }
  if (is_elementwise(vertex)) return arithmetic(vertex, symbols, count);
  if (first.rank() != 1) return std::nullopt;
  if (vertex.is("ReduceProd") && count == 1) return Sizes{product_of(elements)};
  if (vertex.is("Gather") && vertex.inputs.size() == 2) return picked(elements, vertex.in(1)->ints());
  if (vertex.is("Slice")) {
    const auto cuts = cuts_of(vertex);
    return cuts && cuts->size() == 1 ? picked(elements, indices_of(cuts->front(), first.dim(0))) : std::nullopt;
  }
  if (!vertex.is("Concat")) return std::nullopt;
  Sizes all;
  for (const Wire* input : vertex.inputs) all.insert(all.end(), input->elements->begin(), input->elements->end());
  return all;
}

bool fits_int32(const Size& size) {
  return !size.is_fixed() ||
         (size.value() >= std::numeric_limits<int32_t>::min() && size.value() <= std::numeric_limits<int32_t>::max());
}

}  // namespace

void infer_elements(Vertex& vertex, Symbols& symbols) {
  Wire& output = *vertex.out();
  if (vertex.in(0) == nullptr || !vertex.node.domain.empty() || output.dtype == DType::undefined) return;
  if (!vertex.in(0)->elements && !vertex.is_any({"Shape", "Size"})) return;
  const std::optional<Shape> shape = output.fixed_shape();
  if (!shape || element_count(*shape) > kMaxElements) return;
  const auto count = static_cast<size_t>(element_count(*shape));
  Result elements = elements_of(vertex, symbols, count);
  if (!elements || elements->size() != count) return;
  if (output.dtype != DType::i32 || std::ranges::all_of(*elements, fits_int32)) output.elements = std::move(elements);
}

}  // namespace pdiff::passes
