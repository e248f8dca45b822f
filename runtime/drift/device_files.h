#pragma once

#include <string>
#include <vector>

#include "runtime/drift/device_options.h"
#include "runtime/drift/single_run.h"
#include "runtime/precision/emulation.h"
#include "runtime/precision/vendors/buffer_format.h"

namespace pdiff {

/// The raw files through which a device takes a model's inputs and gives its outputs.
class DeviceFiles {
 public:
  struct Buffer {
    std::string name;
    std::string stem;
    BufferFormat format;
  };

  /// `emulation` is that of `model`, and gives the scales of quantized files. A Pulsar2 config's processors decide for
  /// the tensors that have one.
  DeviceFiles(const Model& model, const Emulation& emulation, const Pulsar2Config* config, FileLayout layout);

  const std::vector<Buffer>& inputs() const { return inputs_; }
  /// The format of an input's or output's file for a value of this shape.
  BufferFormat format_for(const Buffer& buffer, const Shape& shape) const;
  std::string input_path(const std::string& folder, size_t input) const;

  /// Makes the folder if need be.
  void write_inputs(const std::string& folder, const std::vector<Tensor>& values) const;
  /// Throws if input files lie in the folder and hold other values, or are newer than an output file.
  void check_inputs(const std::string& folder, const std::vector<Tensor>& values) const;
  /// The model's value from "NAME.bin" or "out-INDEX.bin". Throws unless there is just one, of the right size.
  Tensor read_output(const std::string& folder, size_t output, const Shape& shape) const;

 private:
  std::string output_path(const std::string& folder, size_t output) const;
  Tensor encoded(size_t input, const Tensor& value) const;

  FileLayout layout_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
};

/// The folder itself for a single sample, and else its subfolder "0", "1" and so on.
std::string sample_folder(const std::string& folder, int64_t sample, int64_t samples);

void make_folder(const std::string& folder);

struct WrittenInputs {
  struct File {
    std::string input;
    std::string path;  // of the first sample
    Shape shape;       // of the file
    BufferFormat format;
  };

  int64_t samples = 0;
  std::vector<File> files;
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
};

/// Writes the samples that a comparison with the same options runs on. Several samples also get a "list.txt".
WrittenInputs write_device_inputs(const Model& model, const RunOptions& options, FileLayout layout,
                                  const std::string& folder);

}  // namespace pdiff
