#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/drift/piece_queue.h"
#include "runtime/drift/tally.h"
#include "runtime/exec/executor.h"

namespace pdiff {

/// One run beside the reference. It holds the pieces of either side until their counterparts arrive.
class Follower {
 public:
  /// The variant is prepared.
  Follower(const Model& reference, const Executor& leader, const Variant& variant, TensorScope scope);

  void start(const Sample& sample);
  const Executor& executor() const { return executor_; }
  /// Whether more of the reference's bytes wait for this run than the other way round.
  bool is_behind() const { return backlog_[kReference] > backlog_[kOwn]; }
  void advance();
  void offer(const Piece& reference_piece);
  /// Drops the pieces whose counterparts, it now turns out, will never come.
  void drop_unmatched();
  /// Once both runs have finished the sample. Returns its sums.
  RunTally finish(int64_t sample, const std::vector<Tensor>& reference_outputs, std::vector<std::string>& warnings);

  /// `shown` is what the reference showed, in its order.
  RunReport report(const RunTally& tally, const std::vector<const std::string*>& shown, int64_t samples) const;

 private:
  struct Pair {
    TensorDrift drift;                    // without figures
    RunTally::Sums sums;                  // of this sample
    std::vector<std::string> rounded_in;  // where the roundings that lead to the partner count their losses
    PieceQueue queue;
    bool may_be_masked = false;
  };

  Watch watch(const std::string& tensor) const;
  void enqueue(Pair& pair, Side side, Piece piece);
  void add_losses(Pair& pair);
  Pair make_pair(const Node* node, const std::string& name, const std::string& partner) const;

  const Model& reference_;
  const Executor& leader_;
  const Variant& variant_;
  TensorScope scope_;
  Executor executor_;
  std::unordered_map<std::string_view, const Node*> producers_;  // in the variant's own graph
  std::unordered_map<std::string_view, Pair> pairs_;             // by the reference's name
  std::unordered_map<std::string_view, std::vector<Pair*>> pairs_of_partner_;
  std::vector<int> output_partners_;
  std::vector<Pair> outputs_;
  Backlog backlog_{};
};

}  // namespace pdiff
