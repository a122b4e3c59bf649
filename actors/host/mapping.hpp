#pragma once

#include "actors/host/user_pool.hpp"

namespace troupe {

/// Carries out one `ActorPool::map_each`, on the calling thread.
Result<> map_items(UserPool& pool, UserPool::MapActors& cache, const detail::MapJob& job);

}  // namespace troupe
