#pragma once

#include <vector>

#include "runtime/drift/diagnosis/examination.h"

namespace pdiff::diagnosis {

/// Names the nodes of the patient that stand for an island in the run's graph.
void name_island(const Examination& examination, const std::vector<const Node*>& island, Cure& cure);

}  // namespace pdiff::diagnosis
