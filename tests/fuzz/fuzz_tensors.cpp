// The first byte picks the kind of file, the second the type that the model declares, and the rest is the file.

#include <array>

#include "runtime/graph/error.h"
#include "runtime/inputs/conform.h"

using namespace pdiff;

extern "C" __attribute__((visibility("default"))) int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr std::array kNames{"x.npy", "x.npz", "x.pb", "x.bin"};
  if (size < 2) return 0;
  set_memory_limit(64 << 20);
  const std::string name = kNames[data[0] % kNames.size()];
  const File file{name, name, [&] { return own_bytes({data + 2, data + size}); }};
  try {
    ValueInfo input{"x", dtype_from_onnx(data[1] % 32)};
    if (name == "x.bin") input.dims = {{std::nullopt, "batch"}, {2}, {std::nullopt, "length"}};
    for (const StoredTensor& stored : read_tensors(file)) decode_as(stored, input, {});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
