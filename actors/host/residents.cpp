#include "actors/host/residents.hpp"

#include <algorithm>

namespace troupe {
namespace {

constexpr std::size_t first_threads = 2;
constexpr std::size_t most_threads = 4096;
constexpr unsigned ticks_to_retire_threads = 100;

}  // namespace

Residents::Residents(std::shared_ptr<HostAccess> host, std::shared_ptr<const Registry> registry,
                     Post post, std::function<std::unique_ptr<Executor>()> make_thread)
    : host_(std::move(host)),
      registry_(std::move(registry)),
      post_(std::move(post)),
      make_thread_(std::move(make_thread)),

      allowed_threads_(first_threads) {}

Residents::~Residents() {
  for (auto& [key, entry] : entries_) {
    entry.resident->begin_to_destroy();
    if (!entry.thread && idle_threads_.empty()) {
      idle_threads_.push_back(make_thread_());
    }
    (entry.thread ? entry.thread : idle_threads_.back())->post([last = std::move(entry.resident)] {
      last->take_turn();
    });
  }
}

void Residents::create(pb::CreateActor order, Holds holds) {
  const ActorId actor = order.spec().id();
  if (const auto [found, fresh] = entries_.try_emplace(actor); fresh) {
    Entry& entry = found->second;
    entry.own_thread = order.spec().own_thread();
    entry.resident =
        std::make_shared<Resident>(host_, registry_, actor, std::move(order), std::move(holds));
    schedule(actor, entry);
  }
}

void Residents::deliver(HostId from, pb::Call call, Holds holds) {
  const pb::ActorLife life = life_of(call.actor(), call.incarnation());
  Entry* entry = find(life);
  if (entry == nullptr || (entry->resident->stopping() && entry->callers.empty())) {
    Parcel parcel;
    *parcel.letter.mutable_closed() = life;
    post_(from, std::move(parcel));
    return;
  }
  if (std::ranges::count(entry->callers, from) == 0) {
    entry->callers.push_back(from);
  }
  backlogged_.insert(life.actor());
  entry->resident->add(Resident::Incoming{from, std::move(call), std::move(holds)});
  schedule(life.actor(), *entry);
}

void Residents::withdraw(HostId from, const pb::Call& call) {
  if (const auto found = entries_.find(call.actor());
      found != entries_.end() && found->second.resident->withdraw(from, call.id())) {
    Parcel parcel;
    pb::Reply& reply = *parcel.letter.mutable_reply();
    reply.set_id(call.id());
    reply.set_actor(call.actor());
    reply.set_incarnation(found->second.resident->life().incarnation());
    post_(from, std::move(parcel));
  }
}

void Residents::add(ActorId actor, Resident::Work work) {
  const std::uint64_t key = actor == 0 ? host_->next_id() : actor;
  if (actor == 0) {
    entries_[key].resident =
        std::make_shared<Resident>(host_, registry_, key, pb::CreateActor(), Holds());
  }
  if (const auto found = entries_.find(key); found != entries_.end()) {
    found->second.resident->add(std::move(work));
    schedule(key, found->second);
  }
}

void Residents::note_committed(const pb::ActorLife& life) {
  if (Entry* entry = find(life); entry != nullptr && entry->commits > 0) {
    --entry->commits;
  }
}

void Residents::destroy(const pb::ActorLife& life) {
  Entry* entry = find(life);
  if (entry == nullptr) {
    return;
  }
  entry->resident->begin_to_destroy();
  Resident::Output output = entry->resident->take_output();
  for (const HostId caller : std::exchange(entry->callers, {})) {
    *output.letters.emplace_back(caller, Parcel()).second.letter.mutable_closed() = life;
  }
  send_output(*entry, std::move(output));
  schedule(life.actor(), *entry);
}

// ---- Turns

void Residents::schedule(std::uint64_t key, Entry& entry) {
  if (!std::exchange(entry.scheduled, true)) {
    entry.own_thread ? begin_turn(key, entry) : runnable_.push_back(key);
  }
}

void Residents::dispatch() {
  while (!runnable_.empty() && (!idle_threads_.empty() || lent_threads_ < allowed_threads_)) {
    const std::uint64_t key = runnable_.front();
    runnable_.pop_front();
    Entry& entry = entries_.at(key);
    if (!idle_threads_.empty()) {
      entry.thread = std::move(idle_threads_.back());
      idle_threads_.pop_back();
    }
    spare_threads_ = std::min(spare_threads_, idle_threads_.size());
    ++lent_threads_;
    begin_turn(key, entry);
  }
}

void Residents::begin_turn(std::uint64_t key, Entry& entry) {
  entry.thread = entry.thread ? std::move(entry.thread) : make_thread_();
  running_.insert(key);
  entry.thread->post([resident = entry.resident, key, uncollected = uncollected_] {
    resident->take_turn();
    ++*uncollected;
    resident->host()->hand_in({HostRequest::Collect{key, true}});
  });
}

void Residents::collect(const HostRequest::Collect& request) {
  *uncollected_ -= request.turn_over ? 1 : 0;
  const auto found = entries_.find(request.resident);
  if (found == entries_.end()) {
    return;
  }
  Entry& entry = found->second;
  send_output(entry, entry.resident->take_output());
  if (!request.turn_over) {
    return;
  }
  running_.erase(request.resident);
  entry.scheduled = false;
  if (!entry.own_thread) {
    turn_has_ended_ = true;
    --lent_threads_;
    idle_threads_.push_back(std::move(entry.thread));
  }
  if (entry.resident->has_work()) {
    schedule(request.resident, entry);
  } else if (entry.resident->life().actor() == 0 || entry.resident->destroyed()) {
    entries_.erase(found);
  }
}

bool Residents::look() {
  bool found = false;
  for (const std::uint64_t key : running_) {
    Entry& entry = entries_.at(key);
    found |= send_output(entry, entry.resident->take_output());
  }
  const bool stuck = !std::exchange(turn_has_ended_, false) && *uncollected_ == 0 && starved();
  if (stuck) {
    allowed_threads_ =
        std::min(most_threads, lent_threads_ + std::min(lent_threads_, runnable_.size()));
  }
  return found || stuck;
}

void Residents::tick() {
  if (++ticks_ % ticks_to_retire_threads == 0) {
    idle_threads_.erase(idle_threads_.begin(),
                        idle_threads_.begin() + static_cast<std::ptrdiff_t>(spare_threads_));
    spare_threads_ = idle_threads_.size();
    allowed_threads_ = first_threads;
  }
  Parcel news;
  std::erase_if(backlogged_, [&](std::uint64_t key) {
    const auto found = entries_.find(key);
    const std::uint32_t queued = found == entries_.end() ? 0 : found->second.resident->queued();
    if (found != entries_.end() && std::exchange(found->second.told_queued, queued) != queued) {
      (*news.letter.mutable_mailboxes()->mutable_queued())[key] = queued;
    }
    return queued == 0;
  });
  if (news.letter.has_mailboxes()) {
    post_(main_host, std::move(news));
  }
}

// ---- Output

bool Residents::send_output(Entry& entry, Resident::Output output) {
  const pb::ActorLife life = entry.resident->life();
  const bool changed = output.state || output.unsaved;
  const bool by_directory = (changed || entry.commits > 0) && !entry.resident->takes_snapshots();
  const bool any = changed || !output.letters.empty();
  Parcel commit{{}, output.held_by_state};
  for (auto& [to, parcel] : output.letters) {
    if (!by_directory) {
      post_(to, std::move(parcel));
      continue;
    }
    pb::Commit::Forward& forward = *commit.letter.mutable_commit()->add_forwards();
    forward.set_host(to);
    *forward.mutable_letter() = std::move(parcel.letter);
    for (Hold& hold : parcel.holds) {
      forward.mutable_letter()->add_objects(*hold);
      commit.holds.push_back(std::move(hold));
    }
  }
  if (changed || commit.letter.has_commit()) {
    pb::Commit& changes = *commit.letter.mutable_commit();
    *changes.mutable_life() = life;
    changes.set_unsaved(output.unsaved);
    output.state ? changes.set_state(std::move(*output.state)) : void();
    for (const Hold& hold : output.held_by_state) {
      changes.add_objects(*hold);
    }
    // One that only forwards holds nothing back itself, or a steady caller would never be direct
    // again.
    entry.commits += changed ? 1 : 0;
    post_(main_host, std::move(commit));
  }
  const auto tell = [&](bool wanted, const auto& fill) {
    if (Parcel parcel; wanted) {
      fill(parcel.letter);
      post_(main_host, std::move(parcel));
    }
  };
  tell(output.started, [&](pb::Letter& letter) { *letter.mutable_started() = life; });
  tell(output.end.has_value(),
       [&](pb::Letter& letter) { *letter.mutable_end() = output.end.value_or(pb::EndActor()); });
  tell(output.destroyed, [&](pb::Letter& letter) { *letter.mutable_destroyed() = life; });
  return any;
}

Residents::Entry* Residents::find(const pb::ActorLife& life) {
  const auto found = entries_.find(life.actor());
  return found != entries_.end() && found->second.resident->life().actor() == life.actor() &&
                 found->second.resident->life().incarnation() == life.incarnation()
             ? &found->second
             : nullptr;
}

}  // namespace troupe
