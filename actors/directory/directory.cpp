// The directory's side of what hosts tell it. lives.cpp has how actors start and end.

#include "actors/directory/directory.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <ranges>
#include "actors/base/machine.hpp"

namespace troupe {

Directory::Directory(Outputs outputs)
    : outputs_(std::move(outputs)), workers_(outputs_.wish), objects_(outputs_.post) {}

void Directory::take(HostId from, Parcel parcel) {
  greet(from);
  const pb::Letter& letter = parcel.letter;
  switch (letter.content_case()) {
    case pb::Letter::kHello:
      hosts_[from].pid = letter.hello().pid();
      return objects_.set_store(from, letter.hello().store());
    case pb::Letter::kReference:
      return objects_.count(from, letter.reference());
    case pb::Letter::kStock:
      return objects_.note_stock(from, letter.stock(), now_);
    case pb::Letter::kCopy:
      return objects_.note_copy(from, letter.copy());
    case pb::Letter::kFailedCopy:
      return objects_.note_failure(from, letter.failed_copy());
    case pb::Letter::kFindObject:
      return objects_.find(from, letter.question(), letter.find_object(), now_);
    case pb::Letter::kRelayed:
      return note_relay(from, letter.relayed());
    case pb::Letter::kMailboxes:
      for (const auto& [actor, queued] : letter.mailboxes().queued()) {
        if (Entry* entry = find(actor); entry != nullptr && entry->resides_at == from) {
          totals_.set_queued(totals_.queued() + queued - std::exchange(entry->queued, queued));
        }
      }
      return;
    default:
      return take_about_actor(from, parcel);
  }
}

void Directory::take_about_actor(HostId from, Parcel& parcel) {
  const pb::Letter& letter = parcel.letter;
  if (letter.has_spawn()) {
    spawn(from, parcel);
  } else if (letter.has_locate() || letter.has_get_state() || letter.has_end()) {
    take_about(letter.locate() | letter.get_state() | letter.end().actor(), from, parcel);
  } else if (letter.has_find_name()) {
    find_name(from, letter);
  } else if (letter.has_waiting()) {
    take_waiting(from, letter.waiting());
  } else if (Entry* started = find(letter.started(), from);
             started != nullptr && !started->news.has_end()) {
    started->news.set_started(true);
    started->spec.clear_requests();
    started->news.set_host(from);
    started->last_place = hosts_[from];
    announce(*started);
  } else if (Entry* changed = find(letter.commit().life(), from)) {
    commit(*changed, parcel);
  } else if (Entry* destroyed = find(letter.destroyed(), from)) {
    note_destroyed(*destroyed);
  } else if (Entry* disowned = find(letter.disown().actor())) {
    disowned->owner.reset();
    if (!letter.disown().shared() && disowned->spec.name().empty()) {
      end(letter.disown().actor(), fail("its spawner has let go of it").value(), false);
    }
    forget_if_done(letter.disown().actor());
  }
}

void Directory::take_about(ActorId actor, HostId from, Parcel& parcel) {
  const pb::Letter& letter = parcel.letter;
  Entry* entry = find(actor);
  Parcel reply;
  if (entry == nullptr && !ends_.contains(actor)) {
    early_.emplace(actor, Early{from, std::move(parcel), now_});
  } else if (letter.has_locate()) {
    *reply.letter.mutable_news() = entry == nullptr ? ends_.at(actor) : entry->news;
    post_about(actor, from, std::move(reply));
    if (entry != nullptr && std::ranges::count(entry->subscribers, from) == 0) {
      entry->subscribers.push_back(from);
    }
  } else if (letter.has_get_state()) {
    const bool known = entry != nullptr && entry->spec.has_state();
    reply = answer_to(letter.question(),
                      known ? Result<std::string>(entry->spec.state()) : fail("it has none"));
    reply.holds = known ? entry->held_by_state : Holds();
    outputs_.post(from, std::move(reply));
  } else if (entry != nullptr) {
    take_end(*entry, letter.end());
  }
}

void Directory::commit(Entry& entry, Parcel& parcel) {
  pb::Commit& commit = *parcel.letter.mutable_commit();
  const ActorId actor = entry.spec.id();
  entry.unsaved |= commit.unsaved();
  if (commit.has_state()) {
    entry.spec.set_state(std::move(*commit.mutable_state()));
    entry.held_by_state = holds_for(parcel.holds, commit.objects());
    if (entry.spec.durable() && storing_.try_emplace(actor).second) {
      outputs_.store(actor, entry.spec.state());
    } else if (entry.spec.durable() && !storing_.at(actor).after_the_next) {
      storing_.at(actor).after_the_next.emplace();
    }
  }
  for (pb::Commit::Forward& forward : *commit.mutable_forwards()) {
    Holds holds = holds_for(parcel.holds, forward.letter().objects());
    post_about(actor, forward.host(), {std::move(*forward.mutable_letter()), std::move(holds)});
  }
  if (commit.has_state() || commit.unsaved()) {
    Parcel receipt;
    *receipt.letter.mutable_committed() = commit.life();
    post_about(actor, entry.resides_at.value_or(main_host), std::move(receipt));
  }
}

void Directory::note_stored(ActorId actor) {
  auto stored = storing_.extract(actor);
  for (auto& [host, parcel] : stored.mapped().after_this_write) {
    outputs_.post(host, std::move(parcel));
  }
  if (auto& later = stored.mapped().after_the_next) {
    storing_[actor].after_this_write = std::move(*later);
    outputs_.store(actor, actors_.at(actor).spec.state());
  }
  forget_if_done(actor);
}

void Directory::post_about(ActorId actor, HostId to, Parcel parcel) {
  if (const auto storing = storing_.find(actor); storing != storing_.end()) {
    auto& [after_this_write, after_the_next] = storing->second;
    (after_the_next ? *after_the_next : after_this_write).emplace_back(to, std::move(parcel));
  } else {
    outputs_.post(to, std::move(parcel));
  }
}

void Directory::find_name(HostId from, const pb::Letter& letter) {
  const auto found = names_.find(letter.find_name());
  outputs_.post(
      from,
      answer_to(letter.question(),
                found == names_.end()
                    ? fail(Fault::rejected, "no actor has the name {}", quote(letter.find_name()))
                    : Result<std::string>(actor_address(found->second, found->first))));
}

void Directory::take_waiting(HostId from, const pb::Waiting& waiting) {
  std::vector<std::string> names;
  for (const ActorId actor : waits_.note(waiting)) {
    const Entry* entry = find(actor);
    names.push_back(quote(entry == nullptr ? "" : label_of(entry->spec)));
  }
  if (!names.empty()) {
    Parcel verdict;
    pb::Deadlock& deadlock = *verdict.letter.mutable_deadlock();
    deadlock.set_call(waiting.call());

    deadlock.set_text(fmt::format("actors wait for each other's replies in a circle: {} -> {}",
                                  fmt::join(names, " -> "), names.front()));
    outputs_.post(from, std::move(verdict));
  }
}

void Directory::note_relay(HostId one, HostId other) {
  constexpr int most_named = 20;
  if (!hosts_.contains(other) || totals_.relayed_size() >= most_named) {
    return;
  }
  const std::string& first = hosts_.at(one).node;
  const std::string& second = hosts_.at(other).node;
  const std::string pair =
      fmt::format("{} and {}", std::min(first, second), std::max(first, second));
  if (std::ranges::count(totals_.relayed(), pair) == 0) {
    totals_.add_relayed(pair);
    outputs_.notify(pair +
                    " cannot reach each other, so the coordinator's machine relays their messages");
  }
}

void Directory::tick() {
  objects_.tick(now_);
  place_all();
  for (auto entry = early_.begin(); entry != early_.end();) {
    if (now_ - entry->second.since < wait_for_unknown) {
      ++entry;
      continue;
    }
    auto late = early_.extract(entry++);
    pb::ActorNews& news = ends_[late.key()];
    news.set_actor(late.key());
    *news.mutable_end() = as_trouble({Fault::failed, "it ended long ago, or is another run's"});
    forgotten_.emplace_back().set_id(late.key());
    take_about(late.key(), late.mapped().from, late.mapped().parcel);
  }
}

// ---- Hosts

void Directory::add_worker(const pb::WorkerUp& up, HostId host) {
  workers_.add(up, host, now_);
  announce_roster();
  place_all();
}

void Directory::greet(HostId host) {
  if (const auto [entry, first] = hosts_.try_emplace(host); first) {
    const WorkerTable::Worker* worker = workers_.find(host);
    entry->second.node = worker != nullptr && !worker->node.empty() ? worker->node : host_name();
    entry->second.node = (host & guest_bit) != 0 ? "a client" : entry->second.node;
    objects_.add_host(host);
    roster_.set_guests(roster_.guests() + ((host & guest_bit) != 0 ? 1 : 0));
    roster_.set_visited(roster_.visited() || roster_.guests() > 0);
    tell_roster(host);
    (host & guest_bit) != 0 ? tell_roster(main_host) : void();
  }
}

void Directory::announce_roster() {
  for (const auto& [host, info] : hosts_) {
    tell_roster(host);
  }
}

void Directory::tell_roster(HostId host) {
  Parcel parcel;
  *parcel.letter.mutable_roster() = workers_.roster();
  parcel.letter.mutable_roster()->MergeFrom(roster_);
  outputs_.post(host, std::move(parcel));
}

void Directory::remove_guest(HostId host) {
  if (hosts_.contains(host)) {
    remove_host(host);
    roster_.set_guests(roster_.guests() - 1);
    tell_roster(main_host);
  }
}

void Directory::remove_host(HostId host) {
  if (hosts_.erase(host) == 0) {
    return;
  }
  std::vector<ActorId> spawned;
  for (auto& [actor, entry] : actors_) {
    std::erase(entry.subscribers, host);
    if (entry.spawner == host) {
      entry.owner.reset();
      spawned.push_back(actor);
    }
  }
  for (const ActorId actor : spawned) {
    end(actor, fail("its spawner has gone").value(), false);
    forget_if_done(actor);
  }
  objects_.remove_host(host, now_);
  Parcel parcel;
  parcel.letter.set_host_gone(host);
  for (const auto& [other, info] : hosts_) {
    outputs_.post(other, parcel);
  }
}

// ---- Showing them

pb::ActorList::Entry Directory::describe(const Entry& entry) const {
  constexpr std::size_t longest_reason = 500;
  pb::ActorList::Entry row;
  row.set_id(entry.spec.id());
  row.set_parent(entry.spec.parent());
  row.set_name(entry.spec.name());
  row.set_type(entry.spec.type());
  const auto host = hosts_.find(entry.resides_at.value_or(guest_bit));
  if (host != hosts_.end() || entry.news.has_end()) {
    const HostInfo& place = host != hosts_.end() ? host->second : entry.last_place;
    row.set_node(place.node);
    row.set_pid(place.pid);
  }
  if (entry.news.has_end()) {
    row.set_state(entry.news.failed() ? "failed" : "ended");
    row.set_end(entry.news.end().message().substr(0, longest_reason));
  } else if (entry.news.has_host()) {
    row.set_state("running");
  } else {
    row.set_state(entry.news.started() ? "restarting"
                                       : (entry.resides_at ? "starting" : "pending"));
  }
  row.set_restarts(entry.news.incarnation());
  row.set_queued(entry.queued);
  return row;
}

pb::ActorList Directory::list(ActorId after) const {
  constexpr int page_size = 5000;
  pb::ActorList list;
  for (auto found = actors_.upper_bound(after); found != actors_.end() && !list.more(); ++found) {
    if (!found->second.spec.hidden()) {
      *list.add_actors() = describe(found->second);
      list.set_more(list.actors_size() == page_size);
    }
  }
  return list;
}

void Directory::add_actors_to(pb::Activity& activity) const {
  constexpr int most_actors = 25'000;
  const auto add = [&](const auto& make_row) {
    if (activity.actors_size() < most_actors) {
      *activity.add_actors() = make_row();
    } else {
      activity.set_actors_left_out(activity.actors_left_out() + 1);
    }
  };
  for (const auto& known : actors_) {
    if (!known.second.spec.hidden()) {
      add([&] { return describe(known.second); });
    }
  }
  for (const pb::ActorList::Entry& row : std::views::reverse(forgotten_)) {
    if (!row.type().empty()) {
      add([&] { return row; });
    }
  }
}

pb::ActorTotals Directory::totals() const {
  pb::ActorTotals totals = totals_;
  totals.set_objects(objects_.size());
  totals.set_object_bytes(objects_.bytes());
  return totals;
}

Directory::Entry* Directory::find(ActorId actor) {
  const auto found = actors_.find(actor);
  return found == actors_.end() ? nullptr : &found->second;
}

Directory::Entry* Directory::find(const pb::ActorLife& life, HostId host) {
  Entry* entry = find(life.actor());
  return entry != nullptr && entry->resides_at == host &&
                 entry->news.incarnation() == life.incarnation()
             ? entry
             : nullptr;
}

}  // namespace troupe
