#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "actors/directory/letters.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// Chooses a worker for each actor: one that actors share, or one that it wishes for.
class WorkerTable {
public:
  struct Worker {
    HostId host = 0;
    std::uint32_t slot = 0;
    /// Empty on the coordinator's machine.
    std::string node;
    std::uint64_t wish = 0;
    std::size_t actors = 0;
  };

  /// What the table remembers of one actor.
  struct Position {
    /// 0 while it has none.
    std::uint64_t worker = 0;
    std::uint64_t wish = 0;
    /// Once it has lost a worker: that one's slot, whose next worker it waits for until then.
    std::optional<std::uint32_t> slot;
    Instant until;
  };

  explicit WorkerTable(std::function<void(pb::WorkerWish)> wish) : wish_(std::move(wish)) {}

  void add(const pb::WorkerUp& up, HostId host, Instant now);
  /// Call `leave` for its actors first.
  void remove(std::uint64_t worker) { workers_.erase(worker); }
  [[nodiscard]] const Worker* find(std::uint64_t worker) const;
  [[nodiscard]] pb::Roster roster() const;

  /// Sets `position.worker`, unless the actor must wait.
  Result<> place(const pb::ActorSpec& spec, Position& position, Instant now);
  /// The actor has lost its worker, and will be placed again.
  void leave(const pb::ActorSpec& spec, Position& position, Instant now);
  /// The actor is gone for good.
  void release(const pb::ActorSpec& spec, Position& position);

private:
  struct Wish {
    /// Wishes with the same key can share a GPU. Empty for the others.
    std::string key;
    std::string group;
    std::size_t actors = 0;
  };

  Result<std::uint64_t> choose_shared(const pb::ActorSpec& spec, const Position& position,
                                      Instant now);
  Result<std::uint64_t> choose_own(const pb::ActorSpec& spec, Position& position);
  [[nodiscard]] bool suits_group(const pb::ActorSpec& spec, const std::string& node) const;
  [[nodiscard]] std::uint64_t worker_for(std::uint64_t wish) const;

  std::function<void(pb::WorkerWish)> wish_;
  std::map<std::uint64_t, Worker> workers_;
  /// Set by the first worker. Until then, actors that may go anywhere wait for the others.
  std::optional<Instant> gathered_at_;
  std::map<std::uint64_t, Wish> wishes_;
  std::uint64_t last_wish_ = 0;
  /// The node of each placed actor, by group.
  std::map<std::string, std::multiset<std::string>> groups_;
};

}  // namespace troupe
