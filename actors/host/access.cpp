#include "actors/host/access.hpp"

#include "actors/base/hash.hpp"
#include "actors/process/crash_handler.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {
namespace {

thread_local const Running* running_here = nullptr;

}  // namespace

detail::RequestType::RequestType(const std::string& request, const std::string& reply,
                                 bool is_repeatable)
    : name(request + " with " + reply), kind(fingerprint(name)), repeatable(is_repeatable) {}

const Running* Running::here() { return running_here; }

Running::Running(std::shared_ptr<HostAccess> its_host, ActorId its_actor,
                 const std::string& its_label)
    : host(std::move(its_host)), actor(its_actor), label(its_label) {
  running_here = this;
  blame_crashes_on(actor);
}

Running::~Running() {
  running_here = nullptr;
  blame_crashes_on(0);
}

void HostAccess::hand_in(HostRequest request) const {
  if (!closed_) {
    send_and_run(
        caf::actor_cast<caf::strong_actor_ptr>(host_),
        caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, std::move(request)));
  }
}

Result<std::string> HostAccess::ask(HostId to, pb::Letter letter) {
  const auto slot = std::make_shared<Slot>(shared_from_this());
  letter.set_question(next_call());
  hand_in({HostRequest::Send{to, {std::move(letter)}, slot->promise()}});
  return slot->wait();
}

std::shared_ptr<Callee> HostAccess::callee(ActorId actor, const std::string& label) {
  const std::scoped_lock lock(mutex_);
  if (callees_.size() >= callees_limit_) {
    std::erase_if(callees_, [](const auto& entry) { return entry.second.expired(); });
    callees_limit_ = 2 * callees_.size() + 64;
  }
  std::shared_ptr<Callee> known = callees_[actor].lock();
  if (!known) {
    callees_[actor] = known = std::make_shared<Callee>(actor, label);
  }
  return known;
}

std::shared_ptr<Callee> HostAccess::find_callee(ActorId actor) {
  const std::scoped_lock lock(mutex_);
  const auto found = callees_.find(actor);
  return found == callees_.end() ? nullptr : found->second.lock();
}

void HostAccess::note_deadlock(const pb::Deadlock& deadlock) {
  const std::scoped_lock lock(mutex_);
  deadlocks_[deadlock.call()] = deadlock.text();
}

std::optional<std::string> HostAccess::take_deadlock(std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  auto found = deadlocks_.extract(call);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

Result<> HostAccess::finish() {
  unpin_all();
  const auto slot = std::make_shared<Slot>(shared_from_this());
  hand_in({HostRequest::Finish{slot->promise()}});
  return slot->wait().map([](const std::string&) {});
}

void HostAccess::set_roster(const pb::Roster& roster) {
  const std::scoped_lock lock(mutex_);
  roster_ = roster;
  roster_changed_.notify_all();
}

std::vector<std::uint64_t> HostAccess::roster() {
  const std::scoped_lock lock(mutex_);
  return {roster_.workers().begin(), roster_.workers().end()};
}

Result<std::size_t> HostAccess::wait_for_workers(std::size_t count, Duration limit) {
  // The directory tells a host of the workers only once it has heard from that host.
  hand_in({HostRequest::Flush()});
  std::unique_lock lock(mutex_);
  if (!roster_changed_.wait_until(lock, deadline_in(limit), [&] {
        return closed_ || std::cmp_greater_equal(roster_.workers_size(), count);
      })) {
    return fail(Fault::unreachable, "the pool did not reach {} within {}",
                count_of(count, "worker"), format_seconds(to_seconds(limit)));
  }
  return closed_ ? fail(Fault::unreachable, "the run is ending")
                 : Result<std::size_t>(roster_.workers_size());
}

Result<> HostAccess::wait_for_guests_to_leave(Duration limit) {
  hand_in({HostRequest::Flush()});
  std::unique_lock lock(mutex_);
  if (!roster_changed_.wait_for(lock, limit, [this] { return closed_ || roster_.visited(); })) {
    return fail("the program that has started this run did not connect to it");
  }
  roster_changed_.wait(lock, [this] { return closed_ || roster_.guests() == 0; });
  return {};
}

void HostAccess::listen_to_python(PythonListener listener) {
  const std::scoped_lock lock(mutex_);
  python_listener_ = std::move(listener);
  for (auto& [from, parcel] : std::exchange(python_letters_, {})) {
    python_listener_(from, std::move(parcel));
  }
}

void HostAccess::tell_python(HostId from, std::optional<Parcel> parcel) {
  const std::scoped_lock lock(mutex_);
  if (python_listener_) {
    python_listener_(from, std::move(parcel));
  } else if (parcel) {
    python_letters_.emplace_back(from, std::move(*parcel));
  }
}

void HostAccess::show_python_actors(pb::ActorList actors) {
  const std::scoped_lock lock(mutex_);
  python_actors_ = std::move(actors);
}

pb::ActorList HostAccess::python_actors() {
  const std::scoped_lock lock(mutex_);
  return python_actors_;
}

void HostAccess::show_python_activity(pb::Activity activity) {
  const std::scoped_lock lock(mutex_);
  python_activity_ = std::move(activity);
}

pb::Activity HostAccess::python_activity() {
  const std::scoped_lock lock(mutex_);
  return python_activity_;
}

void HostAccess::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  roster_changed_.notify_all();
}

}  // namespace troupe
