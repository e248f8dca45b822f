#include "runtime/precision/number_format.h"

#include <algorithm>
#include <charconv>
#include <tuple>
#include <vector>

#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"

namespace pdiff {
namespace {

using Scaling = NumberFormat::Scaling;

constexpr int64_t kLargestBlock = 1 << 20;

struct Named {
  std::string_view name;
  NumberFormat format;
};

constexpr Named kFormats[] = {
    {"fp32", {}},
    {"bf16", {DType::bf16}},
    {"fp16", {DType::f16}},
    {"fp8", {DType::f8e4m3, Scaling::tensor}},
    {"fp8-e5m2", {DType::f8e5m2, Scaling::tensor}},
    {"u16", {DType::u16, Scaling::tensor, false}},
    {"s16", {DType::i16, Scaling::tensor}},
    {"u8", {DType::u8, Scaling::tensor, false}},
    {"int8", {DType::i8, Scaling::tensor, false}},
    {"u4", {DType::u4, Scaling::tensor, false}},
    {"int4", {DType::i4, Scaling::tensor}},
    {"mxfp8", {DType::f8e4m3, Scaling::mx, true, 32}},
    {"mxfp8-e5m2", {DType::f8e5m2, Scaling::mx, true, 32}},
    {"mxfp4", {DType::f4e2m1, Scaling::mx, true, 32}},
    {"nvfp4", {DType::f4e2m1, Scaling::nv, true, 16}},
};

constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"float32", "fp32"}, {"bfloat16", "bf16"}, {"float16", "fp16"},     {"fp8-e4m3", "fp8"},
    {"uint16", "u16"},   {"int16", "s16"},     {"uint8", "u8"},         {"s8", "int8"},
    {"uint4", "u4"},     {"s4", "int4"},       {"mxfp8-e4m3", "mxfp8"},
};

bool has_own_blocks(const NumberFormat& format) { return format.scaling >= Scaling::mx; }

NumberFormat base_named(std::string_view name) {
  for (const auto& [alias, meaning] : kAliases) {
    if (alias == name) name = meaning;
  }
  std::vector<std::string> names;
  for (const Named& named : kFormats) {
    if (named.name == name) return named.format;
    names.emplace_back(named.name);
  }
  fail("unknown precision '{}'{}", name, suggest(name, names));
}

void modify(NumberFormat& format, std::string_view word) {
  require(format.is_scaled() && !has_own_blocks(format), "{} takes no ':{}'", format.name(), word);
  constexpr std::string_view kBlock = "block";
  if (word == "sym" || word == "asym") {
    require(word == "sym" || is_integer(format.element), "only integers can be asymmetric");
    format.symmetric = word == "sym";
  } else if (word == "tensor" || word == "channel") {
    format.scaling = word == "tensor" ? Scaling::tensor : Scaling::channel;
    format.block = 0;
  } else {
    require(word.starts_with(kBlock), "expected sym, asym, tensor, channel or blockN after ':', not '{}'", word);
    const char* end = word.data() + word.size();
    format.block = 0;
    require(std::from_chars(word.data() + kBlock.size(), end, format.block).ptr == end && format.block >= 2 &&
                format.block <= kLargestBlock,
            "'{}' needs a size from 2 to {}, as in block32", word, kLargestBlock);
    format.scaling = Scaling::block;
  }
}

NumberFormat parse(std::string_view spelled, bool for_weights) {
  const std::string text = lower_case(spelled);
  size_t colon = text.find(':');
  NumberFormat format = base_named(text.substr(0, colon));
  if (for_weights && is_integer(format.element)) {
    format.scaling = Scaling::channel;
    format.symmetric = range_of(format.element).value_or(kernels::kU8).min < 0;
  }
  while (colon != std::string::npos) {
    const size_t start = colon + 1;
    colon = text.find(':', start);
    modify(format, text.substr(start, colon - start));
  }
  return format;
}

std::string name_with_changes(std::string name, const NumberFormat& base, const NumberFormat& format) {
  if (format.symmetric != base.symmetric) name += format.symmetric ? ":sym" : ":asym";
  if (format.scaling == base.scaling) return name;
  if (format.scaling == Scaling::block) return name + fmt::format(":block{}", format.block);
  return name + (format.scaling == Scaling::channel ? ":channel" : ":tensor");
}

}  // namespace

std::string NumberFormat::name() const {
  for (const auto& [base_name, base] : kFormats) {
    if (base == *this) return std::string(base_name);
    if (base.element != element || has_own_blocks(base) || has_own_blocks(*this)) continue;
    return name_with_changes(std::string(base_name), base, *this);
  }
  fail("{} is not a format that can be emulated", name_of(element));
}

NumberFormat format_named(std::string_view text) { return parse(text, false); }
NumberFormat weight_format_named(std::string_view text) { return parse(text, true); }

std::string weight_name_of(const NumberFormat& format) {
  if (!is_integer(format.element)) return format.name();
  const std::string full = format.name();
  const std::string base = full.substr(0, full.find(':'));
  return name_with_changes(base, weight_format_named(base), format);
}

DType bias_named(std::string_view text) {
  const std::string name = lower_case(text);
  if (name == "int32" || name == "s32") return DType::i32;
  require(name == "fp32" || name == "float32", "a bias is fp32 or int32, not '{}'", text);
  return DType::f32;
}

DType accumulator_named(std::string_view text) {
  const std::string name = lower_case(text);
  require(name != "exact" && name != "int32" && name != "int48",
          "integer operands are always summed exactly: leave it out");
  const NumberFormat format = format_named(name);
  require(!format.is_scaled(), "an accumulator is fp32, fp16 or bf16, not '{}'", text);
  return format.element;
}

bool is_narrower(const NumberFormat& a, const NumberFormat& b) {
  const auto rank = [](const NumberFormat& format) {
    const auto floating = format_of(format.element);
    return std::tuple(format.bits(), floating ? floating->mantissa_bits : format.bits(), !format.symmetric,
                      format.element, format.scaling, -format.block);
  };
  return rank(a) < rank(b);
}

}  // namespace pdiff
