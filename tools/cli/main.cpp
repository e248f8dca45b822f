#include <fmt/format.h>

#include <exception>
#include <new>

#include "tools/cli/commands.h"
#include "tools/report/text.h"

namespace {

constexpr const char* kDescription = "Shows how far an ONNX model drifts in a narrower number format, and where.";
constexpr const char* kExamples = R"(Examples:
  precision-diff model.onnx                       the model in bf16, on generated inputs
  precision-diff dit.onnx dit_bf16.onnx --dim L=1292
  precision-diff model.onnx model_int8.onnx --inputs samples/ --min-sqnr 20

Exit status: 0 within the gate, 1 drift beyond it, 2 trouble.)";

}  // namespace

int main(int argc, char** argv) {
  using namespace pdiff::cli;
  try {
    return run_command_line(argc, argv, kDescription, kExamples, add_commands);
  } catch (const std::bad_alloc&) {
    fmt::print(stderr, "precision-diff: out of memory\n");
  } catch (const std::exception& error) {
    fmt::print(stderr, "precision-diff: {}\n", pdiff::printable(error.what()));
  }
  return kTrouble;
}
