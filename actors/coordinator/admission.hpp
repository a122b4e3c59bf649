#pragma once

#include <functional>
#include <memory>

#include "actors/interfaces.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {

/// Takes one submission up to the point where it can be stored: finds the runs that it comes after,
/// checks that some node could hold it, and reads the attachments that its client has sent ahead.
class Admission : public std::enable_shared_from_this<Admission> {
public:
  struct Context {
    Actor<Coordinator>& self;
    Store store;
    ArtifactStore artifacts;
    Scheduler scheduler;
    const Registry& registry;
    /// Calls its argument a little later, or returns false if nodes have had their time to join.
    std::function<bool(std::function<void()>)> wait_for_joins;
  };

  static void take(Context context, const pb::Submit& request, const Client& client,
                   Answer<pb::OpenRun> then);

  Admission(Context context, Client client, Answer<pb::OpenRun> then)
      : context_(std::move(context)), client_(std::move(client)), then_(std::move(then)) {}

private:
  void find_predecessors();
  void check_room(bool for_best = false);
  void read_attachments();

  Context context_;
  Client client_;
  Answer<pb::OpenRun> then_;
  pb::OpenRun request_;
  /// Of the attachment that is being read.
  std::string attachment_;
  int chunks_read_ = 0;
};

}  // namespace troupe
