#include "tools/cli/options.h"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <sstream>

#include "kernels/isa.h"
#include "kernels/parallel.h"
#include "runtime/graph/error.h"
#include "runtime/precision/policy_file.h"
#include "runtime/precision/vendors/pulsar2_config.h"

namespace pdiff::cli {
namespace {

void choose_isa(const std::string& name) {
  std::string available;
  for (const kernels::Isa isa : kernels::available_isas()) {
    if (kernels::name_of(isa) == name) return kernels::set_isa(isa);
    available += fmt::format("{}{}", available.empty() ? "" : ", ", kernels::name_of(isa));
  }
  fail("'{}' is not available here; choose from {}", name, available);
}

ValueRange parse_range(const std::string& text) {
  const size_t colon = text.find(':');
  require(colon != std::string::npos, "expected LO:HI, not '{}'", text);
  const ValueRange range{parse_number(text.substr(0, colon)), parse_number(text.substr(colon + 1))};
  require(range.low <= range.high, "'{}' ends before it starts", text);
  return range;
}

}  // namespace

int64_t parse_integer(const std::string& text, int64_t least, int64_t most) {
  int64_t value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  require(parsed.ec == std::errc{} && parsed.ptr == text.data() + text.size(), "'{}' is not a whole number", text);
  require(value >= least, "{} is below {}", value, least);
  require(value <= most, "{} is above {}", value, most);
  return value;
}

double parse_number(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  require(!text.empty() && *end == '\0' && !std::isnan(value), "'{}' is not a number", text);
  return value;
}

std::vector<std::string> parse_list(const std::string& text) {
  std::vector<std::string> items;
  std::istringstream list(text);
  for (std::string item; std::getline(list >> std::ws, item, ',');) items.push_back(item);
  require(!items.empty(), "name at least one");
  return items;
}

std::pair<std::string, std::string> parse_assignment(const std::string& text) {
  const size_t equals = text.rfind('=');
  require(equals != std::string::npos && equals > 0, "expected NAME=VALUE, not '{}'", text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

void add_policy_options(Command& command, PolicyOptions& options) {
  command.group("Precision");
  command.option(
      "--precision", "P", [&](const std::string& name) { options.precision = name; },
      "fp32, bf16, fp16, fp8, fp8-e5m2, u16, s16, u8, int8, int4, mxfp8, mxfp4 or nvfp4");
  command.option(
      "--policy", "FILE", [&](const std::string& path) { options.base = load_policy(path); },
      "Formats by node, from a JSON file");
  command.option(
      "--pulsar2", "FILE",
      [&](const std::string& path) {
        options.pulsar2 = std::make_shared<const Pulsar2Config>(load_pulsar2_config(path));
      },
      "Emulate a build config of AXERA's Pulsar2");
  command.option("--profile", "NAME", options.profile, "ethos-u: Arm's integer arithmetic, in int8 or s16");
  command.repeated(
      "--keep-fp32", "PATTERN", [&](const std::string& pattern) { options.keep_fp32.push_back(pattern); },
      "Keep nodes in float32, by name, scope, operator type, or as rmsnorm, layernorm, softmax or rope");
  command.flag("--keep-casts", options.keep_casts, "Honour the graph's Casts to float32");
  command.option(
      "--rounding", "WHERE",
      [&](const std::string& where) {
        require(where == "every" || where == "fused", "use every or fused, not '{}'", where);
        options.fused_rounding = where == "fused";
      },
      "At every node (the default), or fused: only at the edges of norms, activations, RoPE and attention");
  command.flag("--linear-only", options.linear_only, "Round only the inputs and weights of linear layers");
  command.option(
      "--weights", "P", [&](const std::string& name) { options.formats.weights = weight_format_named(name); },
      "The weights of linear layers, such as int8:tensor or int4:block32");
  command.option(
      "--bias", "P", [&](const std::string& name) { options.formats.bias = bias_named(name); }, "fp32 or int32");
  command.option(
      "--accumulator", "P", [&](const std::string& name) { options.formats.accumulator = accumulator_named(name); },
      "fp32, fp16 or bf16, for sums of float products");
  command.repeated(
      "--calibration", "PATH", [&](const std::string& path) { options.calibration.push_back(path); },
      "Samples to take ranges from, or a .json of ranges; the inputs by default");
  command.option(
      "--calibration-method", "M",
      [&](const std::string& name) { options.calibration_method = calibration_method_named(name); },
      "minmax (the default), percentile, mse or kl");
  command.option(
      "--percentile", "X", [&](const std::string& text) { options.percentile = parse_number(text); },
      "The share of the values that a range holds; 99.999 by default");
  command.option("--save-ranges", "FILE", options.save_ranges, "Write the ranges as a .json for --calibration");
  command.option(
      "--smooth", "STRENGTH", [&](const std::string& text) { options.smoothing_strength = parse_number(text); },
      "SmoothQuant, from 0 to 1; 0.5 is usual");
}

void add_input_options(Command& command, InputOptions& options) {
  command.group("Inputs");
  command.option("--inputs", "PATH", options.path,
                 "An .npz, a folder of .npy, .pb or .bin, a folder of those, or an archive");
  command.repeated(
      "--dim", "NAME=N",
      [&](const std::string& text) {
        const auto [name, size] = parse_assignment(text);
        options.dims[name] = parse_integer(size, 0);
      },
      "The size of a free axis");
  command.repeated(
      "--set", "NAME=VALUE",
      [&](const std::string& text) {
        const auto [name, value] = parse_assignment(text);
        options.values[name] = parse_number(value);
      },
      "Fill an input with one value");
  command.repeated(
      "--range", "NAME=LO:HI",
      [&](const std::string& text) {
        const auto [name, range] = parse_assignment(text);
        options.ranges[name] = parse_range(range);
      },
      "Draw an input uniformly from a range");
  command.option(
      "--seed", "N", [&](const std::string& text) { options.seed = parse_integer(text, 0); }, "For generated inputs");
  command.option(
      "--samples", "N", [&](const std::string& text) { options.samples = parse_integer(text, 1); },
      "How many samples to generate, or the most to read");
}

void add_machine_options(Command& command) {
  constexpr int64_t kMostThreads = 4096;
  command.group("Machine");
  command.option(
      "--threads", "N",
      [](const std::string& text) {
        kernels::set_thread_count(static_cast<int>(parse_integer(text, 1, kMostThreads)));
      },
      "One per core by default");
  command.option("--isa", "NAME", choose_isa, "portable, avx2, avx512 or neon; the fastest by default");
  command.option(
      "--memory-limit", "MIB",
      [](const std::string& text) { set_memory_limit(parse_integer(text, 1, INT64_MAX >> 20) << 20); },
      "The most tensor memory; the machine's by default");
}

}  // namespace pdiff::cli
