#pragma once

// `tune.from`: the trials of earlier runs, and of CSV files, as trials of this search.

#include <functional>

#include "actors/experiment/submission/submission.hpp"

namespace troupe {

struct EarlierSearch {
  pb::Run run;
  /// They may be packed, and have their repeats merged.
  std::vector<pb::Trial> trials;
};

using FindSearch = std::function<Result<EarlierSearch>(const std::string& name)>;

/// Attaches them to the submission. A run that cannot be found is noted in the request, since the
/// search may have its trials already. Every other trouble is an error, or a warning.
Result<> import_trials(Submission& submission, const FindSearch& find_search);

}  // namespace troupe
