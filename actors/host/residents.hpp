#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "actors/host/resident.hpp"
#include "actors/runtime/executor.hpp"

namespace troupe {

/// The users' actors in one process, and the threads that they share.
///
/// A handler may block, so the threads are not fixed: whenever actors wait for one and no turn has
/// ended for a moment, there are twice as many.
class Residents {
public:
  Residents(std::shared_ptr<HostAccess> host, std::shared_ptr<const Registry> registry, Post post,
            std::function<std::unique_ptr<Executor>()> make_thread);
  Residents(const Residents&) = delete;
  Residents& operator=(const Residents&) = delete;
  /// The users' objects are destroyed on threads of theirs.
  ~Residents();

  void create(pb::CreateActor order, Holds holds);
  void deliver(HostId from, pb::Call call, Holds holds);
  void withdraw(HostId from, const pb::Call& call);
  /// Work for an actor that is not here is dropped.
  void add(ActorId actor, Resident::Work work);
  void note_committed(const pb::ActorLife& life);
  void destroy(const pb::ActorLife& life);
  void collect(const HostRequest::Collect& request);

  /// Gives waiting actors their turns.
  void dispatch();
  /// Call this every few milliseconds while it is `busy`. Returns whether that did anything.
  bool look();
  [[nodiscard]] bool busy() const { return !running_.empty(); }
  [[nodiscard]] bool starved() const { return !runnable_.empty(); }
  /// Call this ten times a second.
  void tick();

private:
  struct Entry {
    std::shared_ptr<Resident> resident;
    /// Its own, or the one that it has borrowed for a turn.
    std::unique_ptr<Executor> thread;
    bool own_thread = false;
    bool scheduled = false;
    /// The hosts that must hear when no more replies will come.
    std::vector<HostId> callers;
    /// While some commits are not acknowledged, later replies must not overtake them.
    unsigned commits = 0;
    std::uint32_t told_queued = 0;
  };

  Entry* find(const pb::ActorLife& life);
  void schedule(std::uint64_t key, Entry& entry);
  void begin_turn(std::uint64_t key, Entry& entry);
  /// False if there was nothing.
  bool send_output(Entry& entry, Resident::Output output);

  std::shared_ptr<HostAccess> host_;
  const std::shared_ptr<const Registry> registry_;
  Post post_;
  std::function<std::unique_ptr<Executor>()> make_thread_;
  /// By the actor's id. A task that has no actor gets an id of its own.
  std::map<std::uint64_t, Entry> entries_;
  std::deque<std::uint64_t> runnable_;
  std::set<std::uint64_t> running_;
  /// Those whose mailboxes are not known to the directory to be empty.
  std::set<std::uint64_t> backlogged_;
  std::vector<std::unique_ptr<Executor>> idle_threads_;
  std::size_t lent_threads_ = 0;

  std::size_t allowed_threads_;
  bool turn_has_ended_ = false;
  /// Turns that have ended, of which a busy host has yet to hear.
  std::shared_ptr<std::atomic<int>> uncollected_ = std::make_shared<std::atomic<int>>();
  /// The fewest idle threads since some were last retired, and the ticks since then.
  std::size_t spare_threads_ = 0;
  unsigned ticks_ = 0;
};

}  // namespace troupe
