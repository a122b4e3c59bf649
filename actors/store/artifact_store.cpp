#include "actors/store/artifact_store.hpp"

#include "actors/runtime/actor.hpp"
#include "actors/store/artifact_files.hpp"

namespace troupe {
namespace {

constexpr Duration between_looks_for_partial_files = 1h;

class ArtifactStoreActor final : public Actor<ArtifactStore> {
public:
  ArtifactStoreActor(caf::actor_config& config, Services& node, Path folder)
      : Actor(config, node), folder_(std::move(folder)) {}

  const char* name() const override { return "artifact store"; }

private:
  template <class Reply, class Request>
  auto on_disk() {
    return [this](Request& request) -> Later<Reply> {
      disk_ = disk_ ? std::move(disk_) : make_executor("artifacts");
      if constexpr (std::is_same_v<Request, pb::KeepChunks>) {
        free_partial_files_if_due(request);
      }
      offload(
          *disk_, [folder = folder_, asked = std::move(request)] { return serve(folder, asked); },
          answer_later<Reply>());
      return {};
    };
  }

  void free_partial_files_if_due(const pb::KeepChunks& request) {
    if (now() >= next_look_) {
      next_look_ = now() + between_looks_for_partial_files;
      offload(
          *disk_,
          [folder = folder_, request] { return free_partial_files(folder, request), Result<>(); },
          [](const Result<>&) {});
    }
  }

  Behavior make_behavior() override {
    return {on_disk<pb::Done, pb::WriteFiles>(), on_disk<pb::FileList, pb::ListFiles>(),
            on_disk<pb::Chunk, pb::ReadFile>(),  on_disk<pb::Digests, pb::PutChunks>(),
            on_disk<pb::Chunks, pb::Digests>(),  on_disk<pb::Done, pb::KeepChunks>()};
  }

  void release() override { disk_.reset(); }

  Path folder_;
  Instant next_look_;
  std::unique_ptr<Executor> disk_;
};

}  // namespace

ArtifactStore spawn_artifact_store(Services& services, Path folder) {
  return services.system.spawn<ArtifactStoreActor>(services, std::move(folder));
}

}  // namespace troupe
