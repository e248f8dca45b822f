# The compiler and libraries from conda-forge, for a machine without root or apt. Activate it, then use ./dev as usual.
name: precision-diff
channels: [conda-forge, nodefaults]
dependencies:
  - gxx>=16
  - binutils
  - cmake>=4.4
  - ninja
  - ccache
  - python=3.14  # the newest for which the tests' onnxruntime has a wheel
  - pybind11
  - xsimd
  - tbb-devel
  - eigen
  - libonnx
  - cli11
  - fmt
  - nlohmann_json
  - libarchive
  - libpng
  - zlib
  - libjpeg-turbo
  - gtest
  - gmock
  - benchmark
