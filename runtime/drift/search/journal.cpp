#include "runtime/drift/search/journal.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/io/atomic_file.h"

namespace pdiff::searching {
namespace {

using Json = nlohmann::json;

constexpr const char* kKind = "precision-diff search state";
constexpr int kFormatVersion = 1;

// JSON has no infinities, and a resumed search must decide as the first did, so scores are stored as their bits.
uint64_t bits_of(double value) { return std::bit_cast<uint64_t>(value); }
double number_of(const Json& bits) { return std::bit_cast<double>(bits.get<uint64_t>()); }

Signature fingerprint_attributes(const Node& node) {
  Signature signature = signature_of(node);
  for (const Attribute& attribute : node.attributes) {
    if (const auto* weight = std::get_if<Weight>(&attribute.value))
      signature = combine(signature, fingerprint(weight->read_once()));
    if (const auto* subgraph = std::get_if<Subgraph>(&attribute.value))
      signature = combine(signature, fingerprint(**subgraph));
  }
  return signature;
}

}  // namespace

Journal::Journal(std::string path, std::vector<std::string>& warnings) : path_(std::move(path)), warnings_(warnings) {
  std::error_code unreadable;
  if (!std::filesystem::exists(path_, unreadable)) return;
  require(std::filesystem::is_regular_file(path_), "{} is not the state of a search; name another with --state", path_);
  try {
    const Json state = Json::parse(std::ifstream(path_));
    require(state.at("kind") == kKind, "{} is not the state of a search; name another with --state", path_);
    require(state.at("format_version") == kFormatVersion, "{} is from a newer release; remove it to start afresh",
            path_);
    for (const Json& trial : state.at("trials")) {
      scores_[trial.at(0).get<Signature>()] = {number_of(trial.at(1)), number_of(trial.at(2)), number_of(trial.at(3))};
    }
  } catch (const Json::exception&) {
    fail("{} is not the state of a search, or is damaged; remove it, or name another with --state", path_);
  }
}

std::optional<Score> Journal::find(Signature key) const {
  const auto found = scores_.find(key);
  return found == scores_.end() ? std::nullopt : std::optional(found->second);
}

void Journal::add(Signature key, const Score& score) {
  // A quick search leaves no file at all.
  constexpr double kSecondsBetweenSaves = 0.5;
  if (!is_kept()) return;
  scores_[key] = score;
  if (clock_.seconds() - saved_at_ < kSecondsBetweenSaves) return;
  try {
    save();
  } catch (const Error& error) {
    warnings_.push_back(fmt::format("this search could not have been resumed: {}", error.what()));
    path_.clear();
  }
  saved_at_ = clock_.seconds();
}

void Journal::save() {
  Json trials = Json::array();
  for (const auto& [key, score] : scores_) {
    trials.push_back({key, bits_of(score.sqnr_db), bits_of(score.cosine), bits_of(score.excess_db)});
  }
  write_file(path_, Json{{"kind", kKind}, {"format_version", kFormatVersion}, {"trials", trials}}.dump() + "\n");
}

void Journal::remove() {
  std::error_code left_behind;
  if (is_kept()) std::filesystem::remove(path_, left_behind);
}

Signature fingerprint(const Tensor& tensor) {
  auto signature = static_cast<Signature>(tensor.dtype());
  for (const int64_t size : tensor.shape()) signature = combine(signature, size);
  if (tensor.size() == 0) return signature;
  tensor.will_read();
  return combine(signature, signature_of({reinterpret_cast<const char*>(tensor.bytes()), size_t(tensor.byte_size())}));
}

Signature fingerprint(const Graph& graph) {
  Signature signature = 0;
  const auto add = [&](std::string_view text) { signature = combine(signature, signature_of(text)); };
  for (const auto* values : {&graph.inputs, &graph.outputs}) {
    for (const ValueInfo& value : *values) add(fmt::format("{} {}", value.name, name_of(value.dtype)));
  }
  for (const auto& [name, weight] : graph.initializers)
    add(fmt::format("{} {}", name, fingerprint(weight.read_once())));
  for (const Node& node : graph.nodes) {
    add(fmt::format("{} {} {} {} {}", node.name, node.scope, node.domain, node.opset, fingerprint_attributes(node)));
    std::ranges::for_each(node.inputs, add);
    std::ranges::for_each(node.outputs, add);
  }
  return signature;
}

}  // namespace pdiff::searching
