#include "tools/cli/commands.h"

namespace pdiff::cli {

void add_commands(Command& root) {
  add_compare(root);
  add_run(root);
  add_bench(root);
  add_inspect(root);
  add_search(root);
  add_bake_rope(root);
  add_optimize(root);
  add_convert(root);
  add_export_pulsar2(root);
  add_write_inputs(root);
}

}  // namespace pdiff::cli
