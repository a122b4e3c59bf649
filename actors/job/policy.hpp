#pragma once

#include "actors/job/attempt.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// Decides which processes a run has, and what follows when they end. Its JobRun tells it of
/// events, and carries out what it decides.
class Policy {
public:
  virtual ~Policy() = default;

  /// Asks for the allocations that it now needs.
  virtual void advance() = 0;
  /// Acts on the passing of time.
  virtual void tick() = 0;
  /// Whether it will start nothing more.
  [[nodiscard]] virtual bool finished() const = 0;
  /// Called when the run begins to stop, and again as it ends.
  virtual void wind_down() {}

  /// What it asks the scheduler for, so that a wait can be explained and an allocation adopted.
  [[nodiscard]] virtual const pb::AllocationRequest& request() const = 0;
  /// Starts an attempt on the allocation. Returns false if it has no use for that any more.
  virtual bool start(const pb::AllocationGranted& grant) = 0;
  /// Takes a grant that it asked for by itself, and not through `JobRun::request`.
  virtual void take_spare(const pb::AllocationGranted& /*grant*/) {}
  /// `attempt` is the one that uses the allocation, or null.
  virtual void revoke(const pb::AllocationRevoked& revoked, Attempt* attempt) = 0;
  /// The request with this token avoids every node that could hold it.
  virtual void note_unplaceable(std::uint64_t /*token*/) {}
  /// Whether it goes on without a node as soon as that node's link is lost.
  [[nodiscard]] virtual bool elastic() const = 0;

  /// A node has reported an attempt that an earlier coordinator started. Returns whether to keep
  /// it.
  virtual bool adopt(const pb::AssignmentId& id) = 0;
  /// The attempt has news.
  virtual void follow(const Attempt& attempt) = 0;
  /// The attempt is over. The policy gives back its allocation, or keeps it for the next.
  virtual void close(const Attempt& attempt) = 0;
  virtual void take_advice(const Result<pb::TunerAdvice>& /*advice*/) {}
  /// Ends one trial for good, and lets the others go on.
  virtual Result<> cancel_trial(std::uint64_t /*trial*/) {
    return bad_input("it has no trials that are going on");
  }

  /// Tells the user something about this attempt's job.
  virtual void notify(std::uint64_t trial, const std::string& text) = 0;
  virtual void describe(pb::Progress& progress) = 0;
  /// Fills in the status and the results of a run that has ended.
  virtual void conclude(pb::Run& run) const = 0;
};

}  // namespace troupe
