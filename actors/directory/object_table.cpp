#include "actors/directory/object_table.hpp"

#include <algorithm>

namespace troupe {

namespace {

/// Longer than a link may be silent.
constexpr Duration references_linger = 10s;

}  // namespace

void ObjectTable::set_store(HostId host, const std::string& store) {
  stores_of_hosts_[host] = store;
  for (const ObjectId object : std::exchange(undropped_[store], {})) {
    drop(object, store);
  }
}

void ObjectTable::remove_host(HostId host, Instant now) {
  const auto gone = stores_of_hosts_.extract(host);
  if (gone.empty()) {
    return;
  }
  departed_[host] = now + references_linger;
  for (const auto& [other, store] : stores_of_hosts_) {
    // It may have died before it could name its store.
    unchecked_.insert(gone.mapped().empty() ? store : gone.mapped());
  }
  std::vector<ObjectId> all;
  for (auto& [object, entry] : objects_) {
    all.push_back(object);
    std::erase_if(entry.transfers, [&](const auto& one) { return one.second.asker == host; });
    std::erase_if(entry.askers, [&](const Asker& asker) { return asker.host == host; });
  }
  std::ranges::for_each(all, [this](ObjectId object) { review(object); });

  // A store keeps a run's objects only for a while after the run's last process there has ended.
  const auto attended = [this](const std::string& store) { return host_beside(store).has_value(); };
  const auto is_others = [host](const auto& count) { return count.first.second != host; };
  for (const auto& [object, entry] : objects_) {
    if (entry.copies.contains(gone.mapped()) && std::ranges::none_of(entry.copies, attended) &&
        std::ranges::any_of(entry.references, is_others)) {
      Parcel order;
      order.letter.set_rescue_object(object);
      post_(main_host, std::move(order));
    }
  }
}

void ObjectTable::release_all(std::uint64_t holder) {
  std::vector<ObjectId> released;
  const auto is_its = [holder](const auto& count) {
    return count.first.first == holder || count.first.second == holder;
  };
  for (auto& [object, entry] : objects_) {
    if (std::erase_if(entry.references, is_its) > 0) {
      released.push_back(object);
    }
  }
  std::ranges::for_each(released, [this](ObjectId object) { review(object); });
}

void ObjectTable::count(HostId from, const pb::Reference& reference) {
  const auto counts = [this](HostId host) {
    return stores_of_hosts_.contains(host) || departed_.contains(host);
  };
  if (reference.has_sent_to() && counts(reference.sent_to())) {
    change_count(reference.object(), {from, reference.sent_to()}, 1);
  } else if (!reference.has_sent_to()) {
    change_count(reference.object(), {from, from}, reference.has_own() ? reference.own() : 1);
  }
  if (reference.has_taken_from() && counts(reference.taken_from())) {
    change_count(reference.object(), {reference.taken_from(), from}, -1);
  }
}

void ObjectTable::note_stock(HostId from, const pb::StoreReply& stock, Instant now) {
  const std::string& store = stores_of_hosts_[from];
  const std::uint64_t holder = ++last_stock_taking_;
  departed_[holder] = now + references_linger;
  addresses_[store] = stock.address();
  for (const auto& [object, size] : stock.sizes()) {
    Entry& entry = objects_[object];
    if (!std::exchange(entry.made, true)) {
      bytes_ += entry.size = size;
      entry.copies.insert(store);
      change_count(object, {holder, holder}, 1);
    }
  }
}

void ObjectTable::change_count(ObjectId object, Holder holder, int change) {
  auto& references = objects_[object].references;
  references[holder] += change;
  if (references[holder] == 0) {
    references.erase(holder);
  }
  review(object);
}

void ObjectTable::note_copy(HostId from, const pb::ObjectCopy& copy) {
  const std::string& store = stores_of_hosts_[from];
  addresses_[store] = copy.store();
  if (!copy.made() && !objects_.contains(copy.object())) {
    drop(copy.object(), store);
    return;
  }
  Entry& entry = objects_[copy.object()];
  entry.copies.insert(store);
  entry.transfers.erase(store);
  if (copy.made()) {
    entry.made = true;
    bytes_ += copy.size() - std::exchange(entry.size, copy.size());
    std::ranges::remove_copy(copy.contains(), std::back_inserter(entry.contains), copy.object());
    ++entry.references[{from, from}];
    for (const ObjectId inner : std::vector(entry.contains)) {
      change_count(inner, {copy.object(), copy.object()}, 1);
    }
  }
  review(copy.object());
}

void ObjectTable::note_failure(HostId from, const pb::FailedCopy& failure) {
  if (const auto found = objects_.find(failure.object()); found != objects_.end()) {
    const std::string& store = stores_of_hosts_[from];
    const auto transfer = found->second.transfers.extract(store);
    if (failure.source_lost()) {
      const std::string source = transfer.empty() ? store : transfer.mapped().source;
      found->second.copies.erase(source);
      drop(failure.object(), source);
    }
    review(failure.object());
  }
}

void ObjectTable::find(HostId from, std::uint64_t question, ObjectId object, Instant now) {
  objects_[object].askers.push_back({from, question, now});
  asked_for_.insert(object);
  review(object);
}

void ObjectTable::tick(Instant now) {
  std::erase_if(departed_, [&](const auto& holder) {
    return now >= holder.second && (release_all(holder.first), true);
  });
  std::erase_if(unchecked_, [this](const std::string& store) {
    const std::optional<HostId> host = host_beside(store);
    if (Parcel order; host) {
      order.letter.set_take_stock(true);
      post_(*host, std::move(order));
    }
    return host.has_value();
  });

  for (const ObjectId object : std::exchange(asked_for_, {})) {
    const auto found = objects_.find(object);
    if (found == objects_.end() || found->second.made) {
      continue;
    }
    std::erase_if(found->second.askers, [&](const Asker& asker) {
      if (now - asker.since < wait_for_unknown) {
        asked_for_.insert(object);
        return false;
      }
      post_(asker.host,
            answer_to(asker.question, fail("its last reference is gone, or it is another run's")));
      return true;
    });
    review(object);
  }
}

void ObjectTable::free_all() {
  for (const auto& [object, entry] : std::exchange(objects_, {})) {
    for (const std::string& store : entry.copies) {
      drop(object, store);
    }
  }
  bytes_ = 0;
}

void ObjectTable::review(ObjectId object) {
  // Not by recursion, as objects may contain each other in a long chain.
  for (std::vector pending{object}; !pending.empty();) {
    const auto found = objects_.find(pending.back());
    pending.pop_back();
    if (found == objects_.end()) {
      continue;
    }
    auto& [id, entry] = *found;
    if (entry.made) {
      std::erase_if(entry.askers,
                    [&, &known = entry](const Asker& asker) { return answer(known, asker); });
    }
    const bool needed = std::ranges::any_of(
        entry.references,
        [made = entry.made](const auto& count) { return count.second > 0 || !made; });
    if (needed || !entry.askers.empty()) {
      continue;
    }
    for (const std::string& store : entry.copies) {
      drop(id, store);
    }
    for (const ObjectId inner : entry.contains) {
      objects_[inner].references.erase({id, id});
      pending.push_back(inner);
    }
    bytes_ -= entry.size;
    objects_.erase(found);
  }
}

bool ObjectTable::answer(Entry& entry, const Asker& asker) {
  const std::string& store = stores_of_hosts_[asker.host];
  pb::ObjectSource source;
  source.set_size(entry.size);
  if (!entry.copies.contains(store)) {
    if (entry.copies.empty() && entry.transfers.empty()) {
      post_(asker.host,
            answer_to(asker.question, fail(Fault::lost, "every node that had it has been lost")));
      return true;
    }
    const auto idle = std::ranges::find_if(entry.copies, [&](const std::string& copy) {
      return std::ranges::none_of(entry.transfers,
                                  [&](const auto& one) { return one.second.source == copy; });
    });
    if (idle == entry.copies.end() ||
        !entry.transfers.try_emplace(store, Transfer{asker.host, *idle}).second) {
      return false;
    }
    *source.mutable_store() = addresses_[*idle];
    if (const auto host = host_beside(*idle)) {
      source.set_host(*host);
    }
  }
  post_(asker.host, answer_to(asker.question, source.SerializeAsString()));
  return true;
}

void ObjectTable::drop(ObjectId object, const std::string& store) {
  if (const auto host = host_beside(store)) {
    Parcel order;
    order.letter.set_drop_object(object);
    post_(*host, std::move(order));
  } else {
    undropped_[store].push_back(object);
  }
}

std::optional<HostId> ObjectTable::host_beside(const std::string& store) const {
  const auto found =
      std::ranges::find(stores_of_hosts_, store, [](const auto& entry) { return entry.second; });
  return found == stores_of_hosts_.end() ? std::nullopt : std::optional(found->first);
}

}  // namespace troupe
