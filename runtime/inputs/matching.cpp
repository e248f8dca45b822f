#include "runtime/inputs/matching.h"

#include <algorithm>
#include <map>

#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"

namespace pdiff {
namespace {

bool is_complete(const Matching& matching) { return !std::ranges::contains(matching.sources, std::optional<size_t>()); }

/// Pairs what is still free on both sides, where a key occurs once on each.
template <class Key>
void match_unique(const std::vector<std::string>& wanted, const std::vector<std::string>& offered, const Key& key_of,
                  Matching& matching) {
  std::vector<bool> used(offered.size());
  std::map<std::string, std::pair<std::vector<size_t>, std::vector<size_t>>> sides;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (matching.sources[i]) {
      used[*matching.sources[i]] = true;
    } else {
      sides[key_of(wanted[i])].first.push_back(i);
    }
  }
  for (size_t i = 0; i < offered.size(); ++i) {
    if (!used[i]) sides[key_of(offered[i])].second.push_back(i);
  }
  for (const auto& [key, side] : sides) {
    if (side.first.size() == 1 && side.second.size() == 1) matching.sources[side.first[0]] = side.second[0];
  }
}

/// The tensors in the order of their numbers, if they are one prefix followed by 0, 1, 2 and so on.
std::vector<std::optional<size_t>> as_series(const std::vector<StoredTensor>& tensors) {
  if (tensors.empty()) return {};
  const std::string& first = tensors.front().name;
  const std::string prefix = first.substr(0, first.find_last_not_of("0123456789") + 1);
  std::vector<std::string> series;
  std::vector<std::string> names;
  for (const StoredTensor& tensor : tensors) {
    series.push_back(prefix + std::to_string(series.size()));
    names.push_back(tensor.name);
  }
  const Matching matching = match_names(series, names);
  return is_complete(matching) ? matching.sources : std::vector<std::optional<size_t>>{};
}

/// Whether the same data could go into both.
bool could_stand_for(const ValueInfo& a, const ValueInfo& b) {
  if (is_float(a.dtype) != is_float(b.dtype)) return false;
  if (!a.dims || !b.dims) return true;
  return std::equal(a.dims->begin(), a.dims->end(), b.dims->begin(), b.dims->end(),
                    [](const Dim& x, const Dim& y) { return !x.size || !y.size || x.size == y.size; });
}

/// Inputs of one shape that exporters name by what they mean.
std::string_view meaning_of(std::string_view name) {
  if (mentions(name, {"mask"})) return "mask";
  if (mentions(name, {"position", "pos_id"})) return "position";
  if (mentions(name, {"type", "segment"})) return "type";
  return mentions(name, {"input_ids", "token"}) ? "ids" : "";
}

}  // namespace

std::string plain_name(std::string_view name) {
  std::string plain = lower_case(name);
  for (char& letter : plain) {
    const bool is_kept = (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || (letter & 0x80) != 0;
    if (!is_kept) letter = '_';
  }
  return plain.erase(0, plain.find_first_not_of('_'));
}

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  const std::string plain = plain_name(name);
  return std::ranges::any_of(words, [&](std::string_view word) { return plain.contains(word); });
}

std::vector<std::string> names_of(const std::vector<ValueInfo>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const ValueInfo& value : values) names.push_back(value.name);
  return names;
}

Matching match_names(const std::vector<std::string>& wanted, const std::vector<std::string>& offered) {
  const auto without_port = [](std::string_view name) {  // TensorFlow's "x:0"
    return plain_name(name.ends_with(":0") ? name.substr(0, name.size() - 2) : name);
  };
  Matching matching{std::vector<std::optional<size_t>>(wanted.size())};
  match_unique(wanted, offered, [](const std::string& name) { return name; }, matching);
  match_unique(wanted, offered, plain_name, matching);
  match_unique(wanted, offered, without_port, matching);
  return matching;
}

Matching match_tensors(const std::vector<std::string>& wanted, const std::vector<StoredTensor>& offered) {
  std::vector<std::string> names;
  std::vector<std::string> own_names;  // a .pb file may carry one
  for (const StoredTensor& tensor : offered) {
    names.push_back(tensor.name);
    own_names.push_back(tensor.proto.name.empty() ? tensor.name : tensor.proto.name);
  }
  Matching by_own_name = match_names(wanted, own_names);
  const auto series = as_series(offered);
  // input_0.pb and input_1.pb count from 0 even where the model's inputs are called input_1 and input_2.
  const bool fits_series = series.size() == wanted.size();
  if (is_complete(by_own_name)) return by_own_name;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto source = by_own_name.sources[i];
    const bool contradicts = source && !offered[*source].proto.name.empty() && (!fits_series || series[i] != source);
    if (contradicts) return by_own_name;
  }
  if (Matching by_name = match_names(wanted, names); is_complete(by_name)) return by_name;
  if (fits_series) return {series, true};
  if (wanted.size() == 1 && offered.size() == 1) return {{0}, true};
  return by_own_name;
}

Matching match_inputs(const Model& from, const Model& to) {
  const std::vector<ValueInfo>& offered = from.graph.inputs;
  const std::vector<ValueInfo>& wanted = to.graph.inputs;
  Matching matching = match_names(names_of(wanted), names_of(offered));
  if (is_complete(matching)) return matching;
  matching.by_position = true;
  std::vector<bool> used(offered.size());
  bool keeps_order = wanted.size() == offered.size();
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!matching.sources[i]) continue;
    used[*matching.sources[i]] = true;
    keeps_order &= matching.sources[i] == i;
  }
  const auto suits = [&](size_t source, size_t i) {
    const std::string_view a = meaning_of(offered[source].name);
    const std::string_view b = meaning_of(wanted[i].name);
    return !used[source] && could_stand_for(offered[source], wanted[i]) && (a.empty() || b.empty() || a == b);
  };
  for (size_t i = 0; i < wanted.size(); ++i) keeps_order = keeps_order && (matching.sources[i] || suits(i, i));
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (matching.sources[i]) continue;
    std::vector<size_t> candidates;
    for (size_t source = 0; source < offered.size() && !keeps_order; ++source) {
      if (suits(source, i)) candidates.push_back(source);
    }
    require(keeps_order || candidates.size() == 1, "{}: input '{}' has no clear partner among the inputs of {}{}",
            to.path, wanted[i].name, from.path, suggest("", names_of(offered)));
    matching.sources[i] = keeps_order ? i : candidates.front();
    used[*matching.sources[i]] = true;
  }
  return matching;
}

}  // namespace pdiff
