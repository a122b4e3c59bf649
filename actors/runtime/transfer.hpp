#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "actors/interfaces.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {

/// Small enough that heartbeats and results get through between two chunks on a slow link.
inline constexpr std::size_t chunk_size = std::size_t{1} << 20;

inline pb::Chunk cut_chunk(std::string_view blob, std::uint64_t offset,
                           std::uint64_t revision = 0) {
  pb::Chunk chunk;
  chunk.set_total_size(blob.size());
  chunk.set_revision(revision);
  chunk.set_data(std::string(blob.substr(std::min<std::size_t>(offset, blob.size()), chunk_size)));
  return chunk;
}

/// Pulls a copy of the model one chunk at a time. Each request acknowledges the chunk before it, so
/// neither side queues more than one.
template <class Self>
class Download : public std::enable_shared_from_this<Download<Self>> {
public:
  Download(Self& self, BatchOwner source, Answer<std::string> then)
      : self_(self), source_(std::move(source)), then_(std::move(then)) {}

  void fetch() {
    pb::Fetch request;

    request.set_offset(bytes_.size());
    self_.template ask<pb::Chunk>(
        source_, {.deadline = 20s, .tries = 6},
        [download = this->shared_from_this()](Result<pb::Chunk> chunk) {
          download->take(std::move(chunk));
        },
        std::move(request));
  }

private:
  void take(Result<pb::Chunk> chunk) {
    if (!chunk) {
      then_(Failure(std::move(chunk.error())));
      return;
    }
    if (!bytes_.empty() && chunk->revision() != revision_) {
      bytes_.clear();
      fetch();
      return;
    }
    revision_ = chunk->revision();
    bytes_.reserve(chunk->total_size());
    bytes_ += chunk->data();
    if (bytes_.size() >= chunk->total_size()) {
      then_(std::move(bytes_));
    } else if (chunk->data().empty()) {
      then_(fail("the transfer of the parameters stopped short"));
    } else {
      fetch();
    }
  }

  Self& self_;
  BatchOwner source_;
  Answer<std::string> then_;
  std::string bytes_;
  std::uint64_t revision_ = 0;
};

template <class Handle>
void download(Actor<Handle>& self, BatchOwner source, Answer<std::string> then) {
  std::make_shared<Download<Actor<Handle>>>(self, std::move(source), std::move(then))->fetch();
}

}  // namespace troupe
