#pragma once

#include <string>
#include <string_view>

namespace pdiff {

/// Writes the file whole or leaves what was there.
void write_file(const std::string& path, std::string_view content);

}  // namespace pdiff
