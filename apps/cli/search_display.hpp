#pragma once

#include <span>

#include "apps/reports/console.hpp"
#include "messages/wire.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// A live table on a terminal, and elsewhere a line for each trial that ends.
class SearchDisplay {
public:
  /// With `lines_only` no table is drawn, as others write to the terminal too.
  SearchDisplay(Console& console, bool lines_only) : console_(console), lines_only_(lines_only) {}

  void tell_end(const pb::Run& run, const pb::Trial& trial);
  void show(const pb::Run& run, std::span<const pb::Trial> trials);

private:
  [[nodiscard]] bool draws_table() const { return console_.columns() && !lines_only_; }
  void say(const std::string& line) { console_.say((lines_only_ ? "troupe: " : "") + line); }

  Console& console_;
  bool lines_only_;
  std::size_t lines_ = 0;
  Instant last_count_ = Clock::now();
  bool told_best_ = false;
};

}  // namespace troupe
