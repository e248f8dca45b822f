#include "runtime/passes/report.h"

#include <algorithm>

namespace pdiff {

void PassReport::count(const std::string& pass, const std::string& rule, int64_t times) {
  auto entry = std::ranges::find_if(applied, [&](const Applied& a) { return a.pass == pass && a.rule == rule; });
  if (entry == applied.end()) entry = applied.insert(entry, {pass, rule});
  entry->count += times;
}

void PassReport::refuse(const std::string& rule, const std::string& reason, const std::string& node) {
  auto entry = std::ranges::find_if(refusals, [&](const Refusal& r) { return r.rule == rule && r.reason == reason; });
  if (entry == refusals.end()) entry = refusals.insert(entry, {rule, reason, node});
  ++entry->count;
}

void PassReport::note(const std::string& sentence) {
  if (std::ranges::find(notes, sentence) == notes.end()) notes.push_back(sentence);
}

}  // namespace pdiff
