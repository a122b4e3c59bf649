#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe {

/// What precedes `count` float32 values in a .npy file; byte for byte what numpy writes.
std::string npy_header(std::size_t count);

/// A second array, of one string, to follow the first in its file. numpy.load stops after the
/// first, and reads this one when it is called again on the open file.
std::string npy_note(std::string_view text);

/// The values of a .npy file of floats or integers, of any shape, in row-major order. With `note`,
/// the file may go on with an `npy_note`.
Result<std::vector<float>> parse_npy(std::string_view file, std::string* note = nullptr);

}  // namespace troupe
