#include "actors/service/process_site.hpp"

#include <map>
#include <thread>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/host/actor_host.hpp"
#include "actors/objects/object_server.hpp"
#include "actors/objects/peer_address.hpp"

namespace troupe {
namespace {

/// For a run's main process to start, or to come back.
constexpr Duration wait_for_service = 1min;

Inbox& unread_inbox() {
  static auto* const inbox = new Inbox();
  return *inbox;
}

}  // namespace

ProcessSite::ProcessSite(Runtime& runtime, pb::ProcessSetup setup)
    : runtime_(runtime), setup_(std::move(setup)), inbox_(unread_inbox()) {}

pb::PeerAddress ProcessSite::coordinator_port() const {
  pb::PeerAddress port;
  port.set_address(setup_.route().address());
  port.set_key(setup_.route().key());
  return port;
}

pb::PeerAddress ProcessSite::listen(const Addressee& host) {
  std::call_once(listening_, [&] {
    const auto serve = [&](Fd socket, std::shared_ptr<const Tls> tls) {
      return runtime_.listen(std::move(socket), std::move(tls), caf::actor_cast<caf::actor>(host));
    };
    // Where a socket cannot be opened, the other host is dialled, or the main host relays.
    if (Result<LocalSocket> local = listen_locally()) {
      address_.set_socket(local->name);
      listeners_.push_back(serve(std::move(local->fd), nullptr));
    }
    if (!setup_.address().empty() && !setup_.route().key().empty()) {
      listeners_.push_back(listen_for_peers(setup_.address(), setup_.route().key(), address_, serve)
                               .value_or(nullptr));
    }
  });
  return address_;
}

void ProcessSite::dial(const pb::PeerAddress& peer, Answer<caf::actor> then) {
  std::thread([&runtime = runtime_, peer, port = coordinator_port(), then = std::move(then)] {
    then(dial_peer(peer, port, runtime.id()).and_then([&](Peer reached) {
      return runtime.link_to(std::move(reached));
    }));
  }).detach();
}

NodeObjects& ProcessSite::objects() {
  std::call_once(opening_objects_, [this] {
    pb::StoreRequest join;
    join.set_run(objects_key(setup_.id()));
    join.set_host(setup_.address());
    *join.mutable_coordinator() = coordinator_port();
    const Path scratch = environment_variable("TMPDIR").value_or("/tmp");
    // A trainer's checkpoints pass through its store, which therefore must not end before it does.
    const bool is_trainer =
        setup_.id().number() == 0 && setup_.run().spec().experiment().has_train();
    objects_ = open_node_objects(is_trainer || setup_.object_store().empty()
                                     ? start_object_server(scratch).value_or("")
                                     : setup_.object_store(),
                                 join);
  });
  return *objects_;
}

Path ProcessSite::output_folder() const {
  // A process that ends removes the folder if it is empty.
  std::ignore = make_folders(setup_.output_folder());
  return setup_.output_folder();
}

// ---- Other runs

void ProcessSite::use_coordinator(const Coordinator& coordinator) {
  const std::scoped_lock lock(client_mutex_);
  shares_link_ = true;
  client_.use(coordinator, setup_.route().folder());
}

template <class Use>
std::invoke_result_t<Use> ProcessSite::with_coordinator(const Use& use) {
  if (is_embedded(setup_.run().spec())) {
    return bad_input(
        "that needs a standing coordinator; start `troupe coordinator`, and run with "
        "--coordinator");
  }
  const std::scoped_lock lock(client_mutex_);
  if (client_.coordinator()) {
    if (auto result = use(); result || result.error().fault != Fault::unreachable || shares_link_) {
      return result;
    }
  }
  // A script or a program that is no process of a run has no attempt.
  if (setup_.id().attempt() == 0) {
    client_.yield_to_nodes();
  }
  const pb::Route& route = setup_.route();
  TRY(route.address().empty()
          ? client_.connect(Path(route.folder()))
          : client_.connect(TRY(Address::parse(route.address())), {route.key()}));
  return use();
}

Result<pb::NodeList> ProcessSite::nodes() {
  pb::ListNodes question;
  question.set_node_group(setup_.run().spec().node_group());
  const std::scoped_lock lock(client_mutex_);
  return client_.call<pb::NodeList>({.deadline = 2s, .tries = 1}, question);
}

Result<pb::ActorList> ProcessSite::find_service(const std::string& run) {
  pb::ListActors request;
  request.set_run(run);
  request.set_user(setup_.run().spec().user());
  request.set_after(UINT64_MAX);
  for (const Instant start = Clock::now();; std::this_thread::sleep_for(20ms)) {
    pb::ActorList list =
        TRY(with_coordinator([&] { return client_.call<pb::ActorList>({}, request); }));
    if (!list.socket().empty()) {
      return list;
    }
    if (!list.starting() || Clock::now() - start > wait_for_service) {
      return fail(Fault::rejected, "the run {} has no process that keeps actors", quote(run));
    }
  }
}

Result<std::shared_ptr<HostAccess>> ProcessSite::visit(const std::string& run) {
  const pb::ActorList found = TRY(find_service(run));
  // Two processes can have only one link, so all who visit a run from here share a guest.
  static std::mutex mutex;
  static std::map<std::string, std::pair<caf::actor, std::weak_ptr<HostAccess>>> visits;
  const std::scoped_lock lock(mutex);
  auto& [service, known] = visits[found.socket()];
  if (std::shared_ptr<HostAccess> guest = known.lock(); guest && !guest->closed()) {
    return guest;
  }
  if (!service || !runtime_.call<pb::ActorList>(caf::actor_cast<Service>(service), {.tries = 1},
                                                pb::ListActors())) {
    pb::PeerAddress address;
    address.set_socket(found.socket());
    service = TRY(runtime_.link_to(TRY(dial_peer(address, coordinator_port(), runtime_.id()))));
  }
  pb::ProcessSetup setup = setup_;
  *setup.mutable_id() = found.main();
  setup.clear_plugins();
  const std::shared_ptr<HostAccess> host = spawn_actor_host(
      runtime_.services(), {.role = HostSetup::Role::guest,
                            .site = std::make_shared<ProcessSite>(runtime_, std::move(setup)),
                            .service = caf::actor_cast<Service>(service)});
  std::shared_ptr<HostAccess> guest(host.get(), [host](HostAccess* /*same*/) {
    caf::anon_send_exit(host->handle(), caf::exit_reason::user_shutdown);
  });
  known = guest;
  return guest;
}

Result<> ProcessSite::detach(const pb::ActorSpec& spec) {
  const std::string& name = spec.name();
  if (name.empty() || name.size() > 100 || name.starts_with('.') ||
      std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == '/' || c == '@'; })) {
    return bad_input(
        "a detached actor needs a name of 1 to 100 bytes, with no '/' or '@' and no dot first");
  }
  pb::Submit request;
  pb::RunSpec& run = *request.mutable_spec() = setup_.run().spec();
  run.clear_after();
  run.clear_inputs();
  run.clear_for_client();
  run.set_detached_actor(spec.SerializeAsString());
  pb::Experiment& experiment = *run.mutable_experiment();
  experiment.set_name(name);
  experiment.clear_after();
  experiment.mutable_actor()->Clear();
  experiment.mutable_actor()->set_type(spec.type());
  experiment.mutable_pool()->set_workers(1);
  request.set_on_change(pb::Submit::FRESH);
  request.set_resolved("{}\n");
  *request.mutable_environment() = setup_.environment();
  std::map<std::string, std::string> libraries;
  for (const pb::Plugin& plugin : setup_.plugins()) {
    libraries[to_hex(sha256({plugin.library()}))] = plugin.library();
  }
  return submit(request, libraries);
}

Result<> ProcessSite::submit(const pb::Submit& request,
                             const std::map<std::string, std::string>& libraries) {
  const std::string& name = request.spec().experiment().name();
  return with_coordinator([&]() -> Result<> {
    pb::ListActors question;
    question.set_run(name);
    question.set_user(request.spec().user());
    if (client_.call<pb::ActorList>({}, question)) {
      return fail(Fault::rejected,
                  "its name is taken by a run that is going on; `troupe cancel {}` ends that",
                  shell_word(name));
    }
    return client_.submit(request, libraries).map([](const pb::Admission&) {});
  });
}

}  // namespace troupe
