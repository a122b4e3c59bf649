#include "actors/node/node_upkeep.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

/// With less room than this, a disk counts as full.
constexpr std::uint64_t least_free_space = std::uint64_t{1} << 20;
/// For its keeper, its pipes, its logs, its checkpoints and its connections.
constexpr std::uint64_t descriptors_per_process = 16;
constexpr std::uint64_t own_descriptors = 48;
/// How long the copy of an input waits for a further trial.
constexpr Duration input_lifetime = 5min;

Result<> try_descriptors() {
  std::vector<std::pair<Fd, Fd>> pipes;
  while (2 * pipes.size() < descriptors_per_process) {
    Result<std::pair<Fd, Fd>> pipe = open_pipe();
    if (!pipe) {
      return fail("it is short of descriptors ({})", pipe.error().message);
    }
    pipes.push_back(std::move(*pipe));
  }
  return {};
}

}  // namespace

std::uint32_t max_processes() {
  const std::uint64_t limit = std::clamp<std::uint64_t>(
      descriptor_limit(), own_descriptors + 2 * descriptors_per_process, UINT32_MAX);
  return static_cast<std::uint32_t>((limit - own_descriptors) / descriptors_per_process);
}

// ---- Health

bool NodeUpkeep::is_full() const {
  return free_space(directory_->folder).value_or(least_free_space) < least_free_space;
}

Result<> NodeUpkeep::try_writing() const {
  if (is_full()) {
    return fail("its disk is full ({})", directory_->folder.string());
  }
  // One name for all tests keeps the reason the same from one to the next.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  const Path file = directory_->work() / "probe";
  const Result<> written = directory_->restore().and_then(
      [&] { return replace_file(file, {std::string(least_free_space / 16, '.')}); });
  ::unlink(file.c_str());
  return written ? written : fail("it {}", written.error().message);
}

pb::NodeHealth NodeUpkeep::check_health(bool thorough) {
  Result<> well = thorough ? try_descriptors() : Result<>();
  if (well && (thorough || is_full()) && !try_writing()) {
    trim_cache(0);
    inputs_.expire(0s);
    well = try_writing();
  }
  pb::NodeHealth health;
  health.set_trouble(well ? "" : well.error().message);
  if (const auto free = free_space(directory_->folder)) {
    if (std::unique_lock lock(mutex_); !cached_) {
      lock.unlock();
      trim_cache(directory_->cache_size);
    }
    const std::scoped_lock lock(mutex_);
    std::uint64_t disk = *free + cached_.value_or(0);
    for (const auto& [token, size] : copies_) {
      disk += size;
    }
    health.set_disk(std::max<std::uint64_t>(disk, 1));
  }
  return health;
}

// ---- Copies of `files`, and the cache behind them

void NodeUpkeep::trim_cache(std::uint64_t most) {
  const std::uint64_t left = ChunkStore(directory_->chunks()).trim(most);
  const std::scoped_lock lock(mutex_);
  cached_ = left;
}

void NodeUpkeep::make_room() {
  if (const auto free = free_space(directory_->folder);
      free && *free < being_copied_ + 2 * piece_size) {
    trim_cache(0);
  }
}

Result<> NodeUpkeep::copy_files(const pb::StartAssignment& plan, const Path& target,
                                const FetchChunks& fetch) {
  being_copied_ += plan.copy_size();
  make_room();
  std::unique_lock lock(mutex_);
  const std::uint64_t cached = cached_.value_or(0);
  lock.unlock();
  // The cache leaves at least half of the remaining room to others.
  const std::uint64_t room = free_space(directory_->folder).value_or(UINT64_MAX / 2) + cached;
  const std::uint64_t cache_size =
      std::min(directory_->cache_size, (room - std::min(room, plan.copy_size())) / 2);
  bool fetched = false;
  Result<> copied = without_throwing([&] {
    return unpack(plan.files(), target, ChunkStore(directory_->chunks()), cache_size,
                  [&](const pb::Digests& wanted) {
                    fetched = true;
                    make_room();
                    return fetch(wanted);
                  });
  });
  being_copied_ -= plan.copy_size();
  lock.lock();
  cached_ = fetched ? std::nullopt : cached_;
  copies_[plan.id().token()] = copied ? plan.copy_size() : 0;
  return copied;
}

void NodeUpkeep::forget_copy(const pb::StartAssignment& plan) {
  const std::scoped_lock lock(mutex_);
  copies_.erase(plan.id().token());
}

// ---- What assignments have left

void NodeUpkeep::clear_leftovers(const Path& store, const ArtifactCalls& coordinator) {
  inputs_.expire(input_lifetime);
  for (const std::string& name : matching_files(directory_->work(), "*/")) {
    const Path place = normal_folder(directory_->work() / name);
    if (!std::filesystem::is_directory(place) || !places_.try_lock(place)) {
      continue;
    }
    const auto record = read_record(place);
    const Result<> cleared = !record || record->run_folder().starts_with((store / "").string())
                                 ? without_throwing([&] { return recover(place, coordinator); })
                                 : Result<>();
    places_.unlock(place);
    if (const std::scoped_lock lock(mutex_); cleared) {
      stuck_.erase(place);
    } else if (stuck_.insert(place).second) {
      spdlog::warn("the output in {} stays there for now: {}", place.string(),
                   cleared.error().message);
    }
  }
  // A later attempt of a job reads these, unless it comes very late.
  if (path_exists(directory_->last_saves())) {
    expire_unused(directory_->last_saves());
  }
}

}  // namespace troupe
