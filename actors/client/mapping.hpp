#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "actors/client/dispatcher.hpp"
#include "actors/client/remote_actors.hpp"

namespace troupe {

/// One `ActorPool::map`: an actor on every worker, and one window of items at a time, dealt out as
/// a trainer's evaluations are.
class Mapping {
public:
  using Replies = std::vector<Result<std::string>>;

  Mapping(std::uint64_t id, pb::Spawn type, std::uint64_t kind, SendCalls send)
      : id_(id), type_(std::move(type)), kind_(kind), send_(std::move(send)) {}

  void add_worker(std::uint64_t worker, Instant now);
  void remove_worker(const pb::WorkerDown& down, Instant now);

  void begin(std::vector<std::string> items, Answer<Replies> done, Instant now);
  void record(pb::CallResults& results, Instant now);
  /// Looks after stragglers and retries.
  void tick(Instant now);
  /// Ends its actors.
  void end();

private:
  void take(const Dispatcher::News& news, Instant now);
  [[nodiscard]] pb::Calls addressed_to(std::uint64_t worker) const;

  std::uint64_t id_;
  pb::Spawn type_;
  std::uint64_t kind_;
  SendCalls send_;
  Dispatcher dispatcher_;
  /// The workers on which its actor was started.
  std::set<std::uint64_t> started_;

  std::vector<std::string> items_;
  Replies replies_;
  /// The first item of each batch of this window.
  std::map<std::uint64_t, std::uint32_t> firsts_;
  Answer<Replies> done_;
};

}  // namespace troupe
