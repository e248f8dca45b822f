#pragma once

#include <functional>
#include <string>

#include "runtime/drift/compare.h"
#include "runtime/io/model_file.h"
#include "runtime/passes/report.h"
#include "tools/cli/command_line.h"

// What the commands that write a model share.
namespace pdiff::cli {

struct WriteArguments {
  std::string model;
  std::string output;
  std::string json;
  SaveOptions save;
  bool verify = false;
  /// How `--verify` holds the written file against the original; both run as written unless it names a precision.
  CompareOptions verification;

  bool verifies() const { return verify || verification.gate.is_given(); }
};

/// MODEL and -o. A command's own options follow these.
void add_model_and_output(Command& command, WriteArguments& arguments);
/// --verify, --json, and the gate, input and machine options.
void add_write_options(Command& command, WriteArguments& arguments);

/// Loads the model, rewrites and saves it, verifies the file if asked to, and prints. Returns the exit status.
int rewrite_model(const WriteArguments& arguments, const std::function<Model(Model, PassReport&)>& rewrite);

}  // namespace pdiff::cli
