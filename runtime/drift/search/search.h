#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/drift/compare.h"

namespace pdiff {

struct SearchOptions {
  /// The policy to start from, the inputs, the gate and the progress.
  CompareOptions comparison;
  /// The formats that a node may be widened to, narrowest first. Without a precision, the first is the precision.
  std::vector<std::string> ladder;
  /// About the most trials to spend on making the answer cheap.
  int64_t trials = 96;
  /// Where a rewritten model may be written. Without it, rewrites are only measured.
  std::string output_model;
  /// The rows of baked tables, if not just enough for the inputs.
  std::optional<int64_t> max_length;
  /// Where finished trials are kept until the search ends. Without it, nothing is.
  std::string state_file;
};

/// What some nodes do in one pass on the largest sample.
struct Cost {
  int64_t nodes = 0;
  double flops = 0;
  double bytes = 0;  // that they read and write, weights included, in their wider format
  /// Of the whole graph's, from 0 to 1. Traffic counts values, whatever their format.
  double flop_share = 0;
  double traffic_share = 0;
  /// What the search minimizes: the mean of those two shares, with each node weighted by how far it is widened.
  double share = 0;
};

struct SearchReport {
  struct Rewrite {
    Cure::Rewrite kind{};
    int64_t max_length = 0;
    double mask_value = 0;
    double sqnr_before_db = 0;
    double sqnr_after_db = 0;
    bool with_other_cures = false;  // or else those figures are with no node widened
    bool applied = false;
  };

  struct Widened {
    std::string format;
    std::vector<std::string> nodes;
  };

  struct Sensitivity {
    std::string group;
    std::vector<std::string> nodes;
    double sqnr_db = 0;  // that the error of this group alone would leave
    Cost cost;
    int64_t widened = 0;  // how many of its nodes the answer widens
  };

  struct CurvePoint {
    Cost cost;
    double sqnr_db = 0;
  };

  std::string reference;
  /// The model that the answer is true of: the reference, or the rewritten one.
  std::string model;
  std::string precision;
  Gate gate;
  bool passed = false;
  Policy policy;
  std::vector<std::string> keep_fp32;  // node names, with those that the user kept
  std::vector<Widened> widened;        // to the other formats of the ladder
  Cost cost;
  /// Of the worst output, from a full run on all samples.
  double sqnr_db = 0;
  double cosine = 0;
  bool destroys_output = false;  // a part of one
  int64_t held_out = 0;
  double held_out_sqnr_db = 0;

  // These figures are of the samples that were searched on.
  double initial_sqnr_db = 0;
  std::vector<Rewrite> rewrites;
  std::vector<Sensitivity> sensitivity;  // the most harmful first
  std::vector<CurvePoint> curve;         // the trials that no other beat in both cost and drift, cheapest first

  int64_t samples = 0;
  std::map<std::string, Shape> input_shapes;  // in the largest sample
  int64_t trials = 0;
  int64_t resumed_trials = 0;
  double seconds = 0;
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
};

/// The policy with no node widened, and without its ranges.
Policy starting_policy(const Model& model, const SearchOptions& options);

/// Finds a cheap set of nodes to widen so that the model meets the gate, or else the best that it reached.
SearchReport search(const Model& model, const SearchOptions& options);

}  // namespace pdiff
