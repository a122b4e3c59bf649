#include "actors/node/input_cache.hpp"

namespace troupe {

Result<std::shared_ptr<const Path>> InputCache::fetch(const ArtifactCalls& artifacts,
                                                      const std::string& run,
                                                      const std::string& folder) {
  // The folder's name says which version of which run it has.
  const Path place = work_ / ("input-" + Path(folder).filename().string());
  std::unique_lock lock(mutex_);
  if (!copies_.contains(place)) {
    places_.lock(place);
    copies_.emplace(place, std::make_shared<Copy>()).first->second->place = place;
  }
  const std::shared_ptr<Copy> copy = copies_.at(place);
  copy->last_held = Clock::now();
  lock.unlock();

  const std::scoped_lock filling(copy->filling);
  if (!copy->whole || !path_exists(place)) {
    remove_tree(place);
    const Result<> fetched =
        download_files(artifacts, run, folder, TRY(stored_versions(artifacts, run, folder)), place);
    copy->whole = fetched.has_value();
    // It may be what has filled the disk.
    fetched ? void() : remove_tree(place);
    TRY(fetched);
  }
  return std::shared_ptr<const Path>(copy, &copy->place);
}

void InputCache::expire(Duration idle) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(copies_, [&](const auto& entry) {
    Copy& copy = *entry.second;
    const bool held = entry.second.use_count() > 1;
    copy.last_held = held ? Clock::now() : copy.last_held;
    if (held || Clock::now() - copy.last_held < idle) {
      return false;
    }
    remove_tree(copy.place);
    places_.unlock(copy.place);
    return true;
  });
}

}  // namespace troupe
