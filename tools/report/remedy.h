#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pdiff {

struct Comparison;
struct Finding;
struct RunReport;

/// The command that made a report. Each option is its name and then its value, if it takes one.
struct Invocation {
  using Options = std::vector<std::vector<std::string>>;

  std::string program = "precision-diff";
  std::string reference;
  Options precision;
  Options rest;  // the inputs and the gate
};

/// Shell commands to paste. Either may be empty.
struct Remedy {
  std::string command;
  std::string check;  // measures the model that `command` writes
};

Remedy remedy_for(const Finding& finding, const RunReport& run, const Invocation& invocation);

/// The search to try where an emulated candidate fails without a finding, or else nothing.
std::string search_command(const Comparison& comparison, const Invocation& invocation);

/// The text as one word of a shell command, in printable characters.
std::string shell_word(const std::string& text);

/// The options as shell words, each after a space.
std::string words_of(const Invocation::Options& options);

/// A name for a rewritten model: in the current folder, and never a file that exists.
std::string fresh_path(const std::string& model, std::string_view suffix);

/// The measured evidence, and the overridden Cast if there is one.
std::string evidence_of(const Finding& finding);

}  // namespace pdiff
