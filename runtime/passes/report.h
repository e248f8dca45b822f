#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace pdiff {

struct Model;

/// What rewriting did to a model. Counts include subgraphs.
struct PassReport {
  struct Applied {
    std::string pass;
    std::string rule;
    int64_t count = 0;
  };
  /// Near matches that one rule left alone for one reason.
  struct Refusal {
    std::string rule;
    std::string reason;
    std::string node;  // the first
    int64_t count = 0;
  };

  int64_t nodes_before = 0;
  int64_t nodes_after = 0;
  int opset_before = 0;
  int opset_after = 0;
  std::vector<Applied> applied;
  std::map<std::string, int64_t> fused;  // how many of each fused operator the result has
  std::vector<Refusal> refusals;
  std::vector<std::string> notes;

  /// Several passes may add to one report: the first `begin` and the last `end` count.
  void begin(const Model& model);
  void end(const Model& model);
  void count(const std::string& pass, const std::string& rule, int64_t times = 1);
  void refuse(const std::string& rule, const std::string& reason, const std::string& node);
  /// Each sentence is kept once.
  void note(const std::string& sentence);
};

}  // namespace pdiff
