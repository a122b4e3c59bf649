#include "actors/objects/object_cache.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <cstdlib>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/process/memory_guard.hpp"

namespace troupe {
namespace {

/// Each takes a descriptor of the node's process, which needs others to start processes.
std::size_t most_large_objects() { return std::min<std::size_t>(20'000, descriptor_limit() / 3); }

Result<std::uint64_t> size_in(const char* variable, double otherwise) {
  const std::optional<std::string> text = environment_variable(variable);
  const double bytes = text ? parse_bytes(*text).value_or(-1) : otherwise;
  if (bytes >= 0 && bytes <= 1e18) {
    return static_cast<std::uint64_t>(bytes);
  }
  return bad_input("{} must be a size such as 4GiB, not {}", variable, quote(text.value_or("")));
}

}  // namespace

Result<ObjectCache::Limits> ObjectCache::Limits::of_this_machine() {
  return Limits{TRY(size_in("TROUPE_OBJECT_MEMORY", 0.3 * static_cast<double>(usable_memory()))),
                TRY(size_in("TROUPE_OBJECT_DISK", 100.0 * (1 << 30)))};
}

Failure ObjectCache::full(std::uint64_t size) const {
  return fail(
      "the node's object store has no room for {} more; it may hold {} in memory "
      "(TROUPE_OBJECT_MEMORY) and {} on disk (TROUPE_OBJECT_DISK)",
      format_bytes(size), format_bytes(limits_.memory), format_bytes(limits_.disk));
}

Result<> ObjectCache::check_room(std::uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (size >= smallest_shared_object && files_ >= most_large_objects()) {
    return fail(
        "the node's object store holds its limit of {} large objects, which is at most a third of "
        "`ulimit -Hn`",
        most_large_objects());
  }
  const bool fits = size <= std::max(limits_.memory, limits_.disk) &&
                    in_memory_ + on_disk_ + size <= limits_.memory + limits_.disk;
  return fits ? Result<>() : full(size);
}

Result<> ObjectCache::add(Key key, Content content) {
  const std::uint64_t size = content.size;
  const std::scoped_lock spilling(spilling_);
  TRY(check_room(size));
  {
    const std::scoped_lock lock(mutex_);
    const auto [entry, fresh] = entries_.try_emplace(key);
    if (fresh) {
      in_memory_ += size;
      files_ += content.file ? 1 : 0;
      // One that cannot stay in memory goes to disk first, and so moves no other there.
      entry->second = {std::make_shared<Content>(std::move(content)),
                       size > limits_.memory ? 0 : ++uses_};
    }
  }
  while (const auto next = next_to_spill()) {
    if (Result<> spilled = next->second ? spill(next->first, *next->second) : full(size);
        !spilled) {
      drop(key);
      return spilled;
    }
  }
  return {};
}

auto ObjectCache::next_to_spill() -> std::optional<std::pair<Key, std::shared_ptr<const Content>>> {
  const std::scoped_lock lock(mutex_);
  if (in_memory_ <= limits_.memory) {
    return std::nullopt;
  }
  std::pair<Key, std::shared_ptr<const Content>> oldest;
  std::uint64_t oldest_use = UINT64_MAX;
  for (const auto& [key, entry] : entries_) {
    if (!entry.spilled && entry.content->file && entry.last_use < oldest_use &&
        on_disk_ + entry.content->size <= limits_.disk) {
      oldest = {key, entry.content};
      oldest_use = entry.last_use;
    }
  }
  return oldest;
}

Result<> ObjectCache::spill(Key key, const Content& content) {
  Fd file(::open(folder_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  for (off_t done = 0; static_cast<std::uint64_t>(done) < content.size;) {
    if (!file || ::sendfile(file.get(), content.file.get(), &done, content.size - done) <= 0) {
      return system_failure("the node's object store is full, and cannot spill to " +
                            folder_.string());
    }
  }
  const std::scoped_lock lock(mutex_);
  if (const auto entry = entries_.find(key); entry != entries_.end()) {
    entry->second.content = std::make_shared<Content>(Content{content.size, "", std::move(file)});
    entry->second.spilled = true;
    in_memory_ -= content.size;
    on_disk_ += content.size;
  }
  return {};
}

std::shared_ptr<const ObjectCache::Content> ObjectCache::find(Key key) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    return nullptr;
  }
  entry->second.last_use = ++uses_;
  return entry->second.content;
}

std::map<std::uint64_t, std::uint64_t> ObjectCache::sizes(std::uint64_t run) {
  std::map<std::uint64_t, std::uint64_t> sizes;
  const std::scoped_lock lock(mutex_);
  for (auto entry = entries_.lower_bound({run, 0});
       entry != entries_.end() && entry->first.first == run; ++entry) {
    sizes[entry->first.second] = entry->second.content->size;
  }
  return sizes;
}

void ObjectCache::drop(Key key) {
  // Freeing a gigabyte takes a while, so the last owner should be this, outside the lock.
  const std::shared_ptr<const Content> last = find(key);
  const std::scoped_lock lock(mutex_);
  if (const auto entry = entries_.find(key); entry != entries_.end()) {
    erase(entry);
  }
}

void ObjectCache::drop_run(std::uint64_t run) {
  const std::scoped_lock lock(mutex_);
  for (auto entry = entries_.lower_bound({run, 0});
       entry != entries_.end() && entry->first.first == run;) {
    entry = erase(entry);
  }
}

ObjectCache::Entries::iterator ObjectCache::erase(Entries::iterator entry) {
  (entry->second.spilled ? on_disk_ : in_memory_) -= entry->second.content->size;
  files_ -= entry->second.content->file ? 1 : 0;
  return entries_.erase(entry);
}

}  // namespace troupe
