#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "actors/host/access.hpp"
#include "troupe/actor.hpp"

namespace troupe {

/// One process's handle of an actor.
class ActorConnection final : public detail::Connection,
                              public std::enable_shared_from_this<ActorConnection> {
public:
  /// `owns` is for the spawner's, with which the actor may end.
  ActorConnection(std::shared_ptr<HostAccess> host, std::shared_ptr<Callee> callee, bool owns)
      : host_(std::move(host)), callee_(std::move(callee)), owns_(owns) {}
  ActorConnection(const ActorConnection&) = delete;
  ActorConnection& operator=(const ActorConnection&) = delete;
  ~ActorConnection() override;

  std::shared_ptr<detail::Outcome> request(const detail::RequestType& type, std::string message,
                                           Duration deadline) override {
    return call(type, std::move(message), deadline, false);
  }
  /// With `batch`, the message is a MapBatch.
  std::shared_ptr<Slot> call(const detail::RequestType& type, std::string message, Duration limit,
                             bool batch);
  Result<> send(const detail::RequestType& type, std::string message, Duration limit) override;
  std::string address() override;
  std::shared_ptr<detail::Outcome> started() override { return watch(true); }
  std::shared_ptr<detail::Outcome> ended() override { return watch(false); }
  void kill() override;
  [[nodiscard]] unsigned restarts() const override { return callee_->restarts; }
  std::optional<std::string> saved_state() override;

  [[nodiscard]] bool has_ended() const;

private:
  Result<> submit(const detail::RequestType& type, std::string message,
                  const Slot::Subject& subject, const std::shared_ptr<Slot>& slot, bool batch);
  /// Waits while too many messages wait for the actor.
  Result<std::shared_ptr<void>> make_room(std::size_t size, const Slot::Subject& subject);
  std::shared_ptr<Slot> watch(bool until_started);

  std::shared_ptr<HostAccess> host_;
  std::shared_ptr<Callee> callee_;
  bool owns_;
  std::atomic<bool> shared_ = false;
};

/// The ActorPool of a driver, a schedule or a client, and the base of an actor's Context.
class UserPool : public Context {
public:
  explicit UserPool(std::shared_ptr<HostAccess> host,
                    std::function<Result<>()> checkpoint = nullptr)
      : host_(std::move(host)), checkpoint_(std::move(checkpoint)) {}

  Result<std::size_t> wait_for_workers(std::size_t count, Duration limit) override {
    return host_->wait_for_workers(count, limit);
  }
  Result<> checkpoint() override {
    return checkpoint_ ? checkpoint_() : fail("only a driver takes checkpoints");
  }
  Result<Object> put(std::string_view bytes) override {
    return host_->handle_for(TRY(host_->put(bytes)));
  }
  Result<Object> object(const std::string& id) override { return host_->open(id); }
  [[nodiscard]] Path folder() const override { return host_->site().folder(); }
  [[nodiscard]] Path output_folder() const override { return host_->site().output_folder(); }
  void log(std::string_view text) override;
  void report(const std::string& name, double value, std::optional<double> step) override;

  // Only an actor is shown these as a Context, and its own class has them.
  std::string address() override { return ""; }
  Future<> after(Duration delay, std::function<void()> task) override;
  void stop() override {}
  [[nodiscard]] bool stopping() const override { return host_->closed(); }

  /// Fills in the id and the parent.
  std::shared_ptr<ActorConnection> start(pb::ActorSpec spec, bool awaited = false);
  [[nodiscard]] const std::shared_ptr<HostAccess>& host() const { return host_; }

  /// The actors that maps have started, by their type and params and then by worker. A later map
  /// uses them again.
  struct MapActors {
    std::mutex mutex;
    std::map<std::string, std::map<std::uint64_t, std::shared_ptr<ActorConnection>>> by_type;
  };

protected:
  /// 0 and empty unless it is an actor's.
  [[nodiscard]] virtual pb::ActorLife life() const { return {}; }
  [[nodiscard]] virtual std::string own_label() const { return ""; }
  /// Ends the actors that maps have started.
  void drop_map_actors() { map_actors_.store(nullptr); }

private:
  std::shared_ptr<detail::Connection> start(const detail::SpawnOrder& order,
                                            const SpawnOptions& options) override;
  Result<std::shared_ptr<detail::Connection>> reach(const std::string& address) override;
  Result<std::shared_ptr<detail::Connection>> look_up(const std::string& name) override;
  Result<> run(const detail::MapJob& job) override;

  Result<std::shared_ptr<detail::Connection>> start_detached(pb::ActorSpec spec);

  std::shared_ptr<HostAccess> host_;
  std::function<Result<>()> checkpoint_;
  std::atomic<std::shared_ptr<MapActors>> map_actors_;
};

/// The spec of an actor with the default options.
pb::ActorSpec spec_for(const detail::SpawnOrder& order);
Result<> set_options(pb::ActorSpec& spec, const SpawnOptions& options);

}  // namespace troupe
