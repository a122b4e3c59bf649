#pragma once

// TFRecord, in which TensorBoard's events are framed: a length, the data, and a checksum of each.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "troupe/error.hpp"

namespace troupe {

inline constexpr std::size_t tf_record_header_size = 12;

void append_tf_record(std::string& out, std::string_view data);

bool starts_with_tf_record(std::string_view bytes);
/// Takes the first record off `bytes`, and returns its data. Nothing if it is not whole yet.
Result<std::optional<std::string_view>> take_tf_record(std::string_view& bytes);

}  // namespace troupe
