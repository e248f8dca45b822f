#include "runtime/drift/search/search.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "runtime/drift/calibration.h"
#include "runtime/drift/device_samples.h"
#include "runtime/drift/search/proof.h"
#include "runtime/drift/search/rewrites.h"
#include "runtime/drift/search/summary.h"
#include "runtime/graph/error.h"
#include "runtime/io/model_file.h"

namespace pdiff {
namespace {

using namespace searching;

CompareOptions starting_point(const SearchOptions& options) {
  CompareOptions start = options.comparison;
  if (!start.policy.names_a_precision() && !options.ladder.empty()) start.policy.precision = options.ladder.front();
  return start;
}

std::vector<NumberFormat> ladder_above(const Policy& policy, const std::vector<std::string>& names) {
  require(policy.emulates(), "search needs a narrow --precision to start from");
  const NumberFormat usual = policy.defaults.activation_format();
  std::vector<NumberFormat> ladder;
  for (const std::string& name : names) {
    const NumberFormat format = format_named(name);
    if (&name == &names.front() && (format == usual || format.name() == policy.name())) continue;
    const bool climbs = !ladder.empty()    ? is_narrower(ladder.back(), format)
                        : usual.is_exact() ? format.bits() > policy.narrowest_bits()
                                           : is_narrower(usual, format);
    require(climbs, "--ladder: {} is no wider than {}", name, ladder.empty() ? policy.name() : ladder.back().name());
    require(!format.is_grouped(), "--ladder: {} suits only linear layers, so it cannot be a rung", name);
    ladder.push_back(format);
  }
  if (ladder.empty()) ladder.emplace_back();
  return ladder;
}

class Search {
 public:
  Search(const Model& reference, const SearchOptions& options)
      : reference_(reference),
        options_(options),
        start_(starting_point(options)),
        lineup_(line_up(reference, nullptr, start_)),
        ladder_(ladder_above(lineup_.variants.back().policy, options.ladder)),
        samples_(open_job_samples({&reference}, start_.policy, start_.inputs)),
        searched_(choose_searched(samples_)),
        journal_(options.state_file, report_.warnings),
        exam_{.gate = lineup_.heading.gate, .journal = &journal_, .heartbeat = [this] { show_progress(); }},
        model_(&reference) {
    note(lineup_.heading.assumptions, lineup_.heading.warnings);
    note(samples_.assumptions, samples_.warnings);
  }

  SearchReport run() {
    policy_ = calibrated(reference_, lineup_.variants.back().policy);
    diagnose_untouched();
    report_.initial_sqnr_db = untouched_.sqnr_db;
    try_rewrites();
    const Proof proof = find_islands();
    journal_.remove();
    note({}, proof.warnings);
    for (const Finding& overflow : proof.overflows) {
      note({}, {fmt::format("the answer still overflows at {}: {}", overflow.node, overflow.evidence)});
    }
    report_.reference = reference_.path;
    report_.precision = policy_.name();
    report_.gate = exam_.gate;
    report_.passed = proof.passed;
    report_.sqnr_db = proof.all.sqnr_db;
    report_.cosine = proof.all.cosine;
    report_.held_out = proof.held_out;
    report_.held_out_sqnr_db = proof.unseen.sqnr_db;
    report_.destroys_output = proof.destroys_output;
    report_.samples = samples_.count;
    for (size_t i = 0; i < reference_.graph.inputs.size(); ++i) {
      report_.input_shapes[reference_.graph.inputs[i].name] = exam_.samples.front().inputs[i].shape();
    }
    report_.trials = exam_.trials;
    report_.resumed_trials = exam_.resumed_trials;
    report_.seconds = clock_.seconds();
    return std::move(report_);
  }

 private:
  void note(const std::vector<std::string>& assumptions, const std::vector<std::string>& warnings) {
    append(report_.assumptions, assumptions);
    append(report_.warnings, warnings);
  }

  /// How many trials are left is unknown, so the share only nears 1.
  void show_progress() const {
    const auto trials = double(exam_.trials);
    if (start_.progress) start_.progress(trials / (trials + double(options_.trials) / 8));
  }

  DiagnosisOptions diagnosis() const {
    return {.tensors = TensorScope::outputs,
            .gate = exam_.gate,
            .usual_min_sqnr_db = lineup_.usual_db,
            .progress = [this](double) { show_progress(); }};
  }

  /// With ranges for every rung, from the data that the comparison would take them from.
  Policy calibrated(const Model& model, Policy policy) {
    Policy climbing = policy;
    for (const NumberFormat& format : ladder_) climbing.rules.push_back({{}, {.activations = format}});
    note(calibrate(climbing, model, start_.policy, reference_, start_.inputs, samples_, diagnosis().progress), {});
    policy.ranges = climbing.ranges;
    return policy;
  }

  /// Its first run on a sample also keeps the reference's outputs, for all trials.
  RunReport diagnose(const Model& model, const Policy& policy) {
    while (exam_.samples.size() < searched_.size())
      exam_.samples.push_back(samples_.get(searched_[exam_.samples.size()]));
    const auto keep = [&](int64_t sample, const Executor&, const std::vector<OutputPair>& outputs) {
      if (sample < std::ssize(exam_.expected)) return;
      std::vector<Tensor>& expected = exam_.expected.emplace_back();
      for (const OutputPair& output : outputs) expected.push_back(output.reference);
      // An output that came out in another shape is not among them.
      if (expected.size() < reference_.graph.outputs.size())
        expected = Executor(reference_).run(exam_.samples[sample].inputs);
    };
    const Samples searched{.count = std::ssize(searched_), .get = [&](int64_t index) { return exam_.samples[index]; }};
    RunReport run = std::move(
        run_and_diagnose(reference_, {{.model = &model, .policy = policy, .after_sample = keep}}, searched, diagnosis())
            .runs.front());
    exam_.guards_parts |= std::ranges::any_of(run.findings, &Finding::destroys_output);
    return run;
  }

  void diagnose_untouched() {
    RunReport run = diagnose(*model_, policy_);
    untouched_ = score_of(run, exam_.gate);
    findings_ = std::move(run.findings);
  }

  Space space_of(const Model& model, const Policy& policy) const {
    return {model, policy, ladder_, exam_.samples.front().inputs};
  }

  Score score_with(const Model& model, const Policy& policy, const std::vector<std::string>& widened) {
    const Space space = space_of(model, policy);
    return Trials(space, exam_).score(space.with(space.untouched(), space.named(widened), space.top()));
  }

  /// Notes the gain of a rewrite that led to `score`. Faults that remain can hide it, so it may take their cures.
  bool shows_gain(SearchReport::Rewrite& rewrite, const Model& model, const Policy& policy, const Score& score) {
    const auto gains = [&](const Score& before, const Score& after) {
      constexpr double kLeastGainDb = 1;
      rewrite.sqnr_before_db = before.sqnr_db;
      rewrite.sqnr_after_db = after.sqnr_db;
      return after.excess_db <= std::max(0.0, before.excess_db - kLeastGainDb);
    };
    if (gains(untouched_, score)) return true;
    std::vector<std::string> islands;
    for (const Finding& finding : diagnose(model, policy).findings) append(islands, finding.cure.keep_fp32);
    if (islands.empty()) return false;
    rewrite.with_other_cures = true;
    const Score before = score_with(*model_, policy_, islands);
    return before.excess_db > 0 && gains(before, score_with(model, policy, islands));
  }

  void try_rewrites() {
    std::vector<SearchReport::Rewrite> tried;
    while (untouched_.excess_db > 0) {
      std::optional<SearchReport::Rewrite> rewrite = next_rewrite(findings_, tried, options_.max_length);
      if (!rewrite) break;
      tried.push_back(*rewrite);
      std::unique_ptr<Model> model;
      try {
        model = std::make_unique<Model>(rewritten(*model_, *rewrite));
      } catch (const Error& error) {
        note({}, {fmt::format("a rewrite was left out: {}", error.what())});
        continue;
      }
      const Policy policy = calibrated(*model, lineup_.variants.back().policy);
      const Score score = score_with(*model, policy, {});
      if (!shows_gain(*rewrite, *model, policy, score)) continue;
      rewrite->applied = !options_.output_model.empty();
      report_.rewrites.push_back(*rewrite);
      if (!rewrite->applied) continue;
      rewritten_ = std::move(model);
      model_ = rewritten_.get();
      policy_ = policy;
      untouched_ = score;
      findings_.clear();
      if (score.excess_db > 0) diagnose_untouched();
    }
    if (!rewritten_) return;
    // From here on, every figure is of the file.
    note({}, save_model(*rewritten_, options_.output_model).warnings);
    *rewritten_ = load_model(options_.output_model, {reference_.path});
  }

  /// Returns whether the finding's island made the plan wider.
  static bool widen(Space& space, Trials& trials, const Finding& finding, Plan& plan, std::vector<Suspect>& cured) {
    Group island = space.named(finding.cure.keep_fp32);
    finding.kind == FindingKind::overflow ? space.pin(island) : space.bind(island);
    Plan wider = space.with(plan, island, space.top());
    if (wider == plan) return false;
    cured.push_back(Suspect::between(std::move(island), trials.score(plan), trials.score(wider)));
    cured.back().name = fmt::format("{} at {}", name_of(finding.kind), finding.node);
    plan = std::move(wider);
    return true;
  }

  /// Widens the islands that findings name, one by one. A fault may hide behind another, so it looks again.
  Plan cure(Space& space, Trials& trials, std::vector<Suspect>& cured) {
    constexpr int kMostLooks = 3;
    Plan plan = space.untouched();
    std::vector<Finding> findings = findings_;
    for (int look = 1;; ++look) {
      const Plan before = plan;
      for (const Finding& finding : findings) {
        if (widen(space, trials, finding, plan, cured) && trials.score(plan).excess_db <= 0) return plan;
      }
      if (plan == before || look == kMostLooks) return plan;
      findings = diagnose(*model_, space.policy_of(plan)).findings;
    }
  }

  Proof prove_policy(Policy policy) {
    // These ranges depend on which nodes are widened.
    if (policy.smoothing || policy.scheme.calibrate_with_quantized_weights) {
      policy.ranges.reset();
      policy = calibrated(*model_, std::move(policy));
    }
    return prove(reference_, {model_, std::move(policy)}, samples_, searched_, diagnosis());
  }

  /// Where the proof just misses, the search aims higher. Where it misses by far, the sample to blame joins the search.
  Proof find_islands() {
    constexpr int kMostProofs = 6;
    constexpr double kNearMissDb = 3;
    constexpr double kSpareDb = 0.25;
    Space space = space_of(*model_, policy_);
    std::optional<Trials> trials;
    Plan start;
    std::vector<Suspect> cured;
    double margin_db = 0;
    for (int proofs = 1;; ++proofs) {
      if (!trials) {
        trials.emplace(space, exam_).record(space.untouched(), untouched_);
        cured.clear();
        start = untouched_.excess_db > 0 ? cure(space, *trials, cured) : space.untouched();
      }
      Narrowed answer = narrow(*trials, start, margin_db, options_.trials);
      answer.suspects.insert(answer.suspects.end(), cured.begin(), cured.end());
      summarize(*trials, answer.plan, answer.suspects, report_);
      Proof proof = prove_policy(report_.policy);
      if (untouched_.excess_db > 0 && proofs < kMostProofs) {
        const Plan before = start;
        for (const Finding& overflow : proof.overflows) widen(space, *trials, overflow, start, cured);
        if (start != before) continue;
      }
      const double excess_db = trials->score(answer.plan).excess_db;
      if (proof.passed || excess_db > -margin_db || proofs == kMostProofs) return proof;
      if (proof.shortfall_db <= kNearMissDb || (proof.held_out == 0 && !proof.destroys_output)) {
        margin_db = proof.shortfall_db - excess_db + kSpareDb;
        note({"a first answer missed the gate in the full run, so the search aimed higher"}, {});
        continue;
      }
      if (proof.held_out > 0) {
        searched_.push_back(proof.worst_unseen);
        note({fmt::format("held-out sample '{}' failed, so it joined the search",
                          samples_.get(proof.worst_unseen).name)},
             {});
      }
      exam_.guards_parts |= proof.destroys_output;
      margin_db = 0;
      trials.reset();
      diagnose_untouched();
    }
  }

  const Model& reference_;
  const SearchOptions& options_;
  Stopwatch clock_;
  SearchReport report_;
  CompareOptions start_;
  Lineup lineup_;
  std::vector<NumberFormat> ladder_;
  Samples samples_;
  std::vector<int64_t> searched_;
  Journal journal_;
  Exam exam_;

  // The model to widen, and how it fares with no node widened.
  std::unique_ptr<Model> rewritten_;
  const Model* model_;
  Policy policy_;
  Score untouched_;
  std::vector<Finding> findings_;
};

}  // namespace

Policy starting_policy(const Model& model, const SearchOptions& options) {
  return line_up(model, nullptr, starting_point(options)).variants.back().policy;
}

SearchReport search(const Model& model, const SearchOptions& options) { return Search(model, options).run(); }

}  // namespace pdiff
