// What a driver, a client and an actor can all do: spawn and find actors, map, and share objects.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "troupe/actor_ref.hpp"
#include "troupe/driver.hpp"
#include "troupe/object.hpp"
#include "troupe/registry.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// What the scheduler sets aside for an actor's own process.
struct ActorResources {
  double cpus = 1;
  /// In bytes, and enforced. 0: no limit.
  std::uint64_t memory = 0;
  /// A whole number, or a fraction below 1. Equal fractions share one GPU and one process.
  double gpus = 0;
  /// Such as `a100`. Empty: any.
  std::string gpu_kind = {};
  /// The node must have these. Each has the label `node`, with its name.
  std::map<std::string, std::string> labels = {};
};

/// Where the actors of one group go.
enum class Packing : std::uint8_t {
  together,  ///< On one node.
  apart,     ///< Each on another node.
};

struct SpawnOptions {
  /// How often, within `restart_window`, the actor may be started again after a crash that it may
  /// have caused. With 0 it ends with its process, whatever the cause.
  unsigned max_restarts = 3;
  /// Which of the ready workers it starts on, counted from 0. By default, the one with fewest
  /// actors.
  std::optional<std::size_t> worker = {};
  /// What `ActorRef::saved_state` gave, to carry on from there.
  std::optional<std::string> state = {};
  Duration restart_window = std::chrono::minutes(10);
  /// Lets an actor that has changed, and has no `save`, begin anew after a restart.
  bool start_afresh = false;
  /// Saves its state this often, rather than with each reply. A restart undoes what came since.
  std::optional<Duration> snapshot_every = {};
  /// For `ActorPool::find`.
  std::string name = {};
  /// Makes a named actor a run of its own at the standing coordinator, which outlives this one.
  bool detached = false;
  /// Gives it a process of its own, rather than a share of one of the pool's workers.
  std::optional<ActorResources> resources = {};
  std::string group = {};
  Packing packing = Packing::together;
  /// For code that depends on its thread. Otherwise actors share threads.
  bool own_thread = false;
};

namespace detail {

struct SpawnOrder {
  std::string type;
  const google::protobuf::Message* params;
  std::vector<const RequestType*> requests;
  /// The spawner waits for the constructor.
  bool awaited = false;
};

struct MapJob {
  /// Either the actor to start on each worker, or those to use.
  std::optional<SpawnOrder> spawn;
  std::vector<std::shared_ptr<Connection>> actors;
  const RequestType* type;
  /// Gives the next item, or nothing at the end.
  std::function<std::optional<std::string>()> next;
  std::function<void(Result<std::string>)> take;
};

template <class Signatures, class Items>
using ReplyTo = typename Find<std::ranges::range_value_t<Items>, Signatures>::Reply;

}  // namespace detail

/// A run's workers and actors. Every call is safe from any thread, and fails once the run is
/// ending.
class ActorPool {
public:
  virtual ~ActorPool() = default;

  /// Waits until at least `count` workers are ready, and says how many are.
  virtual Result<std::size_t> wait_for_workers(std::size_t count,
                                               Duration deadline = default_deadline) = 0;

  /// Stores the driver's state, as its `save` gives it. A resumed run begins with `restore`.
  virtual Result<> checkpoint() = 0;

  /// Waits for a worker if there is none, and then for the actor's constructor. The actor ends with
  /// the last copy of what this returns, unless it has a name or its address has been taken. It
  /// always ends with whoever has spawned it.
  template <class Signatures>
  Result<ActorRef<Signatures>> spawn(const std::string& type,
                                     const google::protobuf::Message& params = NoParams(),
                                     const SpawnOptions& options = {}) {
    ActorRef<Signatures> actor(
        start({type, &params, detail::types_of(Signatures()), true}, options));
    TROUPE_TRY(actor.started().get());
    return actor;
  }

  /// Returns at once. Messages wait until the actor has started, and fail if it cannot.
  template <class Signatures>
  ActorRef<Signatures> spawn_async(const std::string& type,
                                   const google::protobuf::Message& params = NoParams(),
                                   const SpawnOptions& options = {}) {
    return ActorRef<Signatures>(start({type, &params, detail::types_of(Signatures())}, options));
  }

  /// The actor with this address. Each message is checked against its interface when it is sent.
  template <class Signatures>
  Result<ActorRef<Signatures>> actor(const std::string& address) {
    return ActorRef<Signatures>(TROUPE_TRY(reach(address)));
  }

  /// The actor of this run with that name, or else the detached one.
  template <class Signatures>
  Result<ActorRef<Signatures>> find(const std::string& name) {
    return ActorRef<Signatures>(TROUPE_TRY(look_up(name)));
  }

  /// Sends the items in batches to an actor of `type` on every worker, and calls `take` with each
  /// item's Result, in order. Items are read only as there is room for them.
  template <class Signatures, std::ranges::input_range Items, class Take>
  Result<> map_each(const std::string& type, const google::protobuf::Message& params, Items&& items,
                    Take take) {
    return run_map<Signatures>(
        {{{type, &params, detail::types_of(Signatures())}}, {}, nullptr, {}, {}}, items, take);
  }

  /// The same, over actors that exist.
  template <class Signatures, std::ranges::input_range Items, class Take>
  Result<> map_each(const std::vector<ActorRef<Signatures>>& actors, Items&& items, Take take) {
    detail::MapJob job{};
    for (const auto& one : actors) {
      job.actors.push_back(one.connection());
    }
    return run_map<Signatures>(std::move(job), items, take);
  }

  /// These two give the Results in a vector.
  template <class Signatures, std::ranges::input_range Items,
            class Reply = detail::ReplyTo<Signatures, Items>>
  Result<std::vector<Result<Reply>>> map(const std::string& type,
                                         const google::protobuf::Message& params, Items&& items) {
    std::vector<Result<Reply>> replies;
    TROUPE_TRY(map_each<Signatures>(
        type, params, items, [&](Result<Reply> reply) { replies.push_back(std::move(reply)); }));
    return replies;
  }

  template <class Signatures, std::ranges::input_range Items,
            class Reply = detail::ReplyTo<Signatures, Items>>
  Result<std::vector<Result<Reply>>> map(const std::vector<ActorRef<Signatures>>& actors,
                                         Items&& items) {
    std::vector<Result<Reply>> replies;
    TROUPE_TRY(
        map_each(actors, items, [&](Result<Reply> reply) { replies.push_back(std::move(reply)); }));
    return replies;
  }

  /// Copies the bytes into this node's object store.
  virtual Result<Object> put(std::string_view bytes) = 0;

  template <class T>
    requires std::is_trivially_copyable_v<T>
  Result<Object> put(const std::vector<T>& values) {
    return put({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  }

  /// The object with this id. One that a message has brought is kept until then, or else until the
  /// handler returns.
  virtual Result<Object> object(const std::string& id) = 0;

  Result<View> get(const std::string& id) { return TROUPE_TRY(object(id)).get(); }

  /// Where the experiment's relative paths start, and where the run's results go.
  [[nodiscard]] virtual Path folder() const = 0;
  [[nodiscard]] virtual Path output_folder() const = 0;
  /// Adds a line to the run's log, under the actor's name.
  virtual void log(std::string_view text) = 0;
  /// Adds a row to the run's metrics.
  virtual void report(const std::string& name, double value, std::optional<double> step = {}) = 0;

private:
  template <class Signatures, class Items, class Take>
  Result<> run_map(detail::MapJob job, Items& items, Take& take) {
    using Signature = detail::Find<std::ranges::range_value_t<Items>, Signatures>;
    static_assert(Signature::repeatable,
                  "a mapped item may run twice, so mark its request Repeatable");
    auto next = [item = std::ranges::begin(items), end = std::ranges::end(items)]() mutable {
      std::optional<std::string> bytes;
      if (item != end) {
        bytes = (*item).SerializeAsString();
        ++item;
      }
      return bytes;
    };
    job.type = &detail::type_of<Signature>();
    job.next = std::ref(next);
    job.take = [&](const Result<std::string>& reply) {
      take(reply.and_then(detail::parse<typename Signature::Reply>));
    };
    return run(job);
  }

  virtual std::shared_ptr<detail::Connection> start(const detail::SpawnOrder& order,
                                                    const SpawnOptions& options) = 0;
  virtual Result<std::shared_ptr<detail::Connection>> reach(const std::string& address) = 0;
  virtual Result<std::shared_ptr<detail::Connection>> look_up(const std::string& name) = 0;
  virtual Result<> run(const detail::MapJob& job) = 0;
};

}  // namespace troupe
