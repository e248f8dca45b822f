#include <cmath>

#include "runtime/passes/patterns/match.h"

namespace pdiff::passes {
namespace {

using enum AttentionMatch::Operand;

constexpr int kMaxSteps = 8;

Wire* without_scale(const Lens& lens, Wire* wire, double& scale) {
  const auto scaled = lens.unscaled(wire);
  if (!scaled || scaled->wire->rank() != wire->rank()) return wire;
  scale *= scaled->factor;
  return scaled->wire;
}

/// Follows scores back to the product of queries and keys.
bool trace_scores(const Lens& lens, Wire* scores, AttentionMatch& match, int step = 0) {
  if (step == kMaxSteps) return false;
  const auto continue_at = [&](Wire* inner, AttentionMatch attempt) {
    if (!trace_scores(lens, inner, attempt, step + 1)) return false;
    match = std::move(attempt);
    return true;
  };
  if (const Vertex* product = lens.made_by(scores, "MatMul")) {
    match.operands[kQueries] = without_scale(lens, product->in(0), match.scale);
    match.operands[kKeys] = without_scale(lens, product->in(1), match.scale);
    return !product->in(1)->constant;
  }
  AttentionMatch next = match;
  if (const auto scaled = lens.unscaled(scores)) {
    next.scale *= scaled->factor;
    return continue_at(scaled->wire, next);
  }
  if (const Vertex* cap = lens.made_by(scores, "Tanh")) {
    next.obstacle = "its scores are capped by a Tanh";
    return continue_at(cap->in(0), next);
  }
  const Vertex* sum = lens.made_by(scores, "Add");
  const Vertex* choice = lens.made_by(scores, "Where");
  if (match.scale != 1) next.obstacle = "it is scaled after its mask";
  if (match.operands.size() > kFiller + 1 || match.operands[kMask] != nullptr ||
      match.operands[kCondition] != nullptr) {
    next.obstacle = "it has more than one mask";
    next.operands.insert(next.operands.end(), match.operands.begin() + kMask, match.operands.begin() + kFiller + 1);
  }
  for (size_t side = 0; side < 2; ++side) {
    if (sum != nullptr) {
      next.operands[kMask] = sum->in(1 - side);
      if (continue_at(sum->in(side), next)) return true;
    } else if (choice != nullptr) {
      next.operands[kCondition] = choice->in(0);
      next.operands[kFiller] = choice->in(2 - side);
      next.condition_keeps = side == 0;
      if (continue_at(choice->in(1 + side), next)) return true;
    }
  }
  return false;
}

}  // namespace

std::optional<AttentionMatch> match_attention(const Lens& lens, Vertex& anchor) {
  AttentionMatch match;
  match.operands.resize(kFiller + 1);
  if (anchor.in(0) == nullptr || !trace_scores(lens, anchor.in(0), match)) return std::nullopt;
  Wire* weights = anchor.out();
  for (const Vertex* reader : lens.readers(weights)) {
    const Vertex* test = reader->is("Where") ? lens.made_by(reader->in(0), "IsNaN") : nullptr;
    if (test == nullptr || !lens.same(test->in(0), anchor.out()) || !reader->in(1)->constant) continue;
    weights = reader->out();
    match.obstacle = "it replaces NaN weights, which Attention does not promise";
  }
  for (const Vertex* reader : lens.readers(weights)) {
    if (!reader->is("MatMul") || !lens.same(reader->in(0), weights)) continue;
    match.operands[kValues] = reader->in(1);
    match.result = reader->out();
  }
  if (match.result == nullptr) return std::nullopt;
  const int64_t axis = anchor.node.get_int("axis", anchor.node.opset < 13 ? 1 : -1);
  if (axis != -1 && axis != anchor.in(0)->rank() - 1) match.obstacle = "its Softmax is not over the keys";
  if (!(match.scale > 0) || !std::isfinite(match.scale)) match.obstacle = "its scale is not positive";
  return match;
}

}  // namespace pdiff::passes
