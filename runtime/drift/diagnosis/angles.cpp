#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <numbers>
#include <set>

#include "runtime/drift/diagnosis/faults.h"

namespace pdiff::diagnosis {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLostRadians = 0.5;  // a sine is then off by half its amplitude
/// A formula rounds a few times. An error of more steps than this came in with its operands.
constexpr double kMostSteps = 4;
constexpr int64_t kLeastTableRows = 4096;

/// The error in phase, for each frequency: the last axis.
struct Phases {
  struct Frequency {
    double angle_energy = 0;
    double worst = 0;
  };

  std::vector<Frequency> frequencies;
  double error_energy = 0;  // of the unit vector (cos, sin), nearly

  void add(const Stretch& stretch) {
    frequencies.resize(stretch.shape.empty() ? 1 : stretch.shape.back());
    size_t column = stretch.offset % frequencies.size();
    for (size_t i = 0; i < stretch.own.size(); ++i, column = column + 1 < frequencies.size() ? column + 1 : 0) {
      double error = std::abs(double(stretch.own[i]) - stretch.reference[i]);
      if (!std::isfinite(error)) continue;
      if (error > kTurn / 2) error = std::abs(std::remainder(error, kTurn));
      error_energy += std::min(error * error, 4.0);
      frequencies[column].angle_energy += double(stretch.reference[i]) * stretch.reference[i];
      frequencies[column].worst = std::max(frequencies[column].worst, error);
    }
  }

  /// How many are lost, and of how many. RoPE lists each twice.
  std::pair<size_t, size_t> count_lost() const {
    std::set<double> all;
    std::set<double> lost;
    for (const Frequency& frequency : frequencies) {
      all.insert(frequency.angle_energy);
      if (frequency.worst >= kLostRadians) lost.insert(frequency.angle_energy);
    }
    return {lost.size(), all.size()};
  }
};

/// The Sin and Cos nodes that read the same angles, however cut or repeated.
struct Site {
  std::vector<const Node*> nodes;
  Chain chain;  // of the first
};

std::string_view angles_read_by(const RunGraph& graph, const Node& node) {
  std::string_view angles = graph.before_rounding(node.inputs[0]);
  for (const Node* maker = graph.maker(angles); maker != nullptr && is_rearranging(*maker);
       maker = graph.maker(angles)) {
    angles = graph.before_rounding(maker->inputs[0]);
  }
  return angles;
}

std::vector<Site> find_sites(const RunGraph& graph) {
  std::vector<Site> sites;
  std::unordered_map<std::string_view, size_t> site_of;
  for (const Node& node : graph.nodes()) {
    if (!node.is("Sin") && !node.is("Cos")) continue;
    const auto [site, is_new] = site_of.emplace(angles_read_by(graph, node), sites.size());
    if (is_new) sites.push_back({.chain = graph.chain_behind(node.inputs[0])});
    sites[site->second].nodes.push_back(&node);
  }
  return sites;
}

std::optional<Grid> coarsest_grid(const RunGraph& graph, const Site& site, double angle) {
  std::optional<Grid> coarsest = graph.grid(site.nodes[0]->inputs[0]);
  for (const Node* node : site.chain.nodes) {
    const std::optional<Grid> grid = graph.grid(node->outputs[0]);
    if (grid && grid->scale > 0 && (!coarsest || grid->step_at(angle) > coarsest->step_at(angle))) coarsest = grid;
  }
  return coarsest && coarsest->scale > 0 ? coarsest : std::nullopt;
}

void prescribe(Examination& examination, const Site& site, const Observation& angles, Suspicion& suspicion) {
  for (const Node* node : site.nodes) {
    const Chain chain = examination.graph().chain_behind(node->outputs[0]);
    suspicion.island.insert(suspicion.island.end(), chain.nodes.begin(), chain.nodes.end());
    if (node != site.nodes[0]) suspicion.finding.also_at.push_back(node->label());
  }
  if (!site.chain.reads_integers || !examination.can_bake(*site.nodes[0])) return;
  // The first frequency is usually 1, so the largest angle tells the last position even behind a cache.
  const auto last_position = static_cast<int64_t>(std::min(peak_of(angles.drift.reference), 1e7));
  int64_t rows = std::max(kLeastTableRows, last_position + 1);
  for (const int64_t size : angles.shape) rows = std::max(rows, size);
  suspicion.finding.cure.rewrite = Cure::Rewrite::bake_rope;
  suspicion.finding.cure.max_length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)));
}

void judge(Examination& examination, const Site& site, const Observation& angles, const Phases& phases,
           double needed_db) {
  const double peak = peak_of(angles.drift.reference);
  const std::optional<Grid> grid = coarsest_grid(examination.graph(), site, peak);
  if (!angles.paired || !angles.seen() || !grid) return;
  const double step = grid->step_at(peak);
  const double error_share = phases.error_energy / double(angles.drift.count);
  const double table_db = -10 * std::log10(error_share);
  const auto [lost, frequencies] = phases.count_lost();
  const bool fits_step = angles.drift.max_abs_error <= kMostSteps * step;
  const bool is_large = peak > 2 * kTurn && (fits_step || !site.chain.is_deep);
  const bool harms = is_large && table_db < (lost > 0 ? std::max(kSoundFloatDb, needed_db) : needed_db);
  const bool grows = site.chain.reads_integers && !site.chain.is_deep && grid->format;
  if (!harms && !grows && !(is_large && lost > 0)) return;

  std::string evidence =
      fmt::format("angle reaches {} rad, where {} steps by {}", figure(peak), grid->name, figure(step));
  if (!fits_step)
    evidence += fmt::format(", and its rounded factors put it off by up to {} rad", figure(angles.drift.max_abs_error));
  if (lost > 0 && !site.chain.is_deep) {
    evidence += fmt::format("; {} of {} frequency pairs {} lost", lost, frequencies, lost == 1 ? "is" : "are");
  } else if (harms || lost > 0) {
    if (fits_step) evidence += fmt::format(", and is off by up to {} rad", figure(angles.drift.max_abs_error));
  } else {
    evidence += fmt::format("; it grows with the position, and from {} rad on the step is a whole radian",
                            figure(grid->scale * std::ldexp(1.0, grid->format->mantissa_bits)));
  }
  Suspicion& suspicion = examination.report(FindingKind::large_angle, site.nodes[0]->outputs[0],
                                            examination.symptoms().worst_sample(), evidence, *grid);
  suspicion.is_note = !harms;
  suspicion.is_consequence = !fits_step && std::ranges::any_of(site.chain.nodes, [&](const Node* node) {
    return examination.symptoms().clipped().contains(node->outputs[0]);
  });
  suspicion.finding.harm = std::min(error_share, 1.0);
  prescribe(examination, site, angles, suspicion);
}

}  // namespace

void examine_angles(Examination& examination, Depth depth, double needed_db) {
  for (const Site& site : find_sites(examination.graph())) {
    if (site.chain.is_deep != (depth == Depth::thorough) || !coarsest_grid(examination.graph(), site, 1)) continue;
    const auto phases = std::make_shared<Phases>();
    const Observation& angles = examination.observe(examination.symptoms().worst_sample(), site.nodes[0]->inputs[0],
                                                    [phases](const Stretch& stretch) { phases->add(stretch); });
    examination.then([=, &examination, &angles] { judge(examination, site, angles, *phases, needed_db); });
  }
}

}  // namespace pdiff::diagnosis
