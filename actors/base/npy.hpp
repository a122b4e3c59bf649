#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe {

/// What precedes `count` float32 values in a .npy file; byte for byte what numpy writes.
std::string npy_header(std::size_t count);

/// The values of a .npy file of floats or integers, of any shape, in row-major order.
Result<std::vector<float>> parse_npy(std::string_view file);

}  // namespace troupe
