#include "runtime/drift/wire.h"

#include <type_traits>
#include <utility>

#include "runtime/graph/error.h"

namespace pdiff {
namespace {

/// Walks a value in either direction, so that each type's fields are listed once.
class Wire {
 public:
  Wire() = default;
  explicit Wire(std::string_view bytes) : reads_(true), unread_(bytes) {}

  template <class... Fields>
  void operator()(Fields&... fields) {
    (visit(fields), ...);
  }

  std::string take() { return std::move(written_); }

 private:
  template <class T>
  void visit(T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    if (!reads_) {
      written_.append(reinterpret_cast<const char*>(&value), sizeof value);
      return;
    }
    require(unread_.size() >= sizeof value, "a worker's result is cut short");
    unread_.copy(reinterpret_cast<char*>(&value), sizeof value);
    unread_.remove_prefix(sizeof value);
  }

  template <class Sequence>
  void visit_sequence(Sequence& items) {
    size_t size = items.size();
    visit(size);
    require(!reads_ || size <= unread_.size(), "a worker's result is cut short");
    items.resize(size);
    for (auto& item : items) visit(item);
  }

  template <class Item, class Tree>
  void visit_tree(Tree& tree) {
    std::vector<Item> items(tree.begin(), tree.end());
    visit(items);
    if (reads_) tree.insert(std::make_move_iterator(items.begin()), std::make_move_iterator(items.end()));
  }

  void visit(std::string& text) { visit_sequence(text); }
  void visit(std::set<std::string>& names) { visit_tree<std::string>(names); }
  template <class T>
  void visit(std::vector<T>& items) {
    visit_sequence(items);
  }
  template <class T>
  void visit(std::pair<std::string, T>& entry) {
    (*this)(entry.first, entry.second);
  }
  template <class T, class Less>
  void visit(std::map<std::string, T, Less>& map) {
    visit_tree<std::pair<std::string, T>>(map);
  }

  void visit(Histogram& histogram) {
    std::vector<Histogram::Bin> bins = histogram.bins();
    visit(bins);
    for (size_t i = 0; reads_ && i < bins.size(); ++i) histogram.add(bins[i]);
  }
  void visit(TensorRange& range) { (*this)(range.values, range.histogram, range.channel_maxima); }
  void visit(Ranges& ranges) { (*this)(ranges.samples, ranges.generated, ranges.has_histograms, ranges.tensors); }
  void visit(diagnosis::Symptoms::Ruin& ruin) {
    (*this)(ruin.output, ruin.sample, ruin.axis, ruin.first, ruin.count, ruin.size, ruin.rms, ruin.collapsed);
  }
  void visit(diagnosis::Symptoms& symptoms) { symptoms.visit_fields(*this); }
  void visit(RunTally::Sums& sums) { (*this)(static_cast<Drift&>(sums), sums.shape, sums.losses); }
  void visit(RunTally& run) { (*this)(run.seconds, run.operator_seconds, run.outputs, run.tensors); }
  void visit(Tally& tally) {
    (*this)(tally.samples, tally.reference_seconds, tally.shown, tally.runs, tally.symptoms, tally.warnings);
  }

  bool reads_ = false;
  std::string_view unread_;
  std::string written_;
};

template <class Part>
constexpr char kTag = std::is_same_v<Part, Ranges> ? 'R' : 'T';

}  // namespace

template <class Part>
std::string to_wire(Part part) {
  Wire wire;
  char tag = kTag<Part>;
  wire(tag, part);
  return wire.take();
}

template <class Part>
Part from_wire(std::string_view bytes) {
  require(bytes.starts_with(kTag<Part>), "a worker's result belongs to another pass");
  Part part;
  Wire wire(bytes.substr(1));
  wire(part);
  return part;
}

bool holds_ranges(std::string_view bytes) { return bytes.starts_with(kTag<Ranges>); }

template std::string to_wire(Ranges);
template std::string to_wire(Tally);
template Ranges from_wire(std::string_view);
template Tally from_wire(std::string_view);

}  // namespace pdiff
