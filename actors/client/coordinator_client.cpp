#include "actors/client/coordinator_client.hpp"

#include "actors/base/hash.hpp"
#include "actors/net/sockets.hpp"
#include "actors/store/files/folder.hpp"
#include "troupe/version.hpp"

namespace troupe {
namespace {

/// A local link has no handshake, and a process may have outlived a coordinator of another version.
std::string socket_note(const std::string& name) {
  return fmt::format("{} {} {}\n", name, release, protocol_version);
}

}  // namespace

Result<> note_local_socket(const Path& coordinator_folder, const std::string& name) {
  return write_file(coordinator_folder / "socket", {socket_note(name)});
}

void CoordinatorClient::use(const caf::actor& reached) {
  const std::scoped_lock lock(mutex_);
  coordinator_ = caf::actor_cast<Coordinator>(reached);
  client_ = spawn_client(runtime_.services(), reached,
                         [&inbox = inbox_](Event event) { inbox.push(std::move(event)); });
}

void CoordinatorClient::use(const Coordinator& own, const Path& folder) {
  link_.mutable_route()->set_folder(folder);
  use(caf::actor_cast<caf::actor>(own));
}

Result<> CoordinatorClient::connect(const Address& address, const ClusterKey& key) {
  link_.mutable_route()->set_address(address.text());
  link_.mutable_route()->set_key(key.secret);
  const Result<caf::actor> reached =
      dial(address, key, runtime_.id()).and_then([&](Peer peer) -> Result<caf::actor> {
        if (yields_to_nodes_ && peer.scarce_descriptors > 0) {
          return fail(
              Fault::lost,
              "it is short of file descriptors, and keeps the rest of its {} for nodes and for "
              "commands that end at once; raise its `ulimit -n`, or submit with --detach",
              peer.scarce_descriptors);
        }
        link_.set_own_address(local_address(peer.connection.fd()).host);
        link_.set_coordinator_address(remote_address(peer.connection.fd()).host);
        return runtime_.link_to(std::move(peer));
      });
  if (!reached) {
    return fail(reached.error().fault, "cannot reach a coordinator at {}: {}", address.text(),
                reached.error().message);
  }
  use(*reached);
  return {};
}

Result<> CoordinatorClient::connect(const Path& folder) {
  link_.mutable_route()->set_folder(folder);
  const std::string note = TRY(read_file(folder / "socket", 100));
  const std::string name = note.substr(0, note.find(' '));
  if (note != socket_note(name)) {
    return fail(Fault::rejected, "the coordinator runs another version of Troupe");
  }
  use(TRY(runtime_.link_to(TRY(dial_locally(name)))));
  return {};
}

Result<pb::Admission> CoordinatorClient::submit(
    pb::Submit request, const std::map<std::string, std::string>& attachments) {
  for (const auto& [name, bytes] : attachments) {
    pb::Tree& tree = (*request.mutable_attachments())[name];
    for (std::size_t offset = 0; offset < bytes.size(); offset += piece_size) {
      pb::PutChunks piece;
      piece.add_chunks(bytes.substr(offset, piece_size));
      tree.add_chunks(sha256({piece.chunks(0)}));
      TRY(put_chunks(std::move(piece)));
    }
  }
  request.set_upload(upload_);
  return call<pb::Admission>(until_saved, request, client_);
}

Result<pb::RunEnded> CoordinatorClient::stop_run(const pb::StopRun& request) {
  return call<pb::RunEnded>(until_saved, request);
}

Result<pb::NodeList> CoordinatorClient::list_nodes() {
  return call<pb::NodeList>({}, pb::ListNodes());
}

Result<pb::NodeList> CoordinatorClient::drain(const pb::Drain& request) {
  return call<pb::NodeList>(until_saved, request);
}

Result<pb::RunList> CoordinatorClient::list_runs(const pb::ListRuns& request) {
  return call<pb::RunList>(until_saved, request);
}

Result<pb::TrialPage> CoordinatorClient::list_trials(const pb::ListTrials& request) {
  return call<pb::TrialPage>(until_saved, request);
}

Result<> CoordinatorClient::remove_run(const std::string& id) {
  pb::RemoveRun request;
  request.set_run(id);
  TRY(call<pb::Done>(until_saved, request));
  return {};
}

Result<> CoordinatorClient::upload(const Snapshot& snapshot) {
  return snapshot.upload([this](const pb::PutChunks& request) { return put_chunks(request); });
}

Result<pb::Digests> CoordinatorClient::put_chunks(pb::PutChunks request) {
  upload_ = upload_ == 0 ? fingerprint(random_bytes(8)) : upload_;
  request.set_upload(upload_);
  return call<pb::Digests>(until_saved, request);
}

ArtifactCalls CoordinatorClient::artifacts() {
  return {[this](const pb::ListFiles& request) { return call<pb::FileList>(until_saved, request); },
          [this](const pb::ReadFile& request) { return call<pb::Chunk>(until_saved, request); }};
}

}  // namespace troupe
