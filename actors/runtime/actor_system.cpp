#include "actors/runtime/actor_system.hpp"

#include <spdlog/spdlog.h>

#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>

#include "actors/base/hash.hpp"
#include "actors/runtime/hand_off.hpp"
#include "actors/runtime/spawn_function.hpp"
#include "actors/runtime/wire_types.hpp"

namespace troupe {
namespace {

constexpr caf::timespan heartbeat_interval = 1s;
/// CAF files published actors under a port number, though no port is involved here.
constexpr std::uint16_t served_slot = 1;

/// CAF derives a node's id from its host and pid, which two containers can share; it then takes
/// them for one node. This module starts after the middleman, and overwrites the id.
class NodeIdModule final : public caf::actor_system::module {
public:
  NodeIdModule(caf::actor_system& system, std::string id) : system_(system), id_(std::move(id)) {}

  void init(caf::actor_system_config& /*config*/) override {
    caf::node_id::default_data::host_id_type host{};
    id_.copy(reinterpret_cast<char*>(host.data()), host.size());
    const_cast<caf::node_id&>(system_.node()) = caf::make_node_id(1, host);
  }

  void start() override {}
  void stop() override {}
  [[nodiscard]] id_t id() const override { return network_manager; }
  void* subtype_ptr() override { return this; }

private:
  caf::actor_system& system_;
  std::string id_;
};

/// Runs the actor that an incoming message wakes on the network thread itself, so that a request is
/// read, handled and answered without waking another thread.
class NetworkLoop final : public caf::io::network::default_multiplexer {
public:
  explicit NetworkLoop(caf::actor_system* system)
      : default_multiplexer(system), hand_off_(*system) {}

  void exec_later(caf::resumable* job) override {
    if (job->subtype() != caf::resumable::scheduled_actor ||
        std::this_thread::get_id() != thread_id()) {
      default_multiplexer::exec_later(job);
      return;
    }
    // Later, as the broker that woke it is still at work.
    hand_off_.exec_later(job);
    post([this] { hand_off_.run_woken_actors(); });
  }

private:
  HandOff hand_off_;
};

std::unique_ptr<caf::actor_system_config> configure(const SystemOptions& options) {
  auto config = std::make_unique<caf::actor_system_config>();
  config->set("scheduler.policy", options.simulated ? caf::atom("testing") : caf::atom("sharing"));
  config->set("scheduler.max-threads", 2);
  config->set("logger.verbosity", caf::atom("quiet"));
  config->set("middleman.workers", 0);
  config->set("middleman.heartbeat-interval", heartbeat_interval);
  // Its only blocking work is dialling, which Troupe does itself.
  config->set("middleman.attach-utility-actors", true);
  if (options.simulated) {
    config->set("middleman.network-backend", caf::atom("testing"));
    config->load<caf::io::middleman>();
  } else {
    config->load<caf::io::middleman, NetworkLoop>();
  }
  config->module_factories.emplace_back([id = options.id](caf::actor_system& system) {
    return new NodeIdModule(system, id.empty() ? random_bytes(20) : id);
  });
  register_wire_types(*config);
  return config;
}

/// CAF starts an actor for each node that it meets, for a kind of remote spawning that Troupe does
/// not use, and keeps it for ever. Every command that calls a coordinator is such a node.
void drop_spawn_servers(const caf::actor& broker) {
  auto& servers = caf::actor_cast<caf::io::basp_broker*>(broker)->spawn_servers;
  for (const auto& [node, server] : std::exchange(servers, {})) {
    caf::anon_send_exit(server, caf::exit_reason::kill);
  }
}

}  // namespace

ActorSystem::ActorSystem(const Registry& registry, Executors& executors,
                         const SystemOptions& options)
    : services_{system_, registry, executors, options.link_timeout},
      max_silent_ticks_(static_cast<unsigned>(options.link_timeout / heartbeat_interval)),
      config_(configure(options)),
      system_(*config_),
      broker_(system_.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP"))) {
  system_.await_actors_before_shutdown(false);
  ticker_ = spawn_function(system_, [this](caf::event_based_actor*) -> caf::behavior {
    return {caf::after(heartbeat_interval) >> [this] {
      on_network_thread([this] {
        cut_silent_links();
        drop_spawn_servers(broker_);
      });
    }};
  });
}

ActorSystem::~ActorSystem() { caf::anon_send_exit(ticker_, caf::exit_reason::kill); }

std::string ActorSystem::id() const { return caf::to_string(system_.node()); }

void ActorSystem::serve(LinkPtr link, const caf::actor& served) {
  on_network_thread([this, link = std::move(link), served] {
    supervise(link);
    caf::anon_send(broker_, caf::publish_atom_v, caf::io::scribe_ptr(link), served_slot,
                   caf::actor_cast<caf::strong_actor_ptr>(served), std::set<std::string>());
  });
}

void ActorSystem::connect(LinkPtr link, Liveness liveness,
                          std::function<void(Result<caf::actor>)> then) {
  auto ask_broker = [broker = broker_, link, then = std::move(then)](caf::event_based_actor* self) {
    // No deadline of its own: the broker fails the request when the link is cut.
    self->request(broker, caf::infinite, caf::connect_atom_v, caf::io::scribe_ptr(link),
                  served_slot)
        .then(
            [then](const caf::node_id&, const caf::strong_actor_ptr& published,
                   const std::set<std::string>&) {
              then(published ? Result<caf::actor>(caf::actor_cast<caf::actor>(published))
                             : fail(Fault::rejected, "it is not a coordinator"));
            },
            [then](const caf::error&) {
              then(fail(Fault::unreachable, "it closed the connection"));
            });
  };
  on_network_thread([this, link = std::move(link), liveness, ask_broker] {
    if (liveness == Liveness::by_heartbeat) {
      supervise(link);
    }
    spawn_function(system_, ask_broker);
  });
}

void ActorSystem::flush(std::function<void()> then) {
  // The broker handles its mailbox in order, and links write as soon as they are given bytes.
  spawn_function(system_, [this, then = std::move(then)](caf::event_based_actor* self) {
    self->request(broker_, caf::timespan(1s), caf::get_atom_v, system_.node())
        .then([then](const caf::node_id&, const std::string&, std::uint16_t) { then(); },
              [then](const caf::error&) { then(); });
  });
}

void ActorSystem::on_network_thread(std::function<void()> callback) {
  system_.middleman().backend().post(std::move(callback));
}

void ActorSystem::supervise(const LinkPtr& link) {
  // A node that redials has given up on its old link, even if we have not noticed yet.
  for (const LinkPtr& old : links_) {
    if (!old->detached() && !link->peer_node().empty() && old->peer_node() == link->peer_node()) {
      old->cut();
    }
  }
  links_.push_back(link);
}

void ActorSystem::cut_silent_links() {
  std::erase_if(links_, [this](const LinkPtr& link) {
    const bool silent = link->count_silence() > max_silent_ticks_ &&
                        (link->detached() || !link->is_being_debugged());
    if (silent && !link->detached()) {
      spdlog::debug("cutting the silent link to {}", link->peer_node());
      link->cut();
    }
    // A link is also detached for a moment before the broker takes it, but then not ours alone.
    return link->detached() && (silent || link->unique());
  });
}

}  // namespace troupe
