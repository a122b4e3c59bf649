#pragma once

// Pieces of a log of any size, each for a bounded effort.

#include <optional>

#include "apps/dashboard/run_file.hpp"
#include "apps/reports/console.hpp"

namespace troupe {

/// Whole lines from about `offset` on, or else the last ones.
Result<Json> log_page(const RunFile& log, std::optional<std::uint64_t> offset);

/// The same from exactly `offset`, with the lines that lead up to it as `before`.
Result<Json> log_around(const RunFile& log, std::uint64_t offset);

/// The lines from `offset` on that hold `text`, in either case, and where to go on from.
Result<Json> search_log(const RunFile& log, const std::string& text, std::uint64_t offset);

}  // namespace troupe
