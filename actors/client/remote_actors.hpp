#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "actors/runtime/promise.hpp"
#include "messages/wire.pb.h"
#include "troupe/actor_pool.hpp"

namespace troupe {

/// Sends to the worker that the message names.
using SendCalls = std::function<void(pb::Calls)>;

/// The caller's side of users' actors: where each runs, what waits for it, and what a restart means
/// for each request. One batch at a time goes to an actor, so requests that pile up share a
/// message.
class RemoteActors {
public:
  /// What any thread may read about an actor.
  struct Status {
    std::atomic<unsigned> restarts = 0;
    std::mutex mutex;
    std::optional<std::string> state;
  };

  struct Call {
    std::uint64_t kind;
    std::string request;
    bool repeatable;
    Instant deadline;
    Answer<std::string> answer;
    unsigned losses = 0;
  };

  explicit RemoteActors(SendCalls send) : send_(std::move(send)) {}

  void add_worker(std::uint64_t worker, Instant now);
  void remove_worker(const pb::WorkerDown& down, Instant now);

  /// `spawned` hears once the constructor has run.
  void spawn(std::uint64_t id, pb::Spawn type, const SpawnOptions& options,
             std::shared_ptr<Status> status, Answer<void> spawned, Instant now);
  void call(std::uint64_t id, Call call, Instant now);
  /// Ends the actor once its requests are answered.
  void end(std::uint64_t id, Instant now);
  void record(pb::CallResults& results, Instant now);

private:
  struct Instance {
    pb::Spawn type;
    unsigned max_restarts = 0;
    std::shared_ptr<Status> status;
    Answer<void> spawned;
    std::optional<Error> dead = {};
    bool ending = false;

    /// Zero while it has none.
    std::uint64_t worker = 0;
    bool created = false;
    bool busy = false;
    /// It has state that no `save` hook would bring back.
    bool changed = false;
    /// Such state was lost, and no caller has been told yet.
    bool forgot = false;
    std::deque<Call> calls = {};
    /// How many of the first calls are with the worker.
    std::size_t sent = 0;
  };

  void place(Instance& instance, std::uint64_t worker);
  void advance(std::uint64_t id, Instant now);
  void advance_all(Instant now);
  void send_batch(std::uint64_t id, Instance& instance, Instant now);
  static void restart(Instance& instance, const pb::WorkerDown& down, Instant now);

  SendCalls send_;
  /// The ready workers, each with its count of actors.
  std::map<std::uint64_t, std::size_t> workers_;
  std::map<std::uint64_t, Instance> instances_;
};

}  // namespace troupe
