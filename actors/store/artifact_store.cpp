#include "actors/store/artifact_store.hpp"

#include "actors/runtime/actor.hpp"
#include "actors/store/artifact_files.hpp"

namespace troupe {
namespace {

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
      offload(
          *disk_, [folder = folder_, asked = std::move(request)] { return serve(folder, asked); },
          answer_later<Reply>());
      return {};
    };
  }

  Behavior make_behavior() override {
    return {on_disk<pb::Done, pb::WriteFiles>(), on_disk<pb::FileList, pb::ListFiles>(),
            on_disk<pb::Chunk, pb::ReadFile>(),  on_disk<pb::Digests, pb::PutChunks>(),
            on_disk<pb::Chunks, pb::Digests>(),  on_disk<pb::Done, pb::KeepChunks>()};
  }

  void release() override { disk_.reset(); }

  Path folder_;
  std::unique_ptr<Executor> disk_;
};

}  // namespace

ArtifactStore spawn_artifact_store(Services& services, Path folder) {
  return services.system.spawn<ArtifactStoreActor>(services, std::move(folder));
}

}  // namespace troupe
