#include "actors/coordinator/host.hpp"

#include <unistd.h>

#include <cmath>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/client/client.hpp"
#include "actors/coordinator/coordinator.hpp"
#include "actors/net/listener.hpp"
#include "actors/net/sockets.hpp"
#include "actors/node/agent.hpp"
#include "actors/node/node_agent.hpp"
#include "actors/process/helper.hpp"
#include "actors/runtime/node.hpp"
#include "actors/runtime/socket_link.hpp"
#include "actors/runtime/spawner.hpp"

namespace troupe {
namespace {

constexpr RetryPolicy until_saved{.deadline = 1h, .tries = 1};
/// A little more than an agent gives a process that ignores its request to end.
constexpr Duration stop_limit = 5s;

constexpr const char* link_is_down = "the link to the coordinator is down";

Result<NodeOptions> options_from_environment() {
  NodeOptions options;
  if (const auto text = environment_variable("TROUPE_LINK_TIMEOUT")) {
    const double seconds = parse_seconds(*text).value_or(0);
    if (std::isnan(seconds) || seconds < 2 || seconds > 86400) {
      return bad_input("TROUPE_LINK_TIMEOUT must be a time from 2s to 1d, not {}", quote(*text));
    }
    options.link_timeout = from_seconds(seconds);
  }
  return options;
}

}  // namespace

struct Host::State {
  State(const Registry& registry, Inbox& events, const NodeOptions& options)
      : inbox(events), node(registry, threads, options) {}

  void use(const Coordinator& reached) {
    coordinator = reached;
    client = spawn_client(node.services(), coordinator,
                          [this](Event event) { inbox.push(std::move(event)); });
  }

  Result<> link_to(Peer peer, Node::Liveness liveness) {
    use(TRY(await<Coordinator>(link_is_down, [&](Answer<Coordinator> answer) {
      node.connect(make_socket_link(node.system(), std::move(peer)), liveness, std::move(answer));
    })));
    return {};
  }

  /// Runs `start` inside the client, and blocks for the Answer that it is given.
  template <class Reply, class Start>
  Result<Reply> through_client(Start start) {
    Result<Reply> reply = await<Reply>("the link is down", [&](Answer<Reply> answer) {
      with_client(client,
                  [start, answer = std::move(answer)](ClientActor& self) { start(self, answer); });
    });
    if (!reply && reply.error().fault == Fault::unreachable) {
      reply.error().message = "no answer from the coordinator: " + reply.error().message;
    }
    return reply;
  }

  template <class Reply, class... Request>
  Result<Reply> call(RetryPolicy policy, const Request&... request) {
    return through_client<Reply>([=](ClientActor& self, Answer<Reply> answer) {
      self.ask<Reply>(self.coordinator(), policy, std::move(answer), request...);
    });
  }

  std::shared_ptr<Launcher> launcher(ChildLauncher::Introduce introduce) {
    return std::make_shared<ChildLauncher>(node.system(), threads, std::move(introduce));
  }

  Inbox& inbox;
  Threads threads;
  Node node;
  Coordinator coordinator;
  Client client;
  /// Set if this process is the coordinator.
  Coordinator own_coordinator;
  std::shared_ptr<Launcher> local_launcher;
  std::unique_ptr<Listener> listener;
  /// How this process reached its coordinator, which its worker processes will repeat.
  pb::ProcessSetup route;
  NodeAddresses where;
  std::string chosen_address;
  Agent agent;
  NodeAgent node_agent;
  Spawner spawner;
  /// A worker process's copy of its run's files.
  Path own_copy;
};

Host::Host(std::unique_ptr<State> state) : state_(std::move(state)) {}

Host::~Host() = default;

Result<Host*> Host::start(const Registry& registry, Inbox& inbox,
                          std::optional<double> link_timeout) {
  NodeOptions options = TRY(options_from_environment());
  options.link_timeout = link_timeout ? from_seconds(*link_timeout) : options.link_timeout;
  // Never destroyed: an evaluation that cannot be interrupted may still be using the actor system.
  static Host* const host = new Host(std::make_unique<State>(registry, inbox, options));
  return host;
}

Result<> Host::become_coordinator(const Path& folder, double lease_seconds) {
  State& state = *state_;
  std::shared_ptr<RunStore> runs = TRY(open_disk_store(folder, state.node.services().registry));
  state.local_launcher = state.launcher([&state](const pb::ProcessSetup& setup, Fd socket) {
    send_message(socket.get(), setup);
    state.node.serve(make_socket_link(state.node.system(), {Connection(std::move(socket))}),
                     state.own_coordinator);
  });
  state.own_coordinator =
      spawn_coordinator(state.node.services(),
                        {std::move(runs), std::filesystem::absolute(folder).lexically_normal(),
                         state.local_launcher, lease_seconds, fingerprint(random_bytes(8)) / 2});
  state.use(state.own_coordinator);
  return {};
}

Result<> Host::open(bool recover) {
  pb::Open request;
  request.set_recover(recover);
  TRY(state_->call<pb::Done>(until_saved, request));
  return {};
}

Result<Address> Host::listen(const Address& address, const ClusterKey& key) {
  Fd socket = TRY(listen_on(address));
  Address bound{address.host, local_address(socket.get()).port};
  TRY(listen(std::move(socket), key));
  return bound;
}

Result<> Host::listen(Fd socket, const ClusterKey& key) {
  State& state = *state_;
  auto tls = TRY(Tls::create(key, Tls::Side::server));
  state.listener = std::make_unique<Listener>(
      std::move(socket), std::move(tls), state.node.id(), [&state](Peer peer) {
        state.node.serve(make_socket_link(state.node.system(), std::move(peer)),
                         state.own_coordinator);
      });
  return {};
}

Result<> Host::connect(const Address& address, const ClusterKey& key) {
  state_->route.set_coordinator(address.text());
  state_->route.set_key(key.secret);
  Result<> linked = dial(address, key, state_->node.id()).and_then([&](Peer peer) {
    const int socket = peer.connection.fd();
    state_->where.address = local_address(socket).host;
    state_->where.coordinator_address = remote_address(socket).host;
    return state_->link_to(std::move(peer), Node::Liveness::by_heartbeat);
  });
  if (!linked) {
    return fail(linked.error().fault, "cannot reach a coordinator at {}: {}", address.text(),
                linked.error().message);
  }
  return {};
}

void Host::advertise(const pb::Listening& listening) {
  caf::anon_send(state_->own_coordinator, listening);
}

Result<> Host::report_for_work(Fd parent, const pb::ProcessSetup& setup,
                               const Result<>& plugins_loaded) {
  if (setup.coordinator().empty()) {
    // A silent parent is only paused, as by Ctrl-Z; a dead one closes the socket.
    TRY(state_->link_to({Connection(std::move(parent))}, Node::Liveness::by_closing));
  } else {
    TRY(connect(TRY(Address::parse(setup.coordinator())), {setup.key()}));
  }
  state_->spawner = spawn_spawner(state_->node.services());
  pb::ProcessReady ready;
  *ready.mutable_ticket() = setup.ticket();
  Result<> usable = plugins_loaded;
  if (usable && !setup.files().chunks().empty()) {
    const Path directory = setup.node_folder();
    state_->own_copy = directory / "work" / fmt::format("worker-{}", ::getpid());
    ready.set_folder(state_->own_copy);
    usable = unpack(setup.files(), state_->own_copy, ChunkStore(directory / "chunks"),
                    setup.cache_size(), artifacts().fetch);
  }
  ready.set_error(usable ? "" : usable.error().message);
  TRY(state_->call<pb::Done>({}, ready, state_->spawner));
  return {};
}

Result<pb::Admission> Host::submit(const pb::Submit& request, std::shared_ptr<const Blobs> blobs) {
  return state_->through_client<pb::Admission>(
      [request, blobs = std::move(blobs)](ClientActor& self, Answer<pb::Admission> answer) {
        self.submit(request, blobs, std::move(answer));
      });
}

Result<pb::RunEnded> Host::stop_run(const pb::StopRun& request) {
  return state_->call<pb::RunEnded>(until_saved, request);
}

Result<std::string> Host::fetch_parameters(const std::string& run) {
  return state_->through_client<std::string>([run](ClientActor& self, Answer<std::string> answer) {
    download(self, self.coordinator(), run, std::move(answer));
  });
}

Result<pb::NodeList> Host::list_nodes() { return state_->call<pb::NodeList>({}, pb::ListNodes()); }

Result<pb::NodeList> Host::drain(const pb::Drain& request) {
  return state_->call<pb::NodeList>(until_saved, request);
}

Result<pb::RunList> Host::list_runs(const pb::ListRuns& request) {
  return state_->call<pb::RunList>(until_saved, request);
}

Result<pb::TrialPage> Host::list_trials(const pb::ListTrials& request) {
  return state_->call<pb::TrialPage>(until_saved, request);
}

Result<> Host::remove_run(const std::string& id) {
  pb::RemoveRun request;
  request.set_run(id);
  TRY(state_->call<pb::Done>(until_saved, request));
  return {};
}

Result<> Host::upload(const Snapshot& snapshot) {
  return snapshot.upload([this](const pb::PutChunks& request) {
    return state_->call<pb::Digests>(until_saved, request);
  });
}

ArtifactCalls Host::artifacts() {
  State& state = *state_;
  return {.list =
              [&state](const pb::ListFiles& request) {
                return state.call<pb::FileList>(until_saved, request);
              },
          .read =
              [&state](const pb::ReadFile& request) {
                return state.call<pb::Chunk>(until_saved, request);
              },
          .fetch =
              [&state](const pb::Digests& request) {
                return state.call<pb::Chunks>(until_saved, request);
              }};
}

Result<> Host::become_node(const pb::NodeInfo& info, const Path& folder, std::uint64_t cache_size,
                           std::shared_ptr<const OwnLaunch> launch) {
  std::shared_ptr<NodeDirectory> directory = TRY(NodeDirectory::open(folder, cache_size));
  directory->launch = std::move(launch);
  state_->route.set_node_folder(directory->folder);
  state_->route.set_cache_size(cache_size);
  Services& services = state_->node.services();
  state_->node_agent = spawn_node_agent(
      services, info, open_process_launcher(std::move(directory), services.registry, [&services] {
        return services.executors.make(services.system, "job");
      }));
  return {};
}

void Host::set_address(std::string address) { state_->chosen_address = std::move(address); }

Result<> Host::join() {
  State& state = *state_;
  NodeAddresses where = state.where;
  where.address = state.chosen_address.empty() ? where.address : state.chosen_address;
  // A new agent for each link, so that nothing sent to the old one can be mistaken for new.
  caf::anon_send_exit(state.agent, caf::exit_reason::user_shutdown);
  const auto introduce = [route = state.route](pb::ProcessSetup& setup, Fd socket) {
    setup.MergeFrom(route);
    send_message(socket.get(), setup);
  };
  state.agent =
      spawn_agent(state.node.services(),
                  state.own_coordinator ? state.local_launcher : state.launcher(introduce));
  return await<void>(link_is_down, [&](Answer<void> answer) {
    join_with(state.node_agent, state.coordinator, state.agent, where, std::move(answer));
  });
}

void Host::shut_down_coordinator() {
  if (state_->own_coordinator) {
    std::ignore = state_->call<pb::Done>(until_saved, pb::Shutdown());
  }
}

void Host::stop() {
  State& state = *state_;
  state.listener.reset();
  shut_down_coordinator();
  if (state.agent && !state.own_coordinator) {
    std::ignore = state.call<pb::Done>({.deadline = 1s, .tries = 1}, pb::Leave(), state.agent);
    std::ignore = await<void>(
        link_is_down, [&](Answer<void> answer) { retire(state.node_agent, std::move(answer)); });
  }
  caf::anon_send_exit(state.node_agent, caf::exit_reason::user_shutdown);
  caf::anon_send_exit(state.agent, caf::exit_reason::user_shutdown);
  caf::anon_send_exit(state.spawner, caf::exit_reason::user_shutdown);
  std::ignore = await<void>(link_is_down, [&](const Answer<void>& answer) {
    state.node.flush([answer] { answer({}); });
  });
  state.threads.wait_for_all(stop_limit);
  std::error_code ignored;
  std::filesystem::remove_all(state.own_copy, ignored);
}

}  // namespace troupe
