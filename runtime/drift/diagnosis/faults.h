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

/// The default gate for 16 bits: a tensor that misses it cannot feed an output that meets it.
inline constexpr double kSoundFloatDb = 26;
/// A sound 8-bit quantizer gives 35 to 40 dB, so below this it has lost three of its bits.
inline constexpr double kSoundQuantizerDb = 20;

// `needed_db` is the SQNR that the outputs miss, or 0 if they pass.
void examine_angles(Examination& examination, Depth depth, double needed_db);
void examine_overflow(Examination& examination);
void examine_underflow(Examination& examination, Depth depth);
void examine_mask_constants(Examination& examination, Depth depth);
void examine_score_ranges(Examination& examination);
void examine_clipping(Examination& examination, Depth depth, double needed_db);
void examine_quantized_channels(Examination& examination, Depth depth, double needed_db);
void examine_collapsed_outputs(Examination& examination);
void examine_cancellation(Examination& examination, double needed_db);
void examine_amplification(Examination& examination, double needed_db);

}  // namespace pdiff::diagnosis
