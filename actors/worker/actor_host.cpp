#include "actors/worker/actor_host.hpp"

#include "actors/runtime/actor.hpp"
#include "actors/runtime/call_limits.hpp"
#include "actors/runtime/spawner.hpp"
#include "troupe/actor.hpp"

namespace troupe {
namespace {

/// With `Calls.prompt`, replies wait no longer than this for the rest of their batch.
constexpr Duration longest_wait_for_batch = 10ms;

/// One user's actor. Everything here runs on its thread.
class UserActor {
public:
  explicit UserActor(const Registry& registry) : registry_(registry) {}

  pb::CallResults serve(const pb::Calls& calls) {
    pb::CallResults results;
    if (const Result<> served = without_throwing([&] { return serve(calls, results); }); !served) {
      results.Clear();
      results.set_fatal(served.error().text());
    }
    results.set_id(calls.id());
    results.set_worker(calls.worker());
    results.set_instance(calls.instance());
    return results;
  }

private:
  Result<> serve(const pb::Calls& calls, pb::CallResults& results) {
    const bool creating = !actor_;
    if (creating) {
      actor_ = TRY(registry_.make<detail::AnyActor>(calls.create()));
      if (calls.has_state()) {
        TRY(actor_->restore(calls.state()));
      }
    }
    const Instant start = Clock::now();
    bool changed = false;
    std::size_t size = 0;
    for (int i = 0; i < calls.requests_size() && size < calls_batch_size; ++i) {
      size += add_reply(without_throwing([&] {
                          return actor_->handle(calls.kinds(i), calls.requests(i), changed);
                        }),
                        results);
      if (calls.prompt() && Clock::now() - start > longest_wait_for_batch) {
        break;
      }
    }
    results.set_seconds(to_seconds(Clock::now() - start));
    results.set_changed(changed);
    // The state travels with the replies, so whatever was answered survives a restart.
    if (auto state = calls.prompt() && (creating || changed) ? actor_->save() : std::nullopt) {
      TRY(check_message_size("its saved state", state->size()));
      results.set_state(std::move(*state));
    }
    return {};
  }

  /// Returns the bytes that it took.
  static std::size_t add_reply(Result<std::string> reply, pb::CallResults& results) {
    if (const Result<> fits = check_message_size("the reply", reply ? reply->size() : 0); !fits) {
      reply = Failure(fits.error());
    }
    if (reply) {
      results.add_replies(std::move(*reply));
      return results.replies().rbegin()->size();
    }
    pb::Failure& failure = *results.add_failures();
    failure.set_offset(static_cast<std::uint32_t>(results.replies_size()));
    failure.set_cause(reply.error().text().substr(0, 8192));
    results.add_replies("");
    return failure.cause().size();
  }

  const Registry& registry_;
  std::unique_ptr<detail::AnyActor> actor_;
};

class HostActor final : public Actor<ActorHost> {
public:
  using Actor::Actor;

  const char* name() const override { return "actor host"; }

private:
  struct Hosted {
    std::unique_ptr<Executor> thread;
    std::shared_ptr<UserActor> actor;
  };

  Behavior make_behavior() override {
    return {
        [](const pb::Prepare&) { return pb::Prepared(); },
        [this](pb::Calls& calls, const CallOwner& owner) {
          if (calls.end()) {
            evict(calls.instance());
          } else {
            serve(std::move(calls), owner);
          }
        },
    };
  }

  void serve(pb::Calls calls, const CallOwner& owner) {
    Hosted& hosted = hosted_[calls.instance()];
    if (!hosted.actor) {
      hosted = {make_executor(calls.create().type()),
                std::make_shared<UserActor>(services().registry)};
    }
    offload(
        *hosted.thread,
        [actor = hosted.actor, calls = std::move(calls)] {
          return Result<pb::CallResults>(actor->serve(calls));
        },
        [this, owner](Result<pb::CallResults> results) {
          send(owner, std::move(results.value()));
        });
  }

  void evict(std::uint64_t instance) {
    if (auto entry = hosted_.extract(instance); !entry.empty()) {
      // The user's destructor runs on the actor's own thread.
      entry.mapped().thread->post([last_use = std::move(entry.mapped().actor)] {});
    }
  }

  void release() override {
    while (!hosted_.empty()) {
      evict(hosted_.begin()->first);
    }
  }

  std::map<std::uint64_t, Hosted> hosted_;
};

}  // namespace

ActorHost spawn_actor_host(Services& services) {
  return services.system.spawn<HostActor>(services);
}

void register_actor_host(Registry& registry) {
  add_actor_type<HostActor, NoParams>(registry, actor_host_type);
}

}  // namespace troupe
