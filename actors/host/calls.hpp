#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "actors/host/request.hpp"

namespace troupe {

/// How often a repeatable message may be in a crash of its own making before it fails.
inline constexpr unsigned most_losses = 3;
/// The same for losses in which it is only a suspect. It may be what brings each node down.
inline constexpr unsigned most_other_losses = 10;

/// The callers' side of users' actors in one process: where each actor is, which messages wait for
/// it, and what a restart means for each of them.
class Calls {
public:
  struct Outputs {
    /// The letter may be held back a moment unless it is urgent.
    std::function<void(HostId, Parcel, bool urgent)> post;
    std::function<std::shared_ptr<Callee>(ActorId)> find_callee;
  };

  explicit Calls(Outputs outputs) : outputs_(std::move(outputs)) {}

  /// The directory tells a spawner of its actor unasked.
  void expect(const Callee& callee) { targets_[callee.id].label = callee.label; }
  void call(OutgoingCall call);
  void watch(HostRequest::Watch watch);
  void withdraw(ActorId actor, std::uint64_t call);

  void take_reply(pb::Reply& reply, Holds holds);
  /// Returns the error that callers get, if the actor is gone.
  std::optional<Error> take_news(const pb::ActorNews& news);
  void take_closed(const pb::ActorLife& life);

  void lose_host(HostId host);
  /// Fails the requests whose deadlines have passed.
  void tick(Instant now);

  [[nodiscard]] std::string label_of(ActorId actor) const;

  [[nodiscard]] bool has_one_way_messages() const;

private:
  using Queue = std::map<std::uint64_t, OutgoingCall>;

  struct Target {
    std::string label;
    pb::ActorNews news;

    /// Its host will send no more replies.
    bool closed = false;
    Queue unsent;
    Queue sent;
    std::vector<HostRequest::Watch> watches;
  };

  Target& target_of(const Callee& callee);
  void advance(ActorId actor, Target& target);
  void send_next(Target& target) const;
  void settle_end(ActorId actor, Target& target);
  static void requeue(Target& target);
  static void reject(const OutgoingCall& call, const Error& error);
  static Error end_of(const Target& target);

  Outputs outputs_;
  std::map<ActorId, Target> targets_;
  /// Those that have messages, or have ended.
  std::set<ActorId> busy_;
};

}  // namespace troupe
