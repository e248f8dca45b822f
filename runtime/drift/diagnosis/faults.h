#pragma once

#include "runtime/drift/diagnosis/examination.h"

// One function for each family of faults.
namespace pdiff::diagnosis {

enum class Depth {
  /// Suspects that the graph or the first pass points to. A healthy run pays next to nothing for them.
  pointed,
  /// The remaining suspects, which cost a pass: for a run whose trouble nothing explains yet.
  thorough,
};

/// `needed_db` is the SQNR that the outputs miss, or 0 if they pass.
void examine_angles(Examination& examination, Depth depth, double needed_db);
void examine_overflow(Examination& examination);

}  // namespace pdiff::diagnosis
