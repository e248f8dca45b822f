#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace pdiff::cli {

/// Declares a command's arguments. CLI11 is slow to compile, so only this class sees it.
class Command {
 public:
  using Setter = std::function<void(const std::string& value)>;

  explicit Command(CLI::App& app, std::function<int()>& chosen) : app_(app), chosen_(chosen) {}

  Command subcommand(const std::string& name, const std::string& description, const std::string& examples);
  /// The heading in the help for the options that follow.
  void group(const std::string& heading) { group_ = heading; }

  void positional(const std::string& name, std::string& value, const std::string& help, bool required = true);
  void flag(const std::string& names, bool& value, const std::string& help);
  /// An Error from `set` is reported with the option's name.
  void option(const std::string& names, const std::string& placeholder, const Setter& set, const std::string& help);
  void option(const std::string& names, const std::string& placeholder, std::string& value, const std::string& help);
  void required_option(const std::string& names, const std::string& placeholder, std::string& value,
                       const std::string& help);
  /// May be given many times.
  void repeated(const std::string& names, const std::string& placeholder, const Setter& set, const std::string& help);

  /// As `repeated`, and each time it takes all the words up to the next option.
  void listed(const std::string& names, const std::string& placeholder, const Setter& set, const std::string& help);

  /// The options of a group as the user gave them, each as its name and then its value, if it takes one.
  std::vector<std::vector<std::string>> given(const std::string& group) const;

  /// What to do when this command is chosen. It returns the exit status.
  void action(std::function<int()> run);

 private:
  CLI::App& app_;
  std::function<int()>& chosen_;
  std::string group_ = "Options";
};

/// The program's name or path, as it was typed.
const std::string& invoked_as();

enum class OptionKind { flag, single, repeated };

/// The long options that `declare` gives a subcommand, or the program itself for an empty name.
std::map<std::string, OptionKind> list_options(const std::string& subcommand,
                                               const std::function<void(Command&)>& declare);

/// Parses the arguments against what `declare` sets up, and runs the chosen action.
int run_command_line(int argc, char** argv, const std::string& description, const std::string& examples,
                     const std::function<void(Command&)>& declare);

}  // namespace pdiff::cli
