// How the directory starts, restarts and ends actors.

#include <algorithm>

#include "actors/directory/directory.hpp"

namespace troupe {
namespace {

/// Callers who come later than this many ends are told only that the actor has ended.
constexpr std::size_t ends_remembered = 10'000;
/// A constructor may be what brings each node down.
constexpr unsigned most_lost_starts = 10;

}  // namespace

void Directory::spawn(HostId from, Parcel& parcel) {
  const ActorId actor = parcel.letter.spawn().id();
  const auto [found, fresh] = actors_.try_emplace(actor);
  if (!fresh) {
    return;
  }
  Entry& entry = found->second;
  entry.spec.Swap(parcel.letter.mutable_spawn());
  entry.held_by_params = std::move(parcel.holds);
  entry.news.set_actor(actor);
  entry.news.set_hidden(entry.spec.hidden());
  entry.subscribers = {from};
  entry.owner = entry.spawner = from;
  totals_.set_alive(totals_.alive() + (entry.spec.hidden() ? 0 : 1));

  const pb::ActorSpec& spec = entry.spec;
  Entry* parent = find(life_of(spec.parent(), spec.parent_incarnation()), from);
  if (ending_ || (spec.parent() != 0 && (parent == nullptr || parent->news.has_end()))) {
    end(actor, fail("its parent has ended").value(), false);
  } else if (!spec.name().empty() && !names_.try_emplace(spec.name(), actor).second) {
    end(actor, {Fault::rejected, "its name is taken"}, true);
  } else {
    if (parent != nullptr) {
      parent->children.insert(actor);
    }
    place(actor);
  }
  while (auto early = early_.extract(actor)) {
    take_about(actor, early.mapped().from, early.mapped().parcel);
  }
}

void Directory::place(ActorId actor) {
  Entry* entry = find(actor);
  if (entry == nullptr || entry->news.has_end()) {
    return;
  }
  if (const Result<> placed = workers_.place(entry->spec, entry->position, now_); !placed) {
    end(actor, placed.error(), true);
  } else if (const WorkerTable::Worker* worker = workers_.find(entry->position.worker)) {
    entry->resides_at = worker->host;
    ++residents_;
    greet(worker->host);
    Parcel order{{}, entry->held_by_params};
    order.holds.insert(order.holds.end(), entry->held_by_state.begin(), entry->held_by_state.end());
    *order.letter.mutable_create()->mutable_spec() = entry->spec;
    order.letter.mutable_create()->set_incarnation(entry->news.incarnation());
    outputs_.post(worker->host, std::move(order));
  } else {
    unplaced_.push_back(actor);
  }
}

void Directory::place_all() {
  for (const ActorId actor : std::exchange(unplaced_, {})) {
    place(actor);
  }
}

// ---- Losing a worker

void Directory::remove_worker(const pb::WorkerDown& down) {
  const WorkerTable::Worker* worker = workers_.find(down.worker());
  const HostId host = worker == nullptr ? main_host : worker->host;
  const Entry* culprit = find(down.culprit());
  const std::string whereabouts =
      culprit == nullptr ? "" : " in " + the_actor(label_of(culprit->spec));
  std::vector<ActorId> affected;
  for (const auto& [actor, entry] : actors_) {
    // A worker that is a thread of the main process takes no actor with it.
    if (down.worker() == 0 ? entry.position.wish == down.wish()
                           : host != main_host && entry.resides_at == host) {
      affected.push_back(actor);
    }
  }
  // Children first, or one that shared the worker with its parent would be restarted in vain.
  for (const ActorId actor : affected) {
    if (Entry* entry = find(actor)) {
      end_children(*entry, "has lost its process");
    }
  }
  for (const ActorId actor : affected) {
    if (Entry* entry = find(actor); entry != nullptr && down.worker() != 0) {
      lose(*entry, down, whereabouts);
    } else {
      end(actor, {Fault::rejected, down.reason(), down.detail()}, true);
    }
  }
  workers_.remove(down.worker());
  if (host != main_host) {
    remove_host(host);
  }
  announce_roster();
}

void Directory::lose(Entry& entry, const pb::WorkerDown& down, const std::string& whereabouts) {
  const pb::ActorSpec& spec = entry.spec;
  pb::ActorNews& news = entry.news;
  if (news.has_end()) {
    note_destroyed(entry);
    return;
  }
  const bool blamed = down.crashed() && (down.culprit() == 0 || down.culprit() == spec.id());
  const Error cause{Fault::lost, "its worker " + down.reason() + (blamed ? "" : whereabouts),
                    down.detail()};
  const auto because = [&](std::string_view what) {
    return Error{Fault::lost, fmt::format("{}{}", what, cause.message), cause.detail};
  };
  workers_.leave(spec, entry.position, now_);
  entry.resides_at.reset();
  --residents_;
  totals_.set_queued(totals_.queued() - std::exchange(entry.queued, 0));
  waits_.forget(spec.id());
  entry.lost_starts = news.has_host() ? 0 : entry.lost_starts + 1;
  news.clear_host();
  news.set_blamed(blamed);

  std::erase_if(entry.charges,
                [&](Instant then) { return to_seconds(now_ - then) > spec.restart_window(); });
  if (spec.mapped() || spec.hidden()) {
    end(spec.id(), cause, spec.hidden());
  } else if (entry.charges.size() >= spec.max_restarts() &&
             (blamed || (spec.max_restarts() == 0 && entry.news.started()))) {
    end(spec.id(), because("it has no restarts left, and "), true);
  } else if (entry.lost_starts >= most_lost_starts) {
    end(spec.id(), because("it keeps losing its process while it starts; the last time, "), true);
  } else if (entry.unsaved && !spec.start_afresh()) {
    end(spec.id(), because("it has no save hook to keep its state, and "), true);
  } else {
    if (blamed) {
      entry.charges.push_back(now_);
    }
    entry.unsaved = false;
    totals_.set_restarts(totals_.restarts() + 1);
    news.set_incarnation(news.incarnation() + 1);
    *news.mutable_loss() = as_trouble(cause);
    announce(entry);
    unplaced_.push_back(spec.id());
  }
}

// ---- Ending

void Directory::take_end(Entry& entry, const pb::EndActor& request) {
  const ActorId actor = request.actor();
  if (request.has_incarnation() && request.incarnation() != entry.news.incarnation()) {
    return;
  }
  const Error why =
      request.has_failure()
          ? as_error(request.failure())
          : fail("{}", request.killed() ? "it was killed" : "it has stopped itself").value();
  end(actor, why, request.has_failure());
  // Its handler may never return, so a process of its own is stopped without waiting for that.
  if (Entry* killed = find(actor); killed != nullptr && request.killed()) {
    workers_.release(killed->spec, killed->position);
  }
}

void Directory::end_all() {
  ending_ = true;
  std::vector<ActorId> all;
  all.reserve(actors_.size());
  for (const auto& [actor, entry] : actors_) {
    all.push_back(actor);
  }
  for (const ActorId actor : all) {
    end(actor, {Fault::unreachable, "the run is ending"}, false);
  }
  if (!has_residents()) {
    objects_.free_all();
  }
}

void Directory::end(ActorId actor, const Error& why, bool failed) {
  Entry* entry = find(actor);
  if (entry != nullptr && !entry->news.has_end()) {
    end_children(*entry, failed ? "has failed" : "has ended");
    end_one(*entry, why, failed);
  }
}

void Directory::end_children(Entry& entry, std::string_view what_happened) {
  const Error why =
      fail("{}, from which it descends, {}", the_actor(label_of(entry.spec)), what_happened)
          .value();
  // Not by recursion, as a family may be very deep. The youngest end first.
  std::vector<ActorId> family(entry.children.begin(), entry.children.end());
  for (std::size_t i = 0; i < family.size(); ++i) {
    const std::set<ActorId>& children = actors_.at(family[i]).children;
    family.insert(family.end(), children.begin(), children.end());
  }
  for (; !family.empty(); family.pop_back()) {
    end_one(actors_.at(family.back()), why, false);
  }
}

void Directory::end_one(Entry& entry, const Error& why, bool failed) {
  const ActorId actor = entry.spec.id();
  *entry.news.mutable_end() = as_trouble(why);
  entry.news.set_failed(failed);
  totals_.set_alive(totals_.alive() - (entry.spec.hidden() ? 0 : 1));
  if (failed && entry.news.started() && !entry.spec.hidden()) {
    totals_.set_failures(totals_.failures() + 1);
    outputs_.notify(fmt::format("{} has failed: {}", the_actor(label_of(entry.spec)), why.message));
  }
  announce(entry);
  if (const auto name = names_.find(entry.spec.name());
      name != names_.end() && name->second == actor) {
    names_.erase(name);
  }
  if (Entry* parent = find(entry.spec.parent())) {
    parent->children.erase(actor);
  }
  waits_.forget(actor);
  if (entry.resides_at) {
    Parcel order;
    *order.letter.mutable_destroy() = life_of(actor, entry.news.incarnation());
    outputs_.post(*entry.resides_at, std::move(order));
  } else {
    note_destroyed(entry);
  }
}

void Directory::note_destroyed(Entry& entry) {
  residents_ -= std::exchange(entry.resides_at, std::nullopt) ? 1 : 0;
  totals_.set_queued(totals_.queued() - std::exchange(entry.queued, 0));
  workers_.release(entry.spec, entry.position);
  entry.held_by_params.clear();
  forget_if_done(entry.spec.id());
  if (ending_ && !has_residents()) {
    objects_.free_all();
  }
}

void Directory::forget_if_done(ActorId actor) {
  // Its owner may yet ask for its saved state.
  if (Entry* entry = find(actor); entry != nullptr && entry->news.has_end() && !entry->resides_at &&
                                  !entry->owner && !storing_.contains(actor)) {
    forgotten_.push_back(describe(*entry));
    if (entry->spec.hidden()) {
      forgotten_.back().clear_type();
    }
    ends_[actor] = std::move(entry->news);
    actors_.erase(actor);
  }
  for (; forgotten_.size() > ends_remembered; forgotten_.pop_front()) {
    ends_.erase(forgotten_.front().id());
  }
}

void Directory::announce(Entry& entry) {
  for (const HostId host : entry.subscribers) {
    Parcel parcel;
    pb::ActorNews& news = *parcel.letter.mutable_news() = entry.news;
    if (news.failed() && host == entry.spawner && !entry.spec.mapped()) {
      news.set_parent(entry.spec.parent());
    }
    post_about(news.actor(), host, std::move(parcel));
  }
}

}  // namespace troupe
