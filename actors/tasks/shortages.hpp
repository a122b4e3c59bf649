#pragma once

#include <string_view>

namespace troupe {

/// Whether an error says that its machine is short of descriptors, processes, memory or disk. Only
/// the text can tell, as the error may come from another process.
bool names_shortage(std::string_view text);

}  // namespace troupe
