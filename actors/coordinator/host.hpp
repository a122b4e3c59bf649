#pragma once

#include <memory>
#include <string>

#include "actors/base/files.hpp"
#include "actors/client/inbox.hpp"
#include "actors/experiment/submission/submission.hpp"
#include "actors/net/address.hpp"
#include "actors/net/cluster_key.hpp"
#include "actors/node/own_launch.hpp"
#include "actors/store/files/remote_folder.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// This process as a node: the actors on real threads, sockets, disks and child processes, behind
/// calls that block. A command first gets a coordinator, by being one or by connecting to one, and
/// from there on the two cases are alike. Events go to the inbox.
///
/// It lives until the process ends, which should call `stop` first.
class Host {
public:
  /// `link_timeout`, in seconds, outweighs TROUPE_LINK_TIMEOUT.
  static Result<Host*> start(const Registry& registry, Inbox& inbox,
                             std::optional<double> link_timeout = {});

  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host();

  // ---- Getting a coordinator

  Result<> become_coordinator(const Path& folder, double lease_seconds);
  /// Lets other machines' nodes join, after taking up the stored runs if `recover` says so.
  Result<> open(bool recover);
  /// Lets other nodes reach this process's coordinator. Returns the address, with the actual port.
  Result<Address> listen(const Address& address, const ClusterKey& key);
  Result<> listen(Fd socket, const ClusterKey& key);
  /// Tells pool managers how to join a node to it.
  void advertise(const pb::Listening& listening);
  /// May be called again once the link is down.
  Result<> connect(const Address& address, const ClusterKey& key);
  /// For a worker process: reaches the coordinator as its parent says, and offers itself to its
  /// pool.
  Result<> report_for_work(Fd parent, const pb::ProcessSetup& setup,
                           const Result<>& plugins_loaded);

  // ---- Using it

  Result<pb::Admission> submit(const pb::Submit& request, std::shared_ptr<const Blobs> blobs);
  Result<pb::RunEnded> stop_run(const pb::StopRun& request);
  Result<std::string> fetch_parameters(const std::string& run);
  Result<pb::NodeList> list_nodes();
  Result<pb::NodeList> drain(const pb::Drain& request);
  Result<pb::RunList> list_runs(const pb::ListRuns& request);
  Result<pb::TrialPage> list_trials(const pb::ListTrials& request);
  Result<> remove_run(const std::string& id);
  Result<> upload(const Snapshot& snapshot);
  ArtifactCalls artifacts();

  /// Makes this machine a node, which keeps what it needs in `folder`. Call it once.
  Result<> become_node(const pb::NodeInfo& info, const Path& folder, std::uint64_t cache_size,
                       std::shared_ptr<const OwnLaunch> launch = nullptr);
  /// Where other nodes reach this one. Empty: at the address from which it dials.
  void set_address(std::string address);
  /// Offers the node, until the link goes down or `stop` is called. Its jobs outlast the link.
  Result<> join();

  /// If this process is the coordinator: interrupts its runs, and waits until they are saved.
  void shut_down_coordinator();
  /// Ends all that this process started, and waits for its children.
  void stop();

private:
  struct State;

  explicit Host(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace troupe
