#include "runtime/passes/bake_rope.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/passes/core/building.h"
#include "runtime/passes/core/dot.h"
#include "runtime/passes/core/inference.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/rope/angle_tracer.h"
#include "runtime/passes/rope/sites.h"

namespace pdiff {
namespace {

using namespace passes;

using Replacements = std::vector<std::pair<Wire*, Wire*>>;

constexpr const char* kPass = "bake-rope";

bool is_same(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && std::memcmp(a.bytes(), b.bytes(), a.byte_size()) == 0;
}

/// Bakes the sites of one graph. It adds every node before it removes any, so all that it remembers stays valid.
class Baker {
 public:
  Baker(Network& network, int64_t rows, PassReport& report) : network_(network), rows_(rows), report_(report) {}

  void bake(const std::vector<Site>& sites) {
    Replacements replacements;
    std::set<std::pair<size_t, Vertex*>> chains;
    for (const Site& site : sites) {
      network_.insert_before(*site.vertex);
      replacements.emplace_back(site.vertex->out(),
                                add_cast(network_, baked(site, site.vertex->in(0)), site.vertex->out()->dtype));
      for (Vertex* vertex : site.chain) {
        if (vertex != site.vertex) chains.emplace(vertex->index, vertex);
      }
      note_narrow_types(site);
    }
    for (const auto& entry : chains) redirect_shape_readers(*entry.second, replacements);
    // A new tensor must outlast, under its own name, all the replacements but its last.
    for (const auto& entry : replacements) ++entry.second->pins;
    for (const auto& [old, with] : replacements) {
      --with->pins;
      network_.replace(old, with);
    }
    report_.count(kPass, "sin-cos-to-table", std::ssize(sites));
    const auto pairs = std::ranges::count_if(
        chains, [](const auto& entry) { return entry.second->removed && is_quantizer(*entry.second); });
    if (pairs > 0) report_.note(fmt::format("{} Q/DQ pairs inside the angle chains went with them.", pairs));
  }

 private:
  /// The site's function of an angle, in float32.
  Wire* baked(const Site& site, Wire* angle) {
    angle = plain_angle(angle, site.widens());
    Wire*& result = baked_[{angle, site.vertex->node.op, site.widens()}];
    if (result != nullptr) return result;
    if (std::ranges::contains(site.parts, angle)) {
      result = looked_up(site, angle);
    } else {
      const Vertex& mover = *angle->producer;
      std::vector<Wire*> inputs = mover.inputs;
      for (size_t i = 0; i < moved_inputs(mover); ++i) inputs[i] = baked(site, inputs[i]);
      result = add_copy(*angle, inputs);
    }
    if (angle->shape && angle->producer != nullptr)
      by_shape_.try_emplace(*angle->shape, angle->producer->index, result);
    return result;
  }

  Wire* looked_up(const Site& site, Wire* angle) {
    const Tabulated traced = AngleTracer(rows_, site.widens()).trace(angle);
    // The table has a row for each position, and then the column axes that are longer than 1.
    Shape shape;
    std::vector<int64_t> order;  // the angle's axis for each axis of the rows looked up, but those of size 1
    std::vector<int64_t> unit_axes;
    for (int64_t axis = 0; traced.positions != nullptr && axis < traced.positions->rank(); ++axis) {
      const auto place = std::ranges::find(traced.roles, axis);
      (place != traced.roles.end() ? order : unit_axes)
          .push_back(place != traced.roles.end() ? place - traced.roles.begin() : axis);
    }
    if (traced.positions != nullptr) shape.push_back(rows_);
    for (int64_t axis = 0; axis < angle->rank(); ++axis) {
      if (traced.values.shape()[axis + 1] == 1 && traced.positions != nullptr) continue;
      shape.push_back(traced.values.shape()[axis + 1]);
      order.push_back(axis);
    }
    Wire* rows = rows_of(table_of(site.vertex->node.op, traced.values.view(shape)), traced.positions);
    if (rows->has_shape_of(*angle) && std::ranges::is_sorted(order)) return rows;
    return repeated(placed(add_with_axes(network_, "Squeeze", rows, unit_axes), order, angle->rank()), traced, *angle);
  }

  Wire* placed(Wire* rows, const std::vector<int64_t>& order, int64_t rank) {
    std::vector<int64_t> permutation;
    std::vector<int64_t> missing;
    for (int64_t axis = 0; axis < rank; ++axis) {
      const auto place = std::ranges::find(order, axis);
      (place != order.end() ? permutation : missing).push_back(place != order.end() ? place - order.begin() : axis);
    }
    return add_with_axes(network_, "Unsqueeze", add_transpose(network_, rows, permutation), missing);
  }

  Wire* repeated(Wire* rows, const Tabulated& traced, const Wire& angle) {
    if (!std::ranges::contains(traced.roles, Tabulated::kRepeated)) return rows;
    Sizes sizes = *angle.shape;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (traced.roles[axis] != Tabulated::kRepeated) sizes[axis] = 1;
    }
    return network_.add("Expand", {rows, vector_of(sizes)});
  }

  Wire* table_of(const std::string& function, const Tensor& angles) {
    for (const Table& table : tables_) {
      if (table.function == function && is_same(table.angles, angles)) return table.wire;
    }
    const Tensor values = convert(evaluate_op(function, {convert(angles, DType::f64)}), DType::f32);
    tables_.push_back(
        {function, angles, network_.constant(Weight(values), function == "Cos" ? "rope_cos" : "rope_sin")});
    report_.note(fmt::format("Table '{}' has the shape {}.", tables_.back().wire->name, Listed{angles.shape()}));
    return tables_.back().wire;
  }

  /// A node that fails beyond the table. Runtimes name it in their errors.
  Wire* add_guard(std::string_view op, Wire* table, const std::vector<Wire*>& inputs) {
    const std::string name = fmt::format("{}/baked_with_max_length_{}", table->name, rows_);
    return network_.add({.name = name, .op = std::string(op), .opset = network_.opset()}, inputs).out();
  }

  Wire* rows_of(Wire* table, Wire* positions) {
    if (positions == nullptr) return table;
    Wire*& rows = rows_by_table_[{table, positions}];
    if (rows != nullptr) return rows;
    const std::vector<Wire*> bounds =
        positions->producer != nullptr ? counting_bounds(*positions->producer) : std::vector<Wire*>{};
    if (bounds.empty() || bounds[0]->scalar() != 0 || !bounds[1]->elements ||
        !bounds[1]->elements->front().never_negative()) {
      return rows = add_guard("Gather", table, {table, indices_of(positions)});
    }
    Wire*& length = lengths_[bounds[1]];
    if (length == nullptr)
      length = network_.add("Reshape", {add_cast(network_, bounds[1], DType::i64), network_.ints({1})});
    // Slice would stop at the last row without a word, so a Reshape insists on the length.
    Wire* sliced = network_.add("Slice", {table, network_.ints({0}), length, network_.ints({0})});
    const Shape& shape = table->constant->type().shape;
    return rows = add_guard("Reshape", table,
                            {sliced, add_concat(network_, {length, network_.ints({shape.begin() + 1, shape.end()})})});
  }

  /// The same node on other data.
  Wire* add_copy(const Wire& result, const std::vector<Wire*>& inputs) {
    const Vertex& mover = *result.producer;
    return network_.add(mover.node, inputs, mover.outputs.size())
        .outputs[std::ranges::find(mover.outputs, &result) - mover.outputs.begin()];
  }

  /// Positions that never were floats, so that no narrow format can round them.
  Wire* as_integers(Wire* positions) {
    if (!is_float(positions->dtype)) return positions;
    const Vertex& producer = *positions->producer;
    if (const std::vector<Wire*> bounds = counting_bounds(producer); !bounds.empty()) {
      return network_.add("Range",
                          {add_cast(network_, bounds[0], DType::i64), add_cast(network_, bounds[1], DType::i64),
                           add_filled(network_, DType::i64, {}, 1)});
    }
    std::vector<Wire*> inputs = producer.inputs;
    inputs[0] = as_integers(inputs[0]);
    return moved_inputs(producer) == 1 ? add_copy(*positions, inputs) : inputs[0];
  }

  /// Gather would count a negative position from the end, so those are sent past it.
  Wire* indices_of(Wire* positions) {
    Wire*& indices = indices_[positions];
    if (indices != nullptr) return indices;
    positions = as_integers(positions);
    Wire* negative = network_.add("Less", {positions, add_filled(network_, positions->dtype, {}, 0)});
    return indices = network_.add(
               "Where", {negative, add_filled(network_, positions->dtype, {}, static_cast<double>(rows_)), positions});
  }

  /// Takes each size from the first tensor that has it.
  Wire* vector_of(const Sizes& sizes) {
    std::vector<Wire*> parts;
    for (const Size& size : sizes) {
      Wire*& part = sizes_[size];
      if (size.is_fixed()) part = network_.ints({size.value()});
      for (size_t i = 0; part == nullptr; ++i) {
        Wire& wire = network_.wires().at(i);
        const bool lists = wire.elements && wire.dtype == DType::i64;
        if (!lists && !wire.shape) continue;
        const Sizes& own = lists ? *wire.elements : *wire.shape;
        const int64_t place = std::ranges::find(own, size) - own.begin();
        if (place == std::ssize(own)) continue;
        part = lists ? network_.add("Gather",
                                    {network_.add("Reshape", {&wire, network_.ints({-1})}), network_.ints({place})})
                     : add_dims(network_, &wire, {place});
      }
      parts.push_back(part);
    }
    return add_concat(network_, parts);
  }

  /// Readers that no table can serve are listed with the sizes to put in their place.
  void redirect_shape_readers(const Vertex& link, Replacements& replacements) {
    for (const Wire* wire : link.outputs) {
      for (const Use& use : std::vector<Use>(wire->uses)) {
        Vertex& reader = *use.vertex;
        if (!reader.is("Shape") || reader.out()->generated || !reader.out()->elements ||
            reader.out()->elements->empty())
          continue;
        // A table that stands for an earlier tensor cannot depend on this reader.
        if (const auto table = by_shape_.find(*wire->shape);
            table != by_shape_.end() && table->second.first < reader.index) {
          network_.set_input(reader, 0, table->second.second);
        } else {
          network_.insert_before(reader);
          replacements.emplace_back(reader.out(), vector_of(*reader.out()->elements));
        }
        report_.count(kPass, "move-shape-reader");
      }
    }
  }

  void note_narrow_types(const Site& site) {
    if (site.widens()) {
      report_.note(fmt::format("Angles that the graph formed in {} are now formed in float32.",
                               name_of(site.vertex->out()->dtype)));
    } else if (std::ranges::any_of(site.chain, [](const Vertex* vertex) {
                 return is_narrow_float(vertex->out()->dtype) && is_cast(*vertex);
               })) {
      report_.note(
          "The graph casts its positions or angles to a narrower float and back; the tables keep that rounding.");
    }
  }

  struct Table {
    std::string function;
    Tensor angles;
    Wire* wire;
  };

  Network& network_;
  int64_t rows_;
  PassReport& report_;
  std::vector<Table> tables_;
  std::map<std::tuple<Wire*, std::string, bool>, Wire*> baked_;
  std::map<std::pair<Wire*, Wire*>, Wire*> rows_by_table_;
  std::map<Wire*, Wire*> indices_;
  std::map<Wire*, Wire*> lengths_;
  std::map<Size, Wire*> sizes_;
  std::map<Sizes, std::pair<size_t, Wire*>> by_shape_;
};

/// Returns whether it baked anything.
bool bake_graph(Network& network, int64_t rows, PassReport& report) {
  std::vector<Site> bakeable;
  for (Site& site : find_sites(network)) {
    const Node& node = site.vertex->node;
    require(site.kind != AngleSite::Kind::unproved,
            "cannot bake {} '{}': {}; keep its chain in float32 with --keep-fp32 instead", node.op, node.label(),
            site.reason);
    if (site.kind == AngleSite::Kind::bakeable) {
      bakeable.push_back(std::move(site));
    } else {
      report.refuse("sin-cos-to-table", site.reason, node.label());
    }
  }
  bool baked = !bakeable.empty();
  if (baked) Baker(network, rows, report).bake(bakeable);
  network.edit_subgraphs([&](Network& inner) { baked |= bake_graph(inner, rows, report); });
  return baked;
}

}  // namespace

Model bake_rope(Model model, int64_t rows, PassReport& report, const std::string& dot_folder) {
  require(rows >= 1 && rows <= int64_t{1} << 24,
          "a table needs from 1 to 16777216 rows, the positions that float32 can count");
  report.begin(model);
  const size_t earlier_refusals = report.refusals.size();
  Network network(std::move(model.graph));
  DotDump dump(dot_folder);
  dump.write(network, "input");
  if (!bake_graph(network, rows, report)) {
    require(report.refusals.size() > earlier_refusals, "nothing to bake: {} has no Sin or Cos", model.path);
    const PassReport::Refusal& first = report.refusals[earlier_refusals];
    fail("nothing to bake: no Sin or Cos of {} depends on positions alone ('{}': {})", model.path, first.node,
         first.reason);
  }
  dump.write(network, kPass);
  model.graph = network.finish();
  report.end(model);
  return model;
}

}  // namespace pdiff
