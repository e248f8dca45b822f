#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/drift/search/score.h"
#include "runtime/drift/signature.h"
#include "runtime/exec/stopwatch.h"

namespace pdiff::searching {

/// The finished trials of a search, in a file. A search is deterministic, so it resumes by finding its trials here.
/// A trial's key covers all that its score depends on, so those of another model, input or option are never found.
class Journal {
 public:
  /// Without a path it keeps nothing. Throws for a file that is something else.
  Journal(std::string path, std::vector<std::string>& warnings);

  bool is_kept() const { return !path_.empty(); }
  std::optional<Score> find(Signature key) const;
  void add(Signature key, const Score& score);
  void remove();

 private:
  void save();

  std::string path_;
  std::vector<std::string>& warnings_;
  std::map<Signature, Score> scores_;
  Stopwatch clock_;
  double saved_at_ = 0;
};

/// Of every byte, unlike `signature_of`.
Signature fingerprint(const Tensor& tensor);
Signature fingerprint(const Graph& graph);

}  // namespace pdiff::searching
