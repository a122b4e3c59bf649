#pragma once

// The rows of a job's metrics.csv.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "messages/state.pb.h"

namespace troupe {

inline constexpr std::string_view scalar_columns = "trial,step,time,name,value\n";

/// Always a single line, with its end.
std::string row_of(const pb::Scalar& scalar);
/// Returns nothing for the header, or for a line that was only partly written.
std::optional<pb::Scalar> scalar_in_row(std::string_view row);

/// What ranks other than 0 report is kept as `rank1/loss` and so on.
std::string name_for_rank(const std::string& name, std::uint32_t rank);
std::uint32_t rank_in_name(std::string_view name);

}  // namespace troupe
