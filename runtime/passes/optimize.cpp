#include "runtime/passes/optimize.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/passes/core/dot.h"
#include "runtime/passes/opset.h"
#include "runtime/passes/rules/rules.h"

namespace pdiff {
namespace {

using namespace passes;

void fix_dims(Graph& graph, const std::map<std::string, int64_t>& dims) {
  std::set<std::string> free;
  for (const ValueInfo& input : graph.inputs) {
    for (const Dim& dim : input.dims.value_or(std::vector<Dim>{})) {
      if (!dim.size && !dim.name.empty()) free.insert(dim.name);
    }
  }
  for (const auto& entry : dims) {
    require(free.contains(entry.first), "--dim {}: no input has a free size of that name{}{}", entry.first,
            free.empty() ? "" : "; there are ", fmt::to_string(fmt::join(free, ", ")));
  }
  for (std::vector<ValueInfo>* values : {&graph.inputs, &graph.outputs, &graph.value_info}) {
    for (ValueInfo& value : *values) {
      for (size_t axis = 0; value.dims && axis < value.dims->size(); ++axis) {
        Dim& dim = (*value.dims)[axis];
        if (const auto found = dims.find(dim.name); found != dims.end()) dim = {.size = found->second};
      }
    }
  }
}

void freeze_input(Graph& graph, const std::string& name, double value) {
  constexpr int64_t kMostElements = 1 << 24;
  const auto input = std::ranges::find(graph.inputs, name, &ValueInfo::name);
  require(input != graph.inputs.end(), "--freeze {}: the model has no input of that name", name);
  require(input->dtype != DType::undefined && input->dims, "--freeze {}: it declares no numeric type and shape", name);
  Shape shape;
  for (const Dim& dim : input->dims.value()) {
    require(dim.size.has_value(), "--freeze {}: fix its free sizes with --dim", name);
    shape.push_back(dim.size.value());
  }
  require(element_count(shape) <= kMostElements, "--freeze {}: it has over {} elements", name, kMostElements);
  Tensor exact(DType::f64, shape);
  std::ranges::fill(exact.values<double>(), value);
  const Tensor typed = convert(exact, input->dtype);
  require(is_float(input->dtype) || to_doubles(typed) == to_doubles(exact), "--freeze {}: {} cannot hold {}", name,
          name_of(input->dtype), value);
  graph.initializers.emplace(name, Weight(typed));
  graph.inputs.erase(input);
}

std::vector<RuleGroup> all_groups(int newest_opset, double mask_value) {
  RuleGroup simplify{"simplify", layout_rules()};
  for (const std::vector<Rule>& rules : {folding_rules(), weight_rules()})
    simplify.rules.insert(simplify.rules.end(), rules.begin(), rules.end());
  return {simplify, {"fuse", fusion_rules(newest_opset)}, {"clamp-mask", mask_rules(mask_value)}};
}

RuleGroup group_named(const std::vector<RuleGroup>& groups, const std::string& name) {
  std::vector<std::string> rules;
  for (const RuleGroup& group : groups) {
    if (group.name == name) return group;
    for (const Rule& rule : group.rules) {
      if (rule.name == name) return {name, {rule}};
      rules.push_back(rule.name);
    }
  }
  fail("unknown pass '{}'; use simplify, fuse, clamp-mask or a rule: {}", name, fmt::to_string(fmt::join(rules, ", ")));
}

/// The newest of the versions that fusions need which every node can be brought to.
int reachable_opset(const Graph& graph, int cap) {
  for (const int version : {23, 20, 17, 13}) {
    if (version <= cap && obstacle_to_opset(graph, version).empty()) return version;
  }
  return 0;
}

void note_limits(const Model& model, int cap, PassReport& report) {
  const auto lacks_opset = [](const PassReport::Refusal& refusal) { return refusal.reason.contains("needs opset"); };
  const std::string obstacle =
      std::ranges::any_of(report.refusals, lacks_opset) ? obstacle_to_opset(model.graph, cap) : "";
  if (!obstacle.empty()) report.note(fmt::format("The opset stays low: {}.", obstacle));
}

int newest_opset_in(Network& network) {
  int newest = 0;
  for (const Vertex& vertex : network.vertices()) {
    if (!vertex.removed && vertex.node.domain.empty()) newest = std::max(newest, vertex.node.opset);
  }
  return newest;
}

}  // namespace

Model optimize(Model model, const OptimizeOptions& options, PassReport& report) {
  require(options.mask_value < 0, "the mask value must be negative");
  report.begin(model);
  fix_dims(model.graph, options.dims);
  for (const auto& [name, value] : options.frozen) freeze_input(model.graph, name, value);
  const std::vector<RuleGroup> groups = all_groups(reachable_opset(model.graph, options.opset), options.mask_value);
  std::vector<RuleGroup> chosen;
  chosen.reserve(options.passes.size());
  for (const std::string& name : options.passes) chosen.push_back(group_named(groups, name));

  Network network(std::move(model.graph));
  require(network.contradiction().empty(), "{} cannot run: {}", model.path, network.contradiction());
  DotDump dump(options.dot_folder);
  dump.write(network, "input");
  bool tidies = false;
  for (const RuleGroup& group : chosen) {
    const bool changed = run_to_fixed_point(network, group, report);
    if (changed && group.rules.front().name == "mask-constant") {
      report.note(fmt::format(
          "Masks now add {}. That hides a score unless it exceeds every visible one of its row by {} or more. "
          "Rows that are hidden entirely get other values than before.",
          options.mask_value, std::max(0.0, -options.mask_value - 17)));
    }
    if (changed && tidies) run_to_fixed_point(network, groups.front(), report);
    tidies |= group.name == groups.front().name;
    dump.write(network, group.name);
  }
  raise_nodes(network, newest_opset_in(network));
  model.graph = network.finish();
  raise_opset(model);
  note_limits(model, options.opset, report);
  report.end(model);
  return model;
}

double mask_value_for(const std::string& precision) {
  return precision == "fp32" || precision == "bf16" || precision == "fp16" ? -10000 : OptimizeOptions{}.mask_value;
}

}  // namespace pdiff
