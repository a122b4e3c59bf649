#pragma once

#include <memory>
#include <string>

#include <mutex>
#include "actors/client/client.hpp"
#include "actors/net/cluster_key.hpp"
#include "actors/runtime/runtime.hpp"
#include "actors/store/files/remote_folder.hpp"

namespace troupe {

/// Notes the name of a coordinator's local socket in its folder, for `CoordinatorClient::connect`.
Result<> note_local_socket(const Path& coordinator_folder, const std::string& name);

/// A coordinator, behind calls that block. It may be in this process or at the end of a link, and
/// from there on the two cases are alike. What it tells of its own accord goes to the inbox.
class CoordinatorClient {
public:
  /// Long enough for any reply that waits for a disk.
  static constexpr RetryPolicy until_saved{.deadline = 1h, .tries = 1};

  CoordinatorClient(Runtime& runtime, Inbox& inbox) : runtime_(runtime), inbox_(inbox) {}

  /// For a client that stays as long as a run. From now on it takes none of the last file
  /// descriptors of a coordinator, and `connect` fails instead.
  void yield_to_nodes() { yields_to_nodes_ = true; }

  // Each of these three may be called again once the link is down, even while other threads `call`.

  Result<> connect(const Address& address, const ClusterKey& key);
  /// To the coordinator on this machine that keeps its state in `folder`.
  Result<> connect(const Path& folder);
  /// The same, for one in this process.
  void use(const Coordinator& own, const Path& folder);

  [[nodiscard]] Coordinator coordinator() const {
    const std::scoped_lock lock(mutex_);
    return coordinator_;
  }
  /// The actor that stands for this process on the present link.
  [[nodiscard]] const Client& handle() const { return client_; }
  /// How this process reached the coordinator.
  [[nodiscard]] const pb::Connect& link() const { return link_; }

  template <class Reply, class... Request>
  Result<Reply> call(RetryPolicy policy, const Request&... request) {
    Result<Reply> reply = runtime_.call<Reply>(coordinator(), policy, request...);
    if (!reply && reply.error().fault == Fault::unreachable) {
      reply.error().message = "no answer from the coordinator: " + reply.error().message;
    }
    return reply;
  }

  /// Sends `attachments` ahead of the request, as Submission has them.
  Result<pb::Admission> submit(pb::Submit request,
                               const std::map<std::string, std::string>& attachments = {});
  Result<pb::RunEnded> stop_run(const pb::StopRun& request);
  Result<pb::NodeList> list_nodes();
  Result<pb::NodeList> drain(const pb::Drain& request);
  Result<pb::RunList> list_runs(const pb::ListRuns& request);
  Result<pb::TrialPage> list_trials(const pb::ListTrials& request);
  Result<> remove_run(const std::string& id);
  Result<> upload(const Snapshot& snapshot);
  ArtifactCalls artifacts();

private:
  void use(const caf::actor& reached);
  Result<pb::Digests> put_chunks(pb::PutChunks request);

  Runtime& runtime_;
  Inbox& inbox_;
  mutable std::mutex mutex_;
  Coordinator coordinator_;
  Client client_;
  pb::Connect link_;
  bool yields_to_nodes_ = false;
  /// Tells the chunks that this client sends from those of others.
  std::uint64_t upload_ = 0;
};

}  // namespace troupe
