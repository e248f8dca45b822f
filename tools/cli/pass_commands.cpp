// The commands that rewrite a graph.

#include <optional>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/passes/bake_rope.h"
#include "runtime/passes/optimize.h"
#include "tools/cli/commands.h"
#include "tools/cli/options.h"
#include "tools/cli/write_model.h"

namespace pdiff::cli {
namespace {

struct BakeArguments : WriteArguments {
  std::optional<int64_t> rows;
  std::string dot_folder;
};

struct OptimizeArguments : WriteArguments {
  OptimizeOptions options;
  std::optional<double> mask_value;
};

constexpr const char* kDotHelp = "Write the graph for Graphviz before and after each pass";

}  // namespace

void add_bake_rope(Command& root) {
  Command command =
      root.subcommand("bake-rope", "Replace RoPE's angles, which narrow formats cannot hold, by cos and sin tables",
                      "Example:\n  precision-diff bake-rope dit.onnx -o dit_baked.onnx --max-length 4160 --verify");
  const auto arguments = std::make_shared<BakeArguments>();
  add_model_and_output(command, *arguments);
  command.option(
      "--max-length", "ROWS", [&rows = arguments->rows](const std::string& text) { rows = parse_integer(text, 1); },
      "Required: how many positions the tables hold, with any tokens that the model adds");
  command.option("--dump-dot", "DIR", arguments->dot_folder, kDotHelp);
  add_write_options(command, *arguments);
  command.action([arguments] {
    require(arguments->rows.has_value(), "--max-length is required: the most positions that the model will see");
    return rewrite_model(*arguments, [&](Model model, PassReport& report) {
      return bake_rope(std::move(model), *arguments->rows, report, arguments->dot_folder);
    });
  });
}

void add_optimize(Command& root) {
  Command command =
      root.subcommand("optimize", "Simplify a graph and fuse it into standard operators",
                      "Examples:\n  precision-diff optimize model.onnx -o small.onnx --verify\n"
                      "  precision-diff optimize model.onnx -o static.onnx --dim batch=1 --dim seq=128 --opset 17\n"
                      "  precision-diff optimize model.onnx -o clamped.onnx --passes clamp-mask --precision u16");
  const auto arguments = std::make_shared<OptimizeArguments>();
  OptimizeOptions& options = arguments->options;
  add_model_and_output(command, *arguments);
  command.option(
      "--passes", "A,B", [&](const std::string& text) { options.passes = parse_list(text); },
      "Of simplify, fuse and clamp-mask, or single rules; simplify,fuse by default");
  command.repeated(
      "--freeze", "NAME=VALUE",
      [&options, &verified = arguments->verification.inputs](const std::string& text) {
        const auto [name, value] = parse_assignment(text);
        verified.values[name] = options.frozen[name] = parse_number(value);
      },
      "Make an input a constant, such as use_cache_branch=0 to keep one branch of a merged decoder");
  command.option(
      "--opset", "N", [&](const std::string& text) { options.opset = static_cast<int>(parse_integer(text, 1, 1000)); },
      "The newest opset that a fused operator may need; 23 by default");
  command.option(
      "--precision", "P",
      [&](const std::string& name) { options.mask_value = mask_value_for(resolve_policy({name}, "", {}).name()); },
      "The format that clamp-mask prepares for");
  command.option(
      "--mask-value", "X", [&value = arguments->mask_value](const std::string& text) { value = parse_number(text); },
      "What clamp-mask adds to a hidden score: -10000 for bf16 and fp16, otherwise -100");
  command.option("--dump-dot", "DIR", options.dot_folder, kDotHelp);
  add_write_options(command, *arguments);
  command.action([arguments] {
    OptimizeOptions chosen = arguments->options;
    chosen.dims = arguments->verification.inputs.dims;
    chosen.mask_value = arguments->mask_value.value_or(chosen.mask_value);
    return rewrite_model(*arguments,
                         [&](Model model, PassReport& report) { return optimize(std::move(model), chosen, report); });
  });
}

}  // namespace pdiff::cli
