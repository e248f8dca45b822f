# The libraries that the runtime links to, for this build and for programs that use the installed package.
# `pdiff_need` is REQUIRED or QUIET.

# A conda environment's compiler cannot use the system's libraries, which CMake would find first.
if(DEFINED ENV{CONDA_PREFIX} AND CMAKE_CXX_COMPILER STREQUAL "$ENV{CONDA_PREFIX}/bin/c++")
  list(PREPEND CMAKE_SYSTEM_PREFIX_PATH $ENV{CONDA_PREFIX})
endif()

find_package(fmt ${pdiff_need})
find_package(LibArchive ${pdiff_need})
find_package(libjpeg-turbo ${pdiff_need})
find_package(PNG ${pdiff_need})
# Only its own config file knows what a current protobuf links to, and Debian's ships none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf ${pdiff_need})
endif()
if(Protobuf_FOUND)
  find_package(ONNX ${pdiff_need})
endif()
