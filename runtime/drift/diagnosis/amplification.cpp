#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "runtime/drift/diagnosis/faults.h"
#include "runtime/passes/patterns.h"

namespace pdiff::diagnosis {
namespace {

constexpr double kLeastLossDb = 10;
constexpr double kUnexplainedDb = 6;  // of that loss, at most

/// A tensor's error once each row is scaled to one size, as a norm does.
class LevelledRows {
 public:
  void add(const Stretch& stretch) {
    const int64_t width = stretch.shape.empty() ? 1 : stretch.shape.back();
    int64_t column = stretch.offset % width;
    for (size_t i = 0; i < stretch.own.size(); ++i) {
      const double value = stretch.reference[i];
      energy_ += value * value;
      error_ += (stretch.own[i] - value) * (stretch.own[i] - value);
      if (++column < width) continue;
      end_row(width);
      column = 0;
    }
  }

  double sqnr_db() const { return 10 * std::log10(double(rows_) / shares_); }
  double least_rms() const { return least_rms_; }
  double greatest_rms() const { return greatest_rms_; }

 private:
  void end_row(int64_t width) {
    if (energy_ > 0) {
      ++rows_;
      shares_ += error_ / energy_;
      least_rms_ = std::min(least_rms_, std::sqrt(energy_ / double(width)));
      greatest_rms_ = std::max(greatest_rms_, std::sqrt(energy_ / double(width)));
    }
    energy_ = error_ = 0;
  }

  double energy_ = 0;
  double error_ = 0;
  double shares_ = 0;
  int64_t rows_ = 0;
  double least_rms_ = INFINITY;
  double greatest_rms_ = 0;
};

void examine_norm(Examination& examination, std::string_view input, std::string_view output, double least_db) {
  const RunGraph& graph = examination.graph();
  const std::optional<Grid> grid = graph.grid(input);
  if (!grid || graph.partner(input).empty() || graph.partner(output).empty()) return;
  const int64_t sample = examination.symptoms().worst_sample();
  const auto rows = std::make_shared<LevelledRows>();
  const Observation& before = examination.observe(sample, input, [rows](const Stretch& s) { rows->add(s); });
  const Observation& after = examination.observe(sample, output);
  examination.then([=, &examination, &before, &after] {
    const double before_db = before.drift.sqnr_db();
    const double after_db = after.drift.sqnr_db();
    const bool loses = after_db < least_db && before_db >= std::max(least_db, after_db + kLeastLossDb);
    const bool rows_explain_it = rows->sqnr_db() <= after_db + kUnexplainedDb;
    if (!before.seen() || !after.seen() || !std::isfinite(after_db) || !loses || !rows_explain_it) return;
    Suspicion& suspicion = examination.report(
        FindingKind::amplification, output, sample,
        fmt::format("the rows that this norm reads range in size from {} to {}; it scales the small ones up with the "
                    "error of earlier layers, which takes {:.1f} dB to {:.1f} dB",
                    figure(rows->least_rms()), figure(rows->greatest_rms()), before_db, after_db),
        *grid);
    suspicion.is_consequence = true;  // of any other fault
    suspicion.finding.harm = std::min(1.0, std::pow(10, -after_db / 10));
    suspicion.finding.overridden_cast.clear();
    suspicion.finding.cure.needs_search = true;
  });
}

}  // namespace

void examine_amplification(Examination& examination, double needed_db) {
  const RunGraph& graph = examination.graph();
  const Graph& file = examination.variant().model->graph;
  for (const PatternMatch& match : find_patterns(file)) {
    if (match.kind != PatternKind::rmsnorm && match.kind != PatternKind::layernorm) continue;
    // Names that the graph owns outlive the match.
    const std::vector<std::string>& read = file.nodes[match.nodes.front()].inputs;
    const auto input = std::ranges::find(read, match.inputs.front());
    if (input == read.end()) continue;
    examine_norm(examination, graph.after_rounding(*input),
                 graph.after_rounding(file.nodes[match.nodes.back()].outputs[0]), std::max(kSoundFloatDb, needed_db));
  }
}

}  // namespace pdiff::diagnosis
