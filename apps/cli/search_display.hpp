#pragma once

#include <set>

#include "apps/reports/console.hpp"
#include "messages/wire.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// A live table on a terminal, and elsewhere a line for each trial that ends.
class SearchDisplay {
public:
  /// With `lines_only` no table is drawn, as others write to the terminal too.
  SearchDisplay(Console& console, bool lines_only) : console_(console), lines_only_(lines_only) {}

  /// `run` has had the progress applied.
  void show(const pb::Run& run, const pb::Progress& progress);

private:
  Console& console_;
  bool lines_only_;
  /// Trials that had ended before this command began, or have been told of.
  std::set<std::uint64_t> told_;
  std::size_t lines_ = 0;
  Instant last_count_ = Clock::now();
  bool told_best_ = false;
};

}  // namespace troupe
