#pragma once

#include <string_view>

namespace troupe {

/// How a node's refusal begins when trials have loaded a model that another may have saved. Unlike
/// other refusals it spoils the values of the whole search, so the tuner knows it by these words.
inline constexpr std::string_view shared_model_refusal = "trials that run at the same time share ";

}  // namespace troupe
