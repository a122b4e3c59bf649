#include "actors/client/remote_actors.hpp"

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/client/dispatcher.hpp"
#include "actors/runtime/call_limits.hpp"

namespace troupe {

void RemoteActors::add_worker(std::uint64_t worker, Instant now) {
  workers_.emplace(worker, 0);
  advance_all(now);
}

void RemoteActors::remove_worker(const pb::WorkerDown& down, Instant now) {
  workers_.erase(down.worker());
  for (auto& [id, instance] : instances_) {
    if (instance.worker == down.worker()) {
      restart(instance, down, now);
    }
  }
  advance_all(now);
}

void RemoteActors::restart(Instance& instance, const pb::WorkerDown& down, Instant now) {
  const std::string reason = describe_loss(down);
  const std::string who = "the actor " + quote(instance.type.type());
  instance.worker = 0;
  instance.created = instance.busy = false;
  if (instance.status->restarts >= instance.max_restarts) {
    instance.dead = fail("{} is gone, with no restarts left: {}", who, reason).value();
    return;
  }
  ++instance.status->restarts;
  instance.forgot = std::exchange(instance.changed, false) || instance.forgot;
  auto call = instance.calls.begin();
  for (; instance.sent > 0; --instance.sent) {
    if (call->repeatable && (!down.crashed() || ++call->losses < Dispatcher::max_losses)) {
      ++call;
      continue;
    }
    call->answer(fail(Fault::lost, "{} restarted before it answered{}: {}", who,
                      call->repeatable ? ", for the third time" : "", reason));
    // Nobody hears this after the request's deadline.
    instance.forgot = instance.forgot && now >= call->deadline;
    call = instance.calls.erase(call);
  }
}

void RemoteActors::spawn(std::uint64_t id, pb::Spawn type, const SpawnOptions& options,
                         std::shared_ptr<Status> status, Answer<void> spawned, Instant now) {
  if (options.worker && *options.worker >= workers_.size()) {
    spawned(fail("there is no worker {}; with {} ready, call wait_for_workers first",
                 *options.worker, workers_.size()));
    return;
  }
  status->state = options.state;
  Instance& instance = instances_[id] = {std::move(type), options.max_restarts, std::move(status),
                                         std::move(spawned)};
  if (options.worker) {
    place(instance,
          std::next(workers_.begin(), static_cast<std::ptrdiff_t>(*options.worker))->first);
  }
  advance(id, now);
}

void RemoteActors::place(Instance& instance, std::uint64_t worker) {
  instance.worker = worker;
  ++workers_.at(worker);
}

void RemoteActors::call(std::uint64_t id, Call call, Instant now) {
  instances_.at(id).calls.push_back(std::move(call));
  advance(id, now);
}

void RemoteActors::end(std::uint64_t id, Instant now) {
  if (const auto found = instances_.find(id); found != instances_.end()) {
    found->second.ending = true;
    advance(id, now);
  }
}

void RemoteActors::record(pb::CallResults& results, Instant now) {
  const auto found = instances_.find(results.instance());
  if (found == instances_.end() || found->second.worker != results.worker()) {
    return;
  }
  Instance& instance = found->second;
  instance.busy = false;
  instance.created = true;
  instance.sent = 0;
  if (!results.fatal().empty()) {
    instance.dead =
        fail("the actor {} failed: {}", quote(instance.type.type()), results.fatal()).value();
  } else if (results.has_state()) {
    const std::scoped_lock lock(instance.status->mutex);
    instance.status->state = std::move(*results.mutable_state());
  } else {
    instance.changed = instance.changed || results.changed();
  }
  if (instance.spawned && !instance.dead) {
    std::exchange(instance.spawned, nullptr)({});
  }
  auto failure = results.failures().begin();
  for (int i = 0; i < results.replies_size(); ++i) {
    if (failure != results.failures().end() && static_cast<int>(failure->offset()) == i) {
      instance.calls.front().answer(fail("{}", (failure++)->cause()));
    } else {
      instance.calls.front().answer(std::move(*results.mutable_replies(i)));
    }
    instance.calls.pop_front();
  }
  advance(results.instance(), now);
}

void RemoteActors::advance_all(Instant now) {
  for (auto entry = instances_.begin(); entry != instances_.end();) {
    advance((entry++)->first, now);
  }
}

void RemoteActors::advance(std::uint64_t id, Instant now) {
  Instance& instance = instances_.at(id);
  if (const std::optional<Error>& dead = instance.dead) {
    if (instance.spawned) {
      std::exchange(instance.spawned, nullptr)(Failure(*dead));
    }
    for (const Call& call : std::exchange(instance.calls, {})) {
      call.answer(Failure(*dead));
    }
  } else if (!instance.busy && !workers_.empty() && !(instance.ending && instance.calls.empty())) {
    send_batch(id, instance, now);
  }
  if (instance.ending && !instance.busy && instance.calls.empty()) {
    if (instance.worker != 0) {
      pb::Calls last;
      last.set_worker(instance.worker);
      last.set_instance(id);
      last.set_end(true);
      send_(std::move(last));
      --workers_.at(instance.worker);
    }
    instances_.erase(id);
  }
}

void RemoteActors::send_batch(std::uint64_t id, Instance& instance, Instant now) {
  if (instance.worker == 0) {
    place(instance, std::ranges::min_element(workers_, {}, [](const auto& entry) {
                      return entry.second;
                    })->first);
  }
  pb::Calls batch;
  std::size_t size = 0;
  for (auto call = instance.calls.begin();
       call != instance.calls.end() && size < calls_batch_size;) {
    if (now >= call->deadline || (!call->repeatable && std::exchange(instance.forgot, false))) {
      call->answer(now >= call->deadline
                       ? fail(Fault::unreachable, "the deadline passed before the request was sent")
                       : fail(Fault::lost,
                              "the actor {} restarted, and has no save hook to keep its state",
                              quote(instance.type.type())));
      call = instance.calls.erase(call);
      continue;
    }
    batch.add_kinds(call->kind);
    batch.add_requests(call->request);
    // One that may have caused a crash goes alone.
    size += call->losses > 0 ? calls_batch_size : call->request.size() + 16;
    ++call;
  }
  if (instance.created && batch.requests().empty()) {
    return;
  }
  if (!instance.created) {
    *batch.mutable_create() = instance.type;
    if (const std::optional<std::string>& state = instance.status->state) {
      batch.set_state(*state);
    }
  }
  batch.set_worker(instance.worker);
  batch.set_instance(id);
  batch.set_prompt(true);
  instance.busy = true;
  instance.sent = static_cast<std::size_t>(batch.requests_size());
  send_(std::move(batch));
}

}  // namespace troupe
