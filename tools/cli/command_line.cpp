#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>

#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"

namespace pdiff::cli {
namespace {

std::string typed_program;

void set_option(const std::string& names, const Command::Setter& set, const std::string& value) {
  try {
    set(value);
  } catch (const Error& error) {
    const std::string long_names = names.substr(names.find("--"));
    fail("{}: {}", long_names.substr(0, long_names.find(',')), error.what());
  }
}

void refuse_leftovers(const CLI::App& app) {
  const std::vector<std::string> leftovers = app.remaining(true);
  if (leftovers.empty()) return;
  const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  const std::string& word = leftovers.front();
  require(word.starts_with('-'), "unexpected argument '{}'; see --help", word);
  fail("unknown option '{}'{}", word, suggest(word.substr(0, word.find('=')), known));
}

}  // namespace

Command Command::subcommand(const std::string& name, const std::string& description, const std::string& examples) {
  return Command(*app_.add_subcommand(name, description)->footer(examples), chosen_);
}

void Command::positional(const std::string& name, std::string& value, const std::string& help, bool required) {
  app_.add_option(name, value, help)->required(required)->type_name("");
}

void Command::flag(const std::string& names, bool& value, const std::string& help) {
  app_.add_flag_callback(names, [&value] { value = true; }, help)->group(group_);
}

void Command::option(const std::string& names, const std::string& placeholder, const Setter& set,
                     const std::string& help) {
  app_.add_option_function<std::string>(
          names, [=](const std::string& value) { set_option(names, set, value); }, help)
      ->type_name(placeholder)
      ->group(group_);
}

void Command::option(const std::string& names, const std::string& placeholder, std::string& value,
                     const std::string& help) {
  app_.add_option(names, value, help)->type_name(placeholder)->group(group_);
}

void Command::required_option(const std::string& names, const std::string& placeholder, std::string& value,
                              const std::string& help) {
  app_.add_option(names, value, help)->type_name(placeholder)->group(group_)->required();
}

void Command::repeated(const std::string& names, const std::string& placeholder, const Setter& set,
                       const std::string& help) {
  const auto set_all = [=](const CLI::results_t& values) {
    for (const std::string& value : values) set_option(names, set, value);
    return true;
  };
  app_.add_option(names, set_all, help)->type_name(placeholder)->group(group_)->take_all();
}

void Command::listed(const std::string& names, const std::string& placeholder, const Setter& set,
                     const std::string& help) {
  repeated(names, placeholder, set, help);
  app_.get_options().back()->expected(1, -1)->allow_extra_args();
}

std::vector<std::vector<std::string>> Command::given(const std::string& group) const {
  std::vector<std::vector<std::string>> options;
  for (const CLI::Option* option : app_.get_options()) {
    if (option->get_group() != group) continue;
    for (const std::string& value : option->results()) {
      options.push_back({option->get_name()});
      if (option->get_items_expected_max() > 0) options.back().push_back(value);
    }
  }
  return options;
}

const std::string& invoked_as() { return typed_program; }

void Command::action(std::function<int()> run) {
  app_.callback([&chosen = chosen_, run = std::move(run)] {
    if (!chosen) chosen = run;  // a subcommand's callback comes before its parent's
  });
}

std::map<std::string, OptionKind> list_options(const std::string& subcommand,
                                               const std::function<void(Command&)>& declare) {
  CLI::App app;
  app.set_help_flag();
  std::function<int()> chosen;
  Command root(app, chosen);
  declare(root);
  std::map<std::string, OptionKind> options;
  for (const CLI::Option* option : (subcommand.empty() ? &app : app.get_subcommand(subcommand))->get_options()) {
    const bool repeats = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
    for (const std::string& name : option->get_lnames()) {
      options[name] = option->get_items_expected_max() == 0 ? OptionKind::flag
                      : repeats                             ? OptionKind::repeated
                                                            : OptionKind::single;
    }
  }
  return options;
}

int run_command_line(int argc, char** argv, const std::string& description, const std::string& examples,
                     const std::function<void(Command&)>& declare) {
  typed_program = argv[0];
  CLI::App app(description, "precision-diff");
  app.footer(examples)->allow_extras()->require_subcommand(0, 1);
  app.set_version_flag("--version", "precision-diff " PDIFF_VERSION);
  std::function<int()> chosen;
  Command root(app, chosen);
  declare(root);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }
  refuse_leftovers(app);
  if (!app.get_subcommands().empty()) {
    for (const CLI::Option* option : app.get_options()) {
      require(option->count() == 0, "put '{}' first, before its model and options",
              app.get_subcommands().front()->get_name());
    }
  }
  return chosen();
}

}  // namespace pdiff::cli
