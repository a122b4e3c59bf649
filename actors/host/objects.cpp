// Objects, as users' threads make, find and refer to them.

#include <charconv>
#include <cstring>
#include <set>

#include "actors/base/hash.hpp"
#include "actors/host/access.hpp"

namespace troupe {
namespace {

/// An object's id is this and 16 hexadecimal digits. So a search of a message's bytes finds the
/// objects that it names, whatever its type.
constexpr std::string_view object_prefix = "troupe-object:";
constexpr std::size_t id_digits = 16;
constexpr std::size_t largest_inline_message = std::size_t{256} << 10;

/// An object that only text refers to, such as a field of a message that a user holds.
struct Pin {
  Hold hold;
  /// It has come in a message. Otherwise this thread has taken its id in order to send it.
  bool received;
};

thread_local std::map<ObjectId, Pin> pins;

std::string id_text(ObjectId object) { return fmt::format("{}{:016x}", object_prefix, object); }

std::set<ObjectId> objects_named_in(std::string_view bytes) {
  std::set<ObjectId> objects;
  while (const void* found = bytes.empty() ? nullptr
                                           : ::memmem(bytes.data(), bytes.size(),
                                                      object_prefix.data(), object_prefix.size())) {
    bytes.remove_prefix(static_cast<const char*>(found) - bytes.data() + object_prefix.size());
    const std::string_view digits = bytes.substr(0, id_digits);
    if (ObjectId object = 0; std::from_chars(digits.begin(), digits.end(), object, 16).ptr ==
                             digits.begin() + id_digits) {
      objects.insert(object);
    }
  }
  return objects;
}

Parcel reference_change(ObjectId object, int change) {
  Parcel parcel;
  parcel.letter.mutable_reference()->set_object(object);
  parcel.letter.mutable_reference()->set_own(change);
  return parcel;
}

class HeldObject final : public detail::ObjectHandle {
public:
  HeldObject(std::shared_ptr<HostAccess> host, Hold hold)
      : host_(std::move(host)), hold_(std::move(hold)) {}

  [[nodiscard]] std::string id() const override {
    pins.try_emplace(*hold_, Pin{hold_, false});
    return id_text(*hold_);
  }

  [[nodiscard]] Result<View> get() const override { return host_->get(*hold_); }

private:
  std::shared_ptr<HostAccess> host_;
  Hold hold_;
};

}  // namespace

Hold HostAccess::adopt(ObjectId object) {
  return {new ObjectId(object), [host = shared_from_this()](const ObjectId* id) {
            host->tell(reference_change(*id, -1));
            delete id;
          }};
}

Hold HostAccess::acquire(ObjectId object) {
  tell(reference_change(object, 1));
  return adopt(object);
}

Holds HostAccess::acquire_named_in(std::string_view bytes) {
  Holds holds;
  for (const ObjectId object : objects_named_in(bytes)) {
    holds.push_back(acquire(object));
    if (const auto pin = pins.find(object);
        pin != pins.end() && !pin->second.received && Running::here() == nullptr) {
      pins.erase(pin);
    }
  }
  return holds;
}

void HostAccess::unpin_all() { pins.clear(); }

Object HostAccess::handle_for(Hold hold) {
  return Object(std::make_shared<HeldObject>(shared_from_this(), std::move(hold)));
}

Hold HostAccess::acquire_named(const std::string& text) {
  const std::set<ObjectId> named = objects_named_in(text);
  return named.empty() || text != id_text(*named.begin()) ? nullptr : acquire(*named.begin());
}

Result<Object> HostAccess::open(const std::string& id) {
  Hold hold = acquire_named(id);
  if (!hold) {
    return fail("{} is not the id of an object", quote(id));
  }
  if (Running::here() == nullptr) {
    pins.erase(*hold);
  }
  return handle_for(std::move(hold));
}

Result<Hold> HostAccess::put(std::string_view bytes) {
  const Holds inner = acquire_named_in(bytes);
  const ObjectId object = next_id();
  Result<pb::PeerAddress> store = site_->objects().put(object, bytes);
  if (!store) {
    const Running* running = Running::here();
    return fail("{} cannot store an object: {}",
                running != nullptr ? the_actor(running->label) : "the driver",
                store.error().message);
  }
  return announce(object, bytes.size(), std::move(*store), inner);
}

Result<Hold> HostAccess::put_file(const Fd& file, std::uint64_t size) {
  const ObjectId object = next_id();
  return announce(object, size, TRY(site_->objects().put_file(object, file, size)), {});
}

Result<ObjectCache::Content> HostAccess::get_file(ObjectId object) {
  for (;;) {
    if (std::optional<ObjectCache::Content> here = TRY(site_->objects().content(object))) {
      here->file =
          here->file ? std::move(here->file) : TRY(memory_file("troupe-object", here->bytes));
      return std::move(*here);
    }
    TRY(bring(object));
  }
}

Hold HostAccess::announce(ObjectId object, std::uint64_t size, pb::PeerAddress store,
                          const Holds& inner) {
  Parcel parcel;
  pb::ObjectCopy& copy = *parcel.letter.mutable_copy();
  copy.set_object(object);
  copy.set_size(size);
  copy.set_made(true);
  *copy.mutable_store() = std::move(store);
  for (const Hold& hold : inner) {
    copy.add_contains(*hold);
  }
  tell(std::move(parcel));
  return adopt(object);
}

Result<View> HostAccess::get(ObjectId object) {
  for (;;) {
    const Result<std::optional<View>> here = site_->objects().get(object);
    if (std::optional<View> view = here.value_or(std::nullopt)) {
      return std::move(*view);
    }
    if (const Result<> brought = here ? bring(object) : Failure(here.error()); !brought) {
      return fail(brought.error().fault, "cannot get {}: {}", id_text(object),
                  brought.error().message);
    }
  }
}

Result<> HostAccess::copy_here(ObjectId object) {
  std::set<ObjectId> seen{object};
  for (std::vector pending{object}; !pending.empty();) {
    const View view = TRY(get(pending.back()));
    pending.pop_back();
    std::ranges::copy_if(objects_named_in(view.bytes()), std::back_inserter(pending),
                         [&](ObjectId inner) { return seen.insert(inner).second; });
  }
  return {};
}

/// Succeeds also if only one source has been ruled out, and another is worth asking for.
Result<> HostAccess::bring(ObjectId object) {
  pb::Letter question;
  question.set_find_object(object);
  const auto source =
      TRY(detail::parse<pb::ObjectSource>(TRY(ask(main_host, std::move(question)))));
  Result<std::optional<pb::PeerAddress>> fetched = std::nullopt;
  if (source.has_store()) {
    fetched = site_->objects().fetch(object, source);
  } else if (TRY(site_->objects().get(object))) {
    return {};
  }
  if (!fetched && fetched.error().fault == Fault::unreachable) {
    const Result<pb::PeerAddress> read =
        source.has_host() ? read_through_host(object, source) : fail(Fault::lost, "");
    fetched = read || read.error().fault != Fault::lost
                  ? read.map([](const pb::PeerAddress& store) { return std::optional(store); })
                  : std::nullopt;
  }
  Parcel news;
  if (const std::optional<pb::PeerAddress> store = fetched.value_or(std::nullopt)) {
    news.letter.mutable_copy()->set_object(object);
    *news.letter.mutable_copy()->mutable_store() = *store;
  } else {
    news.letter.mutable_failed_copy()->set_object(object);
    news.letter.mutable_failed_copy()->set_source_lost(fetched.has_value());
  }
  tell(std::move(news));
  return fetched ? Result<>() : Failure(fetched.error());
}

Result<pb::PeerAddress> HostAccess::read_through_host(ObjectId object,
                                                      const pb::ObjectSource& source) {
  std::string bytes;
  bytes.reserve(source.size());
  while (bytes.size() < source.size()) {
    pb::Letter question;
    question.mutable_read_object()->set_object(object);
    question.mutable_read_object()->set_offset(bytes.size());
    bytes += TRY(ask(source.host(), std::move(question)));
  }
  return site_->objects().put(object, bytes);
}

Result<Cargo> HostAccess::pack(std::string bytes) {
  Cargo cargo{{}, acquire_named_in(bytes)};
  if (bytes.size() <= largest_inline_message) {
    cargo.payload.set_bytes(std::move(bytes));
    return cargo;
  }
  const std::uint64_t hash = fingerprint(bytes);
  std::unique_lock lock(mutex_);
  Hold hold = last_packed_.first == hash ? last_packed_.second.lock() : nullptr;
  lock.unlock();
  hold = hold ? hold : TRY(put(bytes));
  lock.lock();
  last_packed_ = {hash, hold};
  lock.unlock();
  cargo.payload.set_object(*hold);
  cargo.holds.push_back(std::move(hold));
  return cargo;
}

Result<std::string> HostAccess::pack_state(std::string state, Holds& holds) {
  holds = acquire_named_in(state);
  if (state.size() <= largest_inline_message) {
    return state;
  }
  // No serialised message begins with a zero.
  return '\0' + id_text(*holds.emplace_back(TRY(put(state))));
}

Result<std::string> HostAccess::unpack_state(std::string packed) {
  const Hold hold = packed.starts_with('\0') ? acquire_named(packed.substr(1)) : nullptr;
  if (!hold) {
    return packed;
  }
  pins.erase(*hold);
  return std::string(TRY(get(*hold)).bytes());
}

Result<View> HostAccess::unpack(const Cargo& cargo) {
  for (const Hold& hold : cargo.holds) {
    if (*hold != cargo.payload.object()) {
      pins.insert_or_assign(*hold, Pin{hold, true});
    }
  }
  return cargo.payload.object() == 0 ? View(cargo.payload.bytes(), nullptr)
                                     : get(cargo.payload.object());
}

}  // namespace troupe
