#pragma once

#include <vector>

#include "runtime/drift/diagnosis/examination.h"

namespace pdiff::diagnosis {

/// Of the run's findings, its outputs and its worst layers. It costs a pass.
std::vector<TensorDetail> collect_details(Examination& examination, const RunReport& run);

}  // namespace pdiff::diagnosis
