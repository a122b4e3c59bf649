#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "actors/host/user_pool.hpp"

namespace troupe {

/// A user's actor in its host: its mailbox, the user's object, and that object's Context. The host
/// fills the mailbox and takes the output; one thread at a time runs it.
class Resident final : public UserPool, public std::enable_shared_from_this<Resident> {
public:
  struct Incoming {
    HostId from;
    pb::Call call;
    Holds holds;
  };

  using Work = std::variant<Incoming, HostRequest::Task, ChildFailure>;

  /// What it has produced since the host last looked. The letters stand or fall with the state.
  struct Output {
    std::vector<std::pair<HostId, Parcel>> letters;
    std::optional<std::string> state;
    Holds held_by_state;
    /// It has changed for the first time, and has no `save`.
    bool unsaved = false;
    bool started = false;
    std::optional<pb::EndActor> end;
    bool destroyed = false;
  };

  /// `key` names it to its host. With an empty order it has no user's object, and only runs tasks.
  Resident(std::shared_ptr<HostAccess> host, std::shared_ptr<const Registry> registry,
           std::uint64_t key, pb::CreateActor order, Holds holds);

  // ---- For the host

  void add(Work work);
  /// False unless the call was still in the mailbox.
  bool withdraw(HostId from, std::uint64_t call);
  /// Drops the mailbox. Its next turn destroys the user's object.
  void begin_to_destroy();
  [[nodiscard]] bool has_work();
  [[nodiscard]] bool destroyed();
  [[nodiscard]] std::uint32_t queued();
  Output take_output();
  [[nodiscard]] pb::ActorLife life() const override { return life_of(id_, incarnation_); }
  /// Whether its replies need not wait for its state.
  [[nodiscard]] bool takes_snapshots() const { return snapshot_interval_ > 0s; }

  /// Handles some of the mailbox, on the calling thread.
  void take_turn();

  // ---- For the user's code

  std::string address() override { return actor_address(id_, label_); }
  void stop() override { end(std::nullopt); }
  [[nodiscard]] bool stopping() const override { return stopping_ || UserPool::stopping(); }

private:
  class Deferral;

  struct Birth {
    pb::ActorSpec spec;
    Holds holds;
  };

  [[nodiscard]] std::string own_label() const override { return label_; }

  std::optional<Work> next_work();
  Result<> construct(const pb::ActorSpec& spec);
  void destroy();
  void perform(Incoming& incoming);
  void perform(const HostRequest::Task& task);
  void perform(const ChildFailure& failure);
  /// Nothing if the handler has deferred its reply.
  std::optional<Result<std::string>> handle(std::uint64_t kind, std::string_view request,
                                            const std::function<detail::Respond()>& defer);
  Result<std::string> handle_batch(std::uint64_t kind, std::string_view batch);
  /// From any thread.
  void reply(HostId to, const pb::Call& call, Result<std::string> result);
  void end(const std::optional<Error>& failure);
  /// Hands the host what the latest handler has produced, with the state that it has left.
  void finish_handler();
  void save();
  /// Has the main process's node copy the objects that a saved state names, which would otherwise
  /// be lost with this actor's node. It blocks meanwhile.
  Result<> secure(const Holds& holds);

  const std::shared_ptr<const Registry> registry_;
  const std::uint64_t key_;
  const ActorId id_;
  const std::uint32_t incarnation_;
  const std::string label_;
  const Duration snapshot_interval_;
  const bool mapped_;
  const bool durable_;
  std::atomic<bool> stopping_ = false;

  // Only the thread that runs it uses these.
  std::unique_ptr<Birth> birth_;
  std::unique_ptr<detail::AnyActor> actor_;
  bool changed_ = false;
  bool known_changed_ = false;
  bool snapshot_due_ = false;
  /// In order.
  std::vector<ObjectId> secured_;

  std::mutex mutex_;
  std::list<Work> mailbox_;
  bool destroying_ = false;
  bool destroyed_ = false;
  bool saves_ = false;
  /// The call whose handler is running.
  std::optional<std::pair<HostId, std::uint64_t>> in_hand_;
  /// What the running handler has produced, and what those before it have.
  std::unique_ptr<Output> unfinished_;
  std::unique_ptr<Output> finished_;
};

}  // namespace troupe
