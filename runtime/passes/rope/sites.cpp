#include "runtime/passes/rope/sites.h"

#include <algorithm>
#include <unordered_set>

#include "runtime/graph/error.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/patterns/match.h"
#include "runtime/passes/rope/angle_tracer.h"

namespace pdiff::passes {
namespace {

constexpr size_t kMaxChain = 256;  // nodes that one site looks at, in either direction

using Wires = std::unordered_set<const Wire*>;

/// Those that depend on the values of an input, not only on its shape.
Wires data_dependent(Network& network) {
  Wires dependent;
  for (const Wire& wire : network.wires()) {
    if (wire.constant || wire.elements) continue;
    const Vertex* producer = wire.producer;
    if (producer != nullptr && producer->is_any({"Shape", "Size"})) continue;
    if (producer == nullptr || producer->has_subgraphs() ||
        std::any_of(producer->inputs.begin(),
                    producer->is("CastLike") ? producer->inputs.begin() + 1 : producer->inputs.end(),
                    [&](const Wire* input) { return dependent.contains(input); })) {
      dependent.insert(&wire);
    }
  }
  return dependent;
}

bool is_added_to_a_product(const Lens& lens, Wire* product) {
  return std::ranges::any_of(lens.readers(product), [&](const Vertex* sum) {
    return sum->is_any({"Add", "Sub"}) && lens.made_by(lens.other(*sum, product), "Mul") != nullptr;
  });
}

/// Where a site's result goes once it is rearranged and scaled.
struct Destination {
  bool rotates = false;    // into a * cos + b * sin
  bool joined = false;     // beside other features
  bool projected = false;  // into a linear layer
};

Destination follow(const Vertex& site) {
  const Lens lens(true);
  Destination found;
  size_t seen = 0;
  for (std::vector<Wire*> pending{site.out()}; !pending.empty();) {
    Wire* wire = pending.back();
    pending.pop_back();
    for (const Use& use : wire->uses) {
      const Vertex& reader = *use.vertex;
      if (++seen > kMaxChain || found.rotates) return found;
      found.rotates = (reader.node.op == "RotaryEmbedding" || reader.node.op == "GroupQueryAttention") && use.input > 0;
      found.joined |= reader.is("Concat") && reader.inputs.front() != reader.inputs.back();
      found.projected |=
          reader.node.op.starts_with("MatMul") || reader.is_any({"Gemm", "Conv", "DynamicQuantizeLinear"});
      if (use.input < moved_inputs(reader) || reader.is("Neg") || lens.passed_on(reader) == wire ||
          lens.unscaled(reader.out())) {
        pending.insert(pending.end(), reader.outputs.begin(), reader.outputs.end());
      } else if (const Wire* factor = reader.is("Mul") ? lens.other(reader, wire) : nullptr) {
        found.rotates = !factor->constant && factor != wire && is_added_to_a_product(lens, reader.out());
      }
    }
  }
  return found;
}

/// Only its use and its shape tell an integer timestep from a position.
bool looks_like_a_timestep(const Site& site) {
  const Destination destination = follow(*site.vertex);
  if (destination.rotates) return false;
  return destination.projected || std::ranges::any_of(site.positions, [&](const Wire* positions) {
           const auto long_axes = std::ranges::count_if(*positions->shape, [](const Size& size) { return size != 1; });
           return long_axes == 0 || (destination.joined && (positions->rank() < 2 || positions->dim(-1) == 1));
         });
}

bool may_form_an_angle(const Vertex& vertex) {
  if (vertex.is("MatMul")) return vertex.in(0)->rank() > 0 && vertex.in(0)->dim(-1) == 1;
  return is_elementwise(vertex) || moved_inputs(vertex) > 0 || is_cast(vertex) || is_quantizer(vertex) ||
         is_dequantizer(vertex) || vertex.is_any({"Einsum", "Range", "CumSum"});
}

/// Fills the chain, and returns whether it starts at a layer's activations.
bool collect_chain(Site& site) {
  bool from_activations = false;
  site.chain = {site.vertex};
  for (size_t next = 0; next < site.chain.size() && site.chain.size() < kMaxChain; ++next) {
    const Vertex& reader = *site.chain[next];
    for (const Wire* input : reader.inputs) {
      Vertex* producer = input != nullptr ? input->producer : nullptr;
      if (producer == nullptr || producer->in(0) == nullptr || (!is_float(input->dtype) && !is_quantizer(*producer)))
        continue;
      if (input != reader.in(0) && reader.is("CastLike")) continue;
      if (!may_form_an_angle(*producer)) {
        from_activations |= producer->is_any({"MatMul", "Gemm", "Conv", "ConvTranspose"}) && !input->constant;
      } else if (!std::ranges::contains(site.chain, producer)) {
        site.chain.push_back(producer);
      }
    }
  }
  std::ranges::sort(site.chain, {}, &Vertex::index);
  return from_activations;
}

/// Sin and Cos commute with whatever only moves elements, so tables may stand behind such nodes.
void collect_parts(Site& site, AngleTracer& tracer, Wire* wire, size_t& budget) {
  require(wire != nullptr && budget-- > 0, "too many nodes form its angle");
  wire = plain_angle(wire, site.widens());
  try {
    Wire* positions = tracer.trace(wire).positions;
    site.parts.push_back(wire);
    if (positions != nullptr && !std::ranges::contains(site.positions, positions)) site.positions.push_back(positions);
  } catch (const Error&) {
    const size_t moved = wire->producer != nullptr ? moved_inputs(*wire->producer) : 0;
    if (moved == 0) throw;
    for (size_t i = 0; i < moved; ++i) collect_parts(site, tracer, wire->producer->in(i), budget);
  }
}

Site examine(Vertex& vertex, AngleTracer (&tracers)[2], const Wires& dependent) {
  Site site{&vertex};
  const bool from_activations = collect_chain(site);
  try {
    size_t budget = kMaxChain;
    collect_parts(site, tracers[site.widens()], vertex.in(0), budget);
  } catch (const Error& error) {
    site.kind = !from_activations && follow(vertex).rotates ? AngleSite::Kind::unproved : AngleSite::Kind::other;
    site.reason = error.what();
    site.positions.clear();
    return site;
  }

  if (dependent.contains(vertex.in(0)) && looks_like_a_timestep(site)) {
    site.reason = "it makes features of an integer input, as for a timestep";
  } else {
    site.kind = AngleSite::Kind::bakeable;
  }
  return site;
}

}  // namespace

Wire* plain_angle(Wire* wire, bool widen) {
  for (size_t step = 0; step < kMaxChain && wire->producer != nullptr; ++step) {
    const Vertex& producer = *wire->producer;
    Wire* input = handed_on(producer);
    if (input == nullptr && is_cast(producer) && producer.in(0) != nullptr && is_float(producer.in(0)->dtype) &&
        holds_all(widen && is_narrow_float(wire->dtype) ? DType::f32 : wire->dtype, producer.in(0)->dtype)) {
      input = producer.in(0);
    }
    if (input == nullptr) break;
    wire = input;
  }
  return wire;
}

std::vector<Site> find_sites(Network& network) {
  const auto is_site = [](const Vertex& vertex) {
    return !vertex.removed && vertex.is_any({"Sin", "Cos"}) && vertex.in(0) != nullptr;
  };
  std::vector<Site> sites;
  if (std::ranges::none_of(network.vertices(), is_site)) return sites;
  const Wires dependent = data_dependent(network);
  // Which nodes can be tabulated does not depend on the number of rows.
  AngleTracer tracers[2] = {{2, false}, {2, true}};
  for (Vertex& vertex : network.vertices()) {
    if (is_site(vertex)) sites.push_back(examine(vertex, tracers, dependent));
  }
  return sites;
}

}  // namespace pdiff::passes

std::vector<pdiff::AngleSite> pdiff::find_angle_sites(const Graph& graph) {
  passes::Network network(graph);
  std::vector<AngleSite> found;
  for (const passes::Site& site : passes::find_sites(network)) {
    AngleSite& described = found.emplace_back(AngleSite{site.vertex->index, site.kind, site.reason});
    for (const passes::Vertex* vertex : site.chain) described.chain.push_back(vertex->index);
    for (const passes::Wire* positions : site.positions) described.positions.push_back(positions->name);
  }
  return found;
}
