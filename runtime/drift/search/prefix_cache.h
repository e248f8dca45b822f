#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/drift/search/work.h"
#include "runtime/drift/signature.h"

namespace pdiff::searching {

/// Keeps the tensors that cross a few cuts of a graph, in bounded memory, so that a trial runs only what follows its
/// first change. A tensor is known by all that went into it, roundings included.
class PrefixCache {
 public:
  /// What is left to run of an emulated model. The cached tensors are further inputs, and new ones further outputs.
  struct Remainder {
    Model model;
    std::vector<Signature> reads;
    std::vector<Signature> writes;
  };

  /// Keeps nothing.
  PrefixCache() = default;
  PrefixCache(const Graph& graph, const Work& work, int64_t samples);

  Remainder cut(Model emulated);
  void add_inputs(const Remainder& remainder, size_t sample, std::vector<Tensor>& inputs) const;
  /// Takes the further outputs off those of each sample.
  void keep(const Remainder& remainder, std::vector<std::vector<Tensor>>& outputs);

 private:
  struct Entry {
    std::vector<Tensor> tensors;  // by sample
    int64_t bytes = 0;
    int64_t last_use = 0;
  };

  std::vector<std::string> checkpoints_;
  std::unordered_map<Signature, Entry> entries_;
  int64_t room_ = 0;  // in bytes
  int64_t clock_ = 0;
};

}  // namespace pdiff::searching
