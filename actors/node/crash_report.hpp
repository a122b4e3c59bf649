#pragma once

#include <string>
#include <string_view>

#include "actors/base/files.hpp"
#include "messages/jobs.pb.h"

namespace troupe {

/// Follows a process's stderr, to tell when and why it failed. A Python process can take a second
/// from its traceback to its exit, by when its peers have failed too.
class CrashReport {
public:
  /// Returns whether a traceback has begun.
  bool hear(std::string_view text);
  /// It has gone on working, so whatever it raised before was caught.
  void note_progress() { raised_at_ = 0; }
  /// What comes now is an answer to being stopped: a stack dump, perhaps.
  void note_stop();

  /// Fills in `at`, `raised` and `detail`, which holds the end of stderr to begin with.
  void explain(pb::Exit& exit, const Path& error_file) const;

private:
  double raised_at_ = 0;
  double stopped_at_ = 0;
  std::string after_stop_;
};

/// Whether a process's last words say that it had no room, and name no file on another disk than
/// that of `folder`.
bool tells_of_full_disk(std::string_view words, const Path& folder);

}  // namespace troupe
