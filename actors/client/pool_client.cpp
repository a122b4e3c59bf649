#include "actors/client/pool_client.hpp"

#include <variant>
#include "actors/client/mapping.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/runtime/call_limits.hpp"

namespace troupe {

struct PoolRequest {
  struct AwaitWorkers {
    std::size_t count;
    Answer<std::size_t> answer;
  };

  struct Spawn {
    pb::Spawn type;
    SpawnOptions options;
    std::shared_ptr<RemoteActors::Status> status;
    Answer<void> answer;
  };

  /// The next items of a map.
  struct Window {
    pb::Spawn type;
    std::uint64_t kind;
    std::vector<std::string> items;
    Answer<Mapping::Replies> answer;
  };

  struct End {};

  /// Of the actor or the map.
  std::uint64_t id = 0;
  std::variant<End, AwaitWorkers, Spawn, RemoteActors::Call, Window> what;
};

}  // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::PoolRequest)

namespace troupe {
namespace {

constexpr const char* run_is_ending = "the run is ending";
constexpr Duration tick_interval = 100ms;
// Back-pressure: at most this much waits for one actor, or is in one window of a map.
constexpr std::size_t max_waiting_requests = 4096;
constexpr std::size_t max_window_items = 65536;
constexpr std::size_t max_waiting_bytes = std::size_t{64} << 20;

class PoolClientActor final : public Actor<PoolClient> {
public:
  using Actor::Actor;

  const char* name() const override { return "pool client"; }

private:
  void take(std::uint64_t /*id*/, PoolRequest::AwaitWorkers& request) {
    awaiting_.emplace(request.count, std::move(request.answer));
    tell_awaiting();
  }

  void take(std::uint64_t id, const PoolRequest::Spawn& request) {
    actors_->spawn(id, request.type, request.options, request.status, request.answer, now());
  }

  void take(std::uint64_t id, RemoteActors::Call& call) {
    actors_->call(id, std::move(call), now());
  }

  void take(std::uint64_t id, PoolRequest::Window& window) {
    const auto [entry, fresh] = mappings_.try_emplace(id, id, window.type, window.kind, sender());
    if (fresh) {
      for (const auto& [worker, host] : hosts_) {
        entry->second.add_worker(worker, now());
      }
      tick(id);
    }
    entry->second.begin(std::move(window.items), std::move(window.answer), now());
  }

  void take(std::uint64_t id, PoolRequest::End /*request*/) {
    const auto map = mappings_.extract(id);
    map.empty() ? actors_->end(id, now()) : map.mapped().end();
  }

  Behavior make_behavior() override {
    return {
        [this](const pb::WorkerUp& up, const caf::actor& host) {
          hosts_.emplace(up.worker(), caf::actor_cast<ActorHost>(host));
          actors_->add_worker(up.worker(), now());
          for (auto& [id, map] : mappings_) {
            map.add_worker(up.worker(), now());
          }
          tell_awaiting();
        },
        [this](const pb::WorkerDown& down) {
          hosts_.erase(down.worker());
          actors_->remove_worker(down, now());
          for (auto& [id, map] : mappings_) {
            map.remove_worker(down, now());
          }
        },
        [this](const pb::PoolFailed&) { quit(); },
        [this](PoolRequest& request) {
          std::visit([&](auto& what) { take(request.id, what); }, request.what);
        },
        [this](pb::CallResults& results) {
          if (const auto map = mappings_.find(results.instance()); map != mappings_.end()) {
            map->second.record(results, now());
          } else {
            actors_->record(results, now());
          }
        },
    };
  }

  /// Dropping the answers fails whoever waits for them.
  void release() override {
    actors_.reset();
    mappings_.clear();
    awaiting_.clear();
    hosts_.clear();
  }

  SendCalls sender() {
    return [this](pb::Calls calls) {
      const ActorHost& host = hosts_.at(calls.worker());
      send(host, std::move(calls), CallOwner(handle()));
    };
  }

  void tick(std::uint64_t id) {
    if (const auto map = mappings_.find(id); map != mappings_.end()) {
      map->second.tick(now());
      after(tick_interval, [this, id] { tick(id); });
    }
  }

  void tell_awaiting() {
    while (!awaiting_.empty() && awaiting_.begin()->first <= hosts_.size()) {
      awaiting_.extract(awaiting_.begin()).mapped()(hosts_.size());
    }
  }

  std::map<std::uint64_t, ActorHost> hosts_;
  std::unique_ptr<RemoteActors> actors_ = std::make_unique<RemoteActors>(sender());
  std::map<std::uint64_t, Mapping> mappings_;
  std::multimap<std::size_t, Answer<std::size_t>> awaiting_;
};

/// The calling thread runs the actor itself if that is idle, which saves waking another.
void hand_in(const PoolClient& client, PoolRequest request) {
  send_and_run(caf::actor_cast<caf::strong_actor_ptr>(client),
               caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, std::move(request)));
}

Instant deadline_in(Duration limit) { return Clock::now() + std::min<Duration>(limit, 24h * 3650); }

class ActorConnection final : public detail::Connection {
public:
  ActorConnection(PoolClient client, std::uint64_t id, std::string type)
      : client_(std::move(client)),
        id_(id),
        type_(std::make_shared<std::string>(std::move(type))) {}
  ActorConnection(const ActorConnection&) = delete;
  ActorConnection& operator=(const ActorConnection&) = delete;
  ~ActorConnection() override { hand_in(client_, {id_, {}}); }

  Result<> start(const pb::Spawn& type, const SpawnOptions& options) {
    return await<void>(run_is_ending, [&](Answer<void> answer) {
      hand_in(client_, {id_, PoolRequest::Spawn{type, options, status_, std::move(answer)}});
    });
  }

  detail::AwaitReply send(std::uint64_t kind, std::string request, bool repeatable,
                          Duration limit) override {
    const Instant deadline = deadline_in(limit);
    const auto promise = std::make_shared<Promise<std::string>>();
    if (const Result<> fits = check_message_size("the request", request.size()); !fits) {
      return [error = fits.error()] { return Failure(error); };
    }
    if (make_room(promise, request.size(), deadline)) {
      hand_in(client_, {id_, RemoteActors::Call{kind, std::move(request), repeatable, deadline,
                                                promise->answer(run_is_ending)}});
    }
    return [promise, deadline, limit, type = type_] {
      return promise->wait(deadline)
                 ? promise->result()
                 : fail(Fault::unreachable, "the actor {} did not answer within {}", quote(*type),
                        format_seconds(to_seconds(limit)));
    };
  }

  [[nodiscard]] unsigned restarts() const override { return status_->restarts; }

  [[nodiscard]] std::optional<std::string> saved_state() const override {
    const std::scoped_lock lock(status_->mutex);
    return status_->state;
  }

private:
  /// Waits for earlier requests while there are too many. False if the deadline came first.
  bool make_room(const std::shared_ptr<Promise<std::string>>& promise, std::size_t size,
                 Instant deadline) {
    const std::scoped_lock lock(mutex_);
    while (!waiting_.empty()) {
      const auto& [oldest, oldest_size] = waiting_.front();
      const bool full =
          waiting_.size() >= max_waiting_requests || waiting_bytes_ >= max_waiting_bytes;
      if (!full && !oldest->ready()) {
        break;
      }
      if (!oldest->wait(deadline)) {
        return false;
      }
      waiting_bytes_ -= oldest_size;
      waiting_.pop_front();
    }
    waiting_.emplace_back(promise, size);
    waiting_bytes_ += size;
    return true;
  }

  PoolClient client_;
  std::uint64_t id_;
  std::shared_ptr<const std::string> type_;
  std::shared_ptr<RemoteActors::Status> status_ = std::make_shared<RemoteActors::Status>();
  std::mutex mutex_;
  std::deque<std::pair<std::shared_ptr<Promise<std::string>>, std::size_t>> waiting_;
  std::size_t waiting_bytes_ = 0;
};

class BlockingPool final : public ActorPool {
public:
  BlockingPool(PoolClient client, const Registry& registry, std::function<Result<>()> checkpoint)
      : client_(std::move(client)), registry_(registry), checkpoint_(std::move(checkpoint)) {}

  Result<std::size_t> wait_for_workers(std::size_t count, Duration limit) override {
    const auto promise = std::make_shared<Promise<std::size_t>>();
    hand_in(client_, {0, PoolRequest::AwaitWorkers{count, promise->answer(run_is_ending)}});
    if (!promise->wait(deadline_in(limit))) {
      return fail(Fault::unreachable, "the pool did not reach {} within {}",
                  count_of(count, "worker"), format_seconds(to_seconds(limit)));
    }
    return promise->result();
  }

  Result<> checkpoint() override { return checkpoint_(); }

private:
  Result<pb::Spawn> describe(const std::string& type,
                             const google::protobuf::Message& params) const {
    const auto expected = TRY(registry_.parse_params(detail::AnyActor::kind, type, ""));
    if (params.GetDescriptor() != expected->GetDescriptor() &&
        params.GetDescriptor() != NoParams::descriptor()) {
      return fail("the actor {} takes {} as its params, not {}", quote(type),
                  expected->GetTypeName(), params.GetTypeName());
    }
    pb::Spawn spawn;
    spawn.set_type(type);
    spawn.set_params(params.SerializeAsString());
    TRY(check_message_size("the actor's params", spawn.params().size()));
    return spawn;
  }

  Result<std::shared_ptr<detail::Connection>> connect(const std::string& type,
                                                      const google::protobuf::Message& params,
                                                      const SpawnOptions& options) override {
    const pb::Spawn spawn = TRY(describe(type, params));
    auto connection = std::make_shared<ActorConnection>(client_, ++last_id_, type);
    TRY(connection->start(spawn, options));
    return connection;
  }

  Result<> run(const detail::MapJob& job) override {
    const pb::Spawn spawn = TRY(describe(job.type, *job.params));
    const std::uint64_t id = ++last_id_;
    Result<> outcome = without_throwing([&] { return run_windows(id, spawn, job); });
    hand_in(client_, {id, {}});
    return outcome;
  }

  Result<> run_windows(std::uint64_t id, const pb::Spawn& spawn, const detail::MapJob& job) {
    for (;;) {
      std::vector<std::string> items;
      for (std::size_t size = 0; items.size() < max_window_items && size < max_waiting_bytes;) {
        std::optional<std::string> item = job.next();
        if (!item) {
          break;
        }
        TRY(check_message_size("an item", item->size()));
        size += items.emplace_back(std::move(*item)).size();
      }
      if (items.empty()) {
        return {};
      }
      Mapping::Replies replies =
          TRY(await<Mapping::Replies>(run_is_ending, [&](Answer<Mapping::Replies> answer) {
            hand_in(client_, {id, PoolRequest::Window{spawn, job.kind, std::move(items),
                                                      std::move(answer)}});
          }));
      for (Result<std::string>& reply : replies) {
        job.take(std::move(reply));
      }
    }
  }

  PoolClient client_;
  const Registry& registry_;
  std::function<Result<>()> checkpoint_;
  std::atomic<std::uint64_t> last_id_ = 0;
};

}  // namespace

PoolAccess open_pool(Services& services, std::function<Result<>()> checkpoint) {
  const PoolClient client = services.system.spawn<PoolClientActor>(services);
  return {client, std::make_shared<BlockingPool>(client, services.registry, std::move(checkpoint))};
}

}  // namespace troupe
