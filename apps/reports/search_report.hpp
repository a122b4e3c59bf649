#pragma once

// A search, as `troupe run`, `status` and `best` show it. Trials may be packed.

#include <span>
#include <string>

#include "apps/reports/console.hpp"
#include "messages/state.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

Json params_as_json(const pb::Point& point);
std::string params_as_text(const pb::Point& point);

Json trial_as_json(const pb::Run& run, const pb::Trial& trial);

/// What the run's `tune` says of its trials as a whole.
Json search_as_json(const pb::Run& run, std::span<const pb::Trial> trials);
/// Such as "12/50 trials ended, 3 stopped early, 2 running".
std::string search_counts(const pb::Run& run);
/// A table of the best few trials, and with `live` also of those that are running.
std::string search_table(const pb::Run& run, std::span<const pb::Trial> trials, std::size_t rows,
                         bool live);
std::string trial_line(const pb::Run& run, const pb::Trial& trial);

std::string trials_as_csv(const pb::Run& run, std::span<const pb::Trial> trials);

using Figures = google::protobuf::Map<std::string, double>;

/// These two are sorted by name.
Json figures_as_json(const Figures& figures);
std::string figures_as_text(const Figures& figures);

}  // namespace troupe
