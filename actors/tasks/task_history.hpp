#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "actors/tasks/task.hpp"
#include "messages/activity.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// What a Python run's tasks have done, for people to look at. Its size is bounded, however many
/// tasks there are: it counts them by function, and its timeline gets coarser as it fills.
class TaskHistory {
public:
  /// The worker that a span belongs to.
  struct Worker {
    ProcessNumber number = 0;
    std::string_view node;
    std::uint32_t pid = 0;
    /// It runs several calls at once, so each begins as soon as it is sent.
    bool concurrent = false;
  };

  /// Times count from the first call.
  void begin_at(Instant now) { began_ = began_.value_or(now); }
  /// It lasts as long as the history.
  FunctionTally& tally_for(const std::string& name);

  /// One try of a task is over. Its worker was sent it at `task.sent`.
  void note_try(const Worker& worker, const Task& task, Instant now, bool failed);
  /// The task is over for good, and `record` is its result.
  void note_end(const Task& task, std::string_view record);
  void note_ended_actor(pb::ActorList::Entry actor);

  [[nodiscard]] pb::Activity activity() const;
  /// Adds the tasks that a worker has been sent, and has not finished.
  void add_unfinished(pb::Activity& activity, const Worker& worker,
                      const std::deque<TaskPtr>& tasks) const;

private:
  struct Span {
    Instant start;
    Instant end;
    /// As in pb::Lane.
    std::int32_t function = 0;
    std::uint64_t tries = 1;
    std::uint64_t failures = 0;
  };

  struct Lane {
    std::string node;
    std::uint32_t pid = 0;
    std::vector<Span> spans = {};
  };

  /// Returns false if the span has become part of the one before it.
  bool append(std::vector<Span>& spans, const Span& span) const;
  void coarsen();
  [[nodiscard]] Instant start_of(const Task& task, const Worker& worker, const Lane* lane) const;
  void add_span(pb::Lane& lane, const Span& span, bool open) const;

  std::optional<Instant> began_;
  std::map<std::string, FunctionTally> tallies_;
  std::size_t errors_ = 0;
  std::map<ProcessNumber, Lane> lanes_;
  std::size_t spans_ = 0;
  /// Neighbours that fit into this much time are one span.
  Duration resolution_ = Duration::zero();
  std::deque<pb::ActorList::Entry> ended_actors_;
};

}  // namespace troupe
