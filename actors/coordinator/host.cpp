#include "actors/coordinator/host.hpp"

#include <cmath>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/coordinator/client.hpp"
#include "actors/coordinator/coordinator.hpp"
#include "actors/runtime/links/listener.hpp"
#include "actors/runtime/links/socket_link.hpp"
#include "actors/runtime/links/sockets.hpp"
#include "actors/runtime/node.hpp"
#include "actors/runtime/process/helper.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/worker/agent.hpp"

namespace troupe {
namespace {

constexpr Patience until_saved{.deadline = 1h, .tries = 1};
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

  void use(const Coordinator& coordinator) {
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
    return await<Reply>(link_is_down, [&](Answer<Reply> answer) {
      with_client(client,
                  [start, answer = std::move(answer)](ClientActor& self) { start(self, answer); });
    });
  }

  template <class Reply, class... Request>
  Result<Reply> call(Patience patience, const Request&... request) {
    return through_client<Reply>([=](ClientActor& self, Answer<Reply> answer) {
      self.ask<Reply>(self.coordinator(), patience, std::move(answer), request...);
    });
  }

  std::shared_ptr<Launcher> launcher(ChildLauncher::Introduce introduce) {
    return std::make_shared<ChildLauncher>(node.system(), threads, std::move(introduce));
  }

  Inbox& inbox;
  Threads threads;
  Node node;
  Client client;
  /// Set if this process is the coordinator.
  Coordinator own_coordinator;
  std::unique_ptr<Listener> listener;
  /// How this process reached its coordinator, which its worker processes will repeat.
  pb::ProcessSetup route;
  Agent agent;
  Spawner spawner;
};

Host::Host(std::unique_ptr<State> state) : state_(std::move(state)) {}

Host::~Host() = default;

Result<Host*> Host::start(const Registry& registry, Inbox& inbox) {
  const NodeOptions options = TRY(options_from_environment());
  // Never destroyed: an evaluation that cannot be interrupted may still be using the actor system.
  static Host* const host = new Host(std::make_unique<State>(registry, inbox, options));
  return host;
}

Result<> Host::become_coordinator(const Path& folder) {
  State& state = *state_;
  std::shared_ptr<RunStore> runs = TRY(open_disk_store(folder, state.node.services().registry));
  auto launcher = state.launcher([&state](const pb::ProcessSetup& setup, Fd socket) {
    send_message(socket.get(), setup);
    state.node.serve(make_socket_link(state.node.system(), {Channel(std::move(socket))}),
                     state.own_coordinator);
  });
  state.own_coordinator =
      spawn_coordinator(state.node.services(), std::move(runs), std::move(launcher));
  state.use(state.own_coordinator);
  return {};
}

Result<Address> Host::listen(const Address& address, const ClusterKey& key) {
  State& state = *state_;
  Fd socket = TRY(listen_on(address));
  Address bound{address.host, local_address(socket.get()).port};
  auto tls = TRY(Tls::create(key, Tls::Side::server));
  state.listener = std::make_unique<Listener>(
      std::move(socket), std::move(tls), state.node.id(), [&state](Peer peer) {
        state.node.serve(make_socket_link(state.node.system(), std::move(peer)),
                         state.own_coordinator);
      });
  return bound;
}

Result<> Host::connect(const Address& address, const ClusterKey& key) {
  state_->route.set_coordinator(address.text());
  state_->route.set_key(key.secret);
  Result<> linked = dial(address, key, state_->node.id()).and_then([&](Peer peer) {
    return state_->link_to(std::move(peer), Node::Liveness::by_heartbeat);
  });
  if (!linked) {
    return fail(linked.error().fault, "cannot reach a coordinator at {}: {}", address.text(),
                linked.error().message);
  }
  return {};
}

void Host::advertise(const std::vector<std::string>& join_command) {
  pb::Listening listening;
  listening.mutable_join_command()->Assign(join_command.begin(), join_command.end());
  caf::anon_send(state_->own_coordinator, std::move(listening));
}

Result<> Host::report_for_work(Fd parent, const pb::ProcessSetup& setup,
                               const Result<>& plugins_loaded) {
  if (setup.coordinator().empty()) {
    // A silent parent is only paused, as by Ctrl-Z; a dead one closes the socket.
    TRY(state_->link_to({Channel(std::move(parent))}, Node::Liveness::by_closing));
  } else {
    TRY(connect(TRY(Address::parse(setup.coordinator())), {setup.key()}));
  }
  state_->spawner = spawn_spawner(state_->node.services());
  pb::ProcessReady ready;
  *ready.mutable_ticket() = setup.ticket();
  ready.set_error(plugins_loaded ? "" : plugins_loaded.error().message);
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

Result<> Host::join(const pb::NodeInfo& info) {
  State& state = *state_;
  // A new agent for each link, so that nothing sent to the old one can be mistaken for new.
  caf::anon_send_exit(state.agent, caf::exit_reason::user_shutdown);
  state.agent =
      spawn_agent(state.node.services(),
                  state.launcher([route = state.route](pb::ProcessSetup& setup, Fd socket) {
                    setup.MergeFrom(route);
                    send_message(socket.get(), setup);
                  }));
  pb::Join request;
  *request.mutable_node() = info;
  TRY(state.call<pb::Done>({}, request, state.agent));
  return {};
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
  if (state.agent) {
    std::ignore = state.call<pb::Done>({.deadline = 1s, .tries = 1}, pb::Leave(), state.agent);
  }
  caf::anon_send_exit(state.agent, caf::exit_reason::user_shutdown);
  caf::anon_send_exit(state.spawner, caf::exit_reason::user_shutdown);
  std::ignore = await<void>(link_is_down, [&](const Answer<void>& answer) {
    state.node.flush([answer] { answer({}); });
  });
  state.threads.wait_for_all(stop_limit);
}

}  // namespace troupe
