#pragma once

#include <google/protobuf/repeated_ptr_field.h>

#include <string>
#include <vector>

#include "troupe/objective.hpp"

namespace troupe {

/// The corpus that an `items` param lists. An entry with wildcards stands for the files that match
/// it. An item that names a file has that file's size.
Result<std::vector<Item>> list_items(
    const Path& folder, const google::protobuf::RepeatedPtrField<std::string>& entries);

}  // namespace troupe
