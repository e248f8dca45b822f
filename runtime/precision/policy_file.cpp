#include "runtime/precision/policy_file.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "runtime/graph/suggest.h"
#include "runtime/io/context.h"
#include "runtime/io/mapped_file.h"
#include "runtime/precision/structures.h"
#include "runtime/precision/vendors/relaxed_json.h"

namespace pdiff {
namespace {

// An ordered object finds keys by walking them, which only the small objects of a policy can afford.
using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;
using Names = std::vector<std::string>;

constexpr int kPolicyVersion = 1;
constexpr int kRangesVersion = 1;

const std::pair<const char*, Names Selector::*> kSelectorKeys[] = {{"match", &Selector::globs},
                                                                   {"names", &Selector::names},
                                                                   {"scopes", &Selector::scopes},
                                                                   {"op_types", &Selector::op_types},
                                                                   {"patterns", &Selector::patterns},
                                                                   {"from", &Selector::from},
                                                                   {"to", &Selector::to}};
const std::pair<const char*, bool Scheme::*> kSchemeFlags[] = {
    {"full_symmetric_range", &Scheme::full_symmetric_range},
    {"symmetric_matmul_operands", &Scheme::symmetric_matmul_operands},
    {"calibrate_with_quantized_weights", &Scheme::calibrate_with_quantized_weights},
    {"fuse_clamps", &Scheme::fuse_clamps}};
const std::pair<const char*, Names Scheme::*> kSchemeLists[] = {{"range_keeping_ops", &Scheme::range_keeping_ops},
                                                                {"fused_patterns", &Scheme::fused_patterns}};

/// A JSON object whose every key must be asked for.
class Object {
 public:
  explicit Object(const Json& json) : json_(json) {
    require(json.is_object(), "expected an object, not {}", json.type_name());
  }

  void read(const char* key, const std::function<void(const Json&)>& take) {
    known_.emplace_back(key);
    const auto found = json_.find(key);
    if (found == json_.end()) return;
    within(key, [&] {
      try {
        take(*found);
      } catch (const Json::exception& error) {
        fail("{}", message_of(error));
      }
    });
  }

  void read(const char* key, bool& flag) {
    read(key, [&](const Json& value) { flag = value.get<bool>(); });
  }

  void read(const char* key, Names& names) {
    read(key,
         [&](const Json& value) { names = value.is_string() ? Names{value.get<std::string>()} : value.get<Names>(); });
  }

  void read(const char* key, double& number, double least, double most) {
    read(key, [&](const Json& value) {
      number = value.get<double>();
      require(number >= least && number <= most, "{} is not between {} and {}", number, least, most);
    });
  }

  void finish() const {
    for (const auto& item : json_.items()) {
      if (!std::ranges::contains(known_, item.key()))
        fail("unknown key '{}'{}", item.key(), suggest(item.key(), known_));
    }
  }

  /// Without the library's code in front.
  static std::string message_of(const Json::exception& error) {
    const std::string text = error.what();
    return text.substr(text.find("] ") + 2);
  }

 private:
  const Json& json_;
  Names known_;
};

/// Reads a file of one kind, with `read` for all but its `format` and `version`.
void read_document(const std::string& path, const std::string& kind, int newest,
                   const std::function<void(Object&)>& read) {
  within(path, [&] {
    const Bytes bytes = map_file(path);
    Json json;
    try {
      json = Json::parse(to_strict_json(bytes.view));
    } catch (const Json::exception& error) {
      fail("{}", Object::message_of(error));
    }
    Object object(json);
    object.read("format",
                [&](const Json& value) { require(value == kind, "expected '{}', not {}", kind, value.dump()); });
    require(json.contains("version"), "it has no \"version\", so it is no {}; the newest is {}", kind, newest);
    object.read("version", [&](const Json& value) {
      require(value.is_number_integer() && value >= 1, "expected a whole number from 1, not {}", value.dump());
      require(value <= newest, "{} is newer than {}, the newest that this release reads", value.dump(), newest);
    });
    read(object);
    object.finish();
  });
}

void read_formats(Object& object, Formats& formats) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  object.read("activations", [&](const Json& value) { formats.activations = format_named(text(value)); });
  object.read("weights", [&](const Json& value) { formats.weights = weight_format_named(text(value)); });
  object.read("output", [&](const Json& value) {
    formats.output = format_named(text(value));
    require(!formats.output->is_grouped(), "only the operands of a product can be {}", text(value));
  });
  object.read("bias", [&](const Json& value) { formats.bias = bias_named(text(value)); });
  object.read("accumulator", [&](const Json& value) { formats.accumulator = accumulator_named(text(value)); });
}

void write_formats(const Formats& formats, OrderedJson& json) {
  if (formats.activations) json["activations"] = formats.activations->name();
  if (formats.weights) json["weights"] = weight_name_of(*formats.weights);
  if (formats.output) json["output"] = formats.output->name();
  if (formats.bias) json["bias"] = formats.bias == DType::i32 ? "int32" : "fp32";
  if (formats.accumulator) json["accumulator"] = NumberFormat{*formats.accumulator}.name();
}

Rule read_rule(const Json& json) {
  Rule rule;
  Object object(json);
  for (const auto& [key, member] : kSelectorKeys) object.read(key, rule.selector.*member);
  read_formats(object, rule.formats);
  object.read("optional", rule.may_match_nothing);
  object.finish();
  require(rule.selector != Selector{} || rule.may_match_nothing,
          "it selects nothing: give match, names, scopes, op_types, patterns, from or to");
  require(rule.formats != Formats{}, "it sets nothing: give activations, weights, output, bias or accumulator");
  return rule;
}

void read_scheme(const Json& json, Scheme& scheme) {
  Object object(json);
  for (const auto& [key, member] : kSchemeFlags) object.read(key, scheme.*member);
  for (const auto& [key, member] : kSchemeLists) object.read(key, scheme.*member);
  object.finish();
  for (const std::string& pattern : scheme.fused_patterns) find_structures({}, pattern);
}

TensorRange read_range(const Json& json) {
  TensorRange range;
  Object object(json);
  const auto finite = [](const Json& value) {
    require(std::abs(value.get<double>()) <= FLT_MAX, "{} is beyond float32", value.dump());
    return value.get<float>();
  };
  object.read("min", [&](const Json& value) { range.values.min = finite(value); });
  object.read("max", [&](const Json& value) { range.values.max = finite(value); });
  object.read("nans", [&](const Json& value) { value.get_to(range.values.nans); });
  object.read("infinities", [&](const Json& value) { value.get_to(range.values.infinities); });
  object.read("channel_maxima", [&](const Json& values) {
    for (const Json& value : values) range.channel_maxima.push_back(std::abs(finite(value)));
  });
  object.read("histogram", [&](const Json& value) {
    const auto numbers = value.get<std::vector<uint64_t>>();
    require(numbers.size() % 2 == 0, "expected pairs of a bin and a count");
    for (size_t i = 0; i < numbers.size(); i += 2) {
      require(numbers[i] <= UINT16_MAX && numbers[i + 1] > 0, "bin {} or its count is out of range", numbers[i]);
      range.histogram.add({static_cast<uint16_t>(numbers[i]), numbers[i + 1]});
    }
  });
  object.finish();
  require(range.values.min <= range.values.max || !(json.contains("min") || json.contains("max")),
          "it needs a min and a max, in that order");
  return range;
}

template <class AnyJson>
std::string dump(const AnyJson& json, int indent) {
  try {
    return json.dump(indent);
  } catch (const Json::exception&) {
    fail("JSON cannot hold a name that is not UTF-8");
  }
}

}  // namespace

Policy load_policy(const std::string& path) {
  Policy policy;
  read_document(path, "precision-diff policy", kPolicyVersion, [&](Object& object) {
    read_formats(object, policy.defaults);
    object.read("rules", [&](const Json& rules) {
      require(rules.is_array(), "expected a list, not {}", rules.type_name());
      for (const Json& rule : rules) {
        policy.rules.push_back(
            within(fmt::format("rule {}", policy.rules.size() + 1), [&] { return read_rule(rule); }));
      }
    });
    object.read("keep_fp32", policy.keep_fp32);
    object.read("keep_casts", policy.keep_casts);
    object.read("scheme", [&](const Json& value) { read_scheme(value, policy.scheme); });
    object.read("calibration", [&](const Json& value) {
      Object inner(value);
      inner.read("percentile",
                 [&](const Json& number) { policy.calibration = percentile_calibration(number.get<double>()); });
      inner.read("method", [&](const Json& name) {
        policy.calibration.method = calibration_method_named(name.get<std::string>());
      });
      inner.finish();
    });
    object.read("smoothing", [&](const Json& value) {
      Object inner(value);
      Smoothing& smoothing = policy.smoothing.emplace();
      inner.read("strength", smoothing.strength, 0, 1);
      inner.read("share", smoothing.share, 0, 1);
      inner.finish();
    });
  });
  return policy;
}

std::string policy_to_json(const Policy& policy) {
  OrderedJson json{{"format", "precision-diff policy"}, {"version", kPolicyVersion}};
  write_formats(policy.defaults, json);
  for (const Rule& rule : policy.rules) {
    OrderedJson& entry = json["rules"].emplace_back(OrderedJson::object());
    for (const auto& [key, member] : kSelectorKeys) {
      if (!(rule.selector.*member).empty()) entry[key] = rule.selector.*member;
    }
    write_formats(rule.formats, entry);
    if (rule.may_match_nothing || rule.selector == Selector{}) entry["optional"] = true;
  }
  if (!policy.keep_fp32.empty()) json["keep_fp32"] = policy.keep_fp32;
  if (policy.keep_casts) json["keep_casts"] = true;
  const Scheme usual;
  for (const auto& [key, member] : kSchemeFlags) {
    if (policy.scheme.*member != usual.*member) json["scheme"][key] = policy.scheme.*member;
  }
  for (const auto& [key, member] : kSchemeLists) {
    if (policy.scheme.*member != usual.*member) json["scheme"][key] = policy.scheme.*member;
  }
  if (policy.calibration != Calibration{}) json["calibration"]["method"] = name_of(policy.calibration.method);
  if (policy.calibration.method == CalibrationMethod::percentile)
    json["calibration"]["percentile"] = policy.calibration.percentile;
  if (policy.smoothing)
    json["smoothing"] = {{"strength", policy.smoothing->strength}, {"share", policy.smoothing->share}};
  return dump(json, 2) + "\n";
}

Ranges load_ranges(const std::string& path) {
  Ranges ranges;
  read_document(path, "precision-diff ranges", kRangesVersion, [&](Object& object) {
    object.read("samples", [&](const Json& value) { value.get_to(ranges.samples); });
    object.read("generated", ranges.generated);
    object.read("histograms", ranges.has_histograms);
    object.read("tensors", [&](const Json& tensors) {
      for (const auto& item : tensors.items()) {
        ranges.tensors[item.key()] = within(item.key(), [&] { return read_range(item.value()); });
      }
    });
  });
  return ranges;
}

std::string ranges_to_json(const Ranges& ranges) {
  std::string text = fmt::format(
      R"({{"format": "precision-diff ranges", "version": {}, "samples": {}, "generated": {}, "histograms": {}, "tensors": {{)",
      kRangesVersion, ranges.samples, ranges.generated, ranges.has_histograms);
  const char* separator = "\n";
  for (const auto& [name, range] : ranges.tensors) {
    OrderedJson json = OrderedJson::object();
    if (range.values.min <= range.values.max) json = {{"min", range.values.min}, {"max", range.values.max}};
    if (range.values.nans != 0) json["nans"] = range.values.nans;
    if (range.values.infinities != 0) json["infinities"] = range.values.infinities;
    if (!range.channel_maxima.empty()) json["channel_maxima"] = range.channel_maxima;
    for (const Histogram::Bin& bin : range.histogram.bins()) {
      json["histogram"].push_back(bin.key);
      json["histogram"].push_back(bin.count);
    }
    text += std::exchange(separator, ",\n") + dump(OrderedJson(name), -1) + ": " + dump(json, -1);
  }
  return text + "\n}}\n";
}

}  // namespace pdiff
