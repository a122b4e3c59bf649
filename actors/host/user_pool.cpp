#include "actors/host/user_pool.hpp"

#include <unistd.h>

#include <charconv>
#include <cmath>
#include <thread>

#include "actors/base/files.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/host/mapping.hpp"

namespace troupe {
namespace {

using ConnectionPtr = std::shared_ptr<detail::Connection>;

/// A run that keeps a detached actor takes guests a moment before it has spawned that actor.
constexpr Duration wait_for_name = 3s;

Result<> set_resources(pb::ActorSpec& spec, const ActorResources& wanted) {
  const bool fraction = wanted.gpus >= 0.001 && wanted.gpus < 1;
  const bool whole = wanted.gpus >= 0 && wanted.gpus <= max_devices_per_node &&
                     wanted.gpus == std::floor(wanted.gpus);
  if (!fraction && !whole) {
    return bad_input("resources.gpus must be a whole number, or from 0.001 to 1, not {}",
                     wanted.gpus);
  }
  if (std::isnan(wanted.cpus) || wanted.cpus < 0.001 || wanted.cpus > 100'000) {
    return bad_input("resources.cpus must be from 0.001 to 100000, not {}", wanted.cpus);
  }
  if (wanted.memory > 0 && wanted.memory < (1 << 20)) {
    return bad_input("resources.memory is in bytes, and must be at least 1 MiB, not {}",
                     wanted.memory);
  }
  pb::Resources& resources = *spec.mutable_resources();
  resources.set_cpus(wanted.cpus);
  if (wanted.memory > 0) {
    resources.set_memory(wanted.memory);
  }
  if (wanted.gpus > 0) {
    resources.mutable_gpus()->set_count(static_cast<std::uint32_t>(std::ceil(wanted.gpus)));
    wanted.gpu_kind.empty() ? void()
                            : resources.mutable_gpus()->set_kind(kind_name(wanted.gpu_kind));
  }
  spec.set_gpu_share(fraction ? static_cast<std::uint32_t>(wanted.gpus * 1000) : 0);
  resources.mutable_labels()->insert(wanted.labels.begin(), wanted.labels.end());
  return {};
}

Result<ConnectionPtr> connection_to(const std::shared_ptr<HostAccess>& host,
                                    std::string_view address) {
  constexpr std::size_t label_start = address_prefix.size() + 17;
  ActorId actor = 0;
  if (address.size() >= label_start) {
    std::from_chars(address.data() + address_prefix.size(), address.data() + label_start, actor,
                    16);
  }
  if (actor == 0 || address != actor_address(actor, address.substr(label_start))) {
    return fail("{} is not the address of an actor", quote(address));
  }
  return std::make_shared<ActorConnection>(
      host, host->callee(actor, std::string(address.substr(label_start))), false);
}

Result<ConnectionPtr> connection_by_name(const std::shared_ptr<HostAccess>& host,
                                         const std::string& name, Duration patience) {
  pb::Letter question;
  question.set_find_name(name);
  for (const Instant start = Clock::now();; std::this_thread::sleep_for(10ms)) {
    const Result<std::string> address = host->ask(main_host, question);
    if (address || address.error().fault != Fault::rejected || Clock::now() - start >= patience) {
      return connection_to(host, TRY(address));
    }
  }
}

}  // namespace

Result<> set_options(pb::ActorSpec& spec, const SpawnOptions& options) {
  spec.set_max_restarts(options.max_restarts);
  spec.set_restart_window(to_seconds(options.restart_window));
  spec.set_start_afresh(options.start_afresh);
  spec.set_snapshot_interval(
      options.snapshot_every ? std::max(1e-3, to_seconds(*options.snapshot_every)) : 0);
  spec.set_own_thread(options.own_thread);
  spec.set_name(options.name);
  spec.set_group(options.group);
  spec.set_packing(options.packing == Packing::apart ? pb::ActorSpec::APART
                                                     : pb::ActorSpec::TOGETHER);
  if (options.state) {
    spec.set_state(*options.state);
  }
  if (options.worker) {
    spec.set_worker(static_cast<std::uint32_t>(std::min<std::size_t>(*options.worker, UINT32_MAX)));
  }
  if (!google::protobuf::internal::IsStructurallyValidUTF8(spec.type() + spec.name() +
                                                           spec.group())) {
    return bad_input("its type, name and group must be UTF-8");
  }
  return options.resources ? set_resources(spec, *options.resources) : Result<>();
}

pb::ActorSpec spec_for(const detail::SpawnOrder& order) {
  pb::ActorSpec spec;
  spec.set_type(order.type);
  spec.set_params_type(order.params->GetTypeName());
  spec.set_params(order.params->SerializeAsString());
  for (const detail::RequestType* request : order.requests) {
    spec.add_requests(request->name);
  }
  return spec;
}

ConnectionPtr UserPool::start(const detail::SpawnOrder& order, const SpawnOptions& options) {
  pb::ActorSpec spec = spec_for(order);
  const Result<ConnectionPtr> started = set_options(spec, options).and_then([&] {
    return options.detached ? start_detached(spec)
                            : Result<ConnectionPtr>(start(spec, order.awaited));
  });
  if (started) {
    return *started;
  }
  // A handle of no actor, whose every use gives the error.
  const auto callee = std::make_shared<Callee>(0, label_of(spec));
  callee->end = std::make_unique<Error>(started.error());
  callee->end->message.insert(0, the_actor(callee->label) + " could not start: ");
  return std::make_shared<ActorConnection>(host_, callee, false);
}

std::shared_ptr<ActorConnection> UserPool::start(pb::ActorSpec spec, bool awaited) {
  spec.set_id(host_->next_id());
  spec.set_parent(life().actor());
  spec.set_parent_incarnation(life().incarnation());
  std::shared_ptr<Callee> callee = host_->callee(spec.id(), label_of(spec));
  callee->awaited = awaited;
  Parcel parcel{{}, host_->acquire_named_in(spec.params())};
  std::ranges::move(host_->acquire_named_in(spec.state()), std::back_inserter(parcel.holds));
  *parcel.letter.mutable_spawn() = std::move(spec);
  host_->hand_in({HostRequest::Spawn{callee, std::move(parcel)}});
  return std::make_shared<ActorConnection>(host_, std::move(callee), true);
}

Result<ConnectionPtr> UserPool::start_detached(pb::ActorSpec spec) {
  const std::string name = spec.name();
  pb::Letter request;
  *request.mutable_detach() = std::move(spec);
  TRY(host_->ask(main_host, std::move(request)));
  return connection_by_name(TRY(host_->site().visit(name)), name, wait_for_name);
}

Result<ConnectionPtr> UserPool::reach(const std::string& address) {
  return connection_to(host_, address);
}

Result<ConnectionPtr> UserPool::look_up(const std::string& name) {
  Result<ConnectionPtr> own = connection_by_name(host_, name, 0s);
  if (own || own.error().fault != Fault::rejected) {
    return own;
  }
  const Result<std::shared_ptr<HostAccess>> other = host_->site().visit(name);
  return other ? connection_by_name(*other, name, wait_for_name) : own;
}

Result<> UserPool::run(const detail::MapJob& job) {
  std::shared_ptr<MapActors> none;
  map_actors_.compare_exchange_strong(none, std::make_shared<MapActors>());
  return without_throwing([&] { return map_items(*this, *map_actors_.load(), job); });
}

Future<> UserPool::after(Duration delay, std::function<void()> task) {
  const auto slot = std::make_shared<Slot>(host_);
  const auto run = [task = std::move(task), promise = slot->promise()]() -> Result<> {
    const Result<> ran =
        without_throwing([&] { return promise->ready() ? void() : task(), Result<>(); });
    promise->set(ran.map([] { return Cargo(); }));
    return ran ? ran : fail("a timer threw: {}", ran.error().text());
  };
  host_->hand_in({HostRequest::Task{life().actor(), std::min<Duration>(delay, 24h * 3650), run}});
  return Future<>(slot);
}

void UserPool::log(std::string_view text) {
  const std::string label = own_label();
  write_all(STDOUT_FILENO,
            label.empty() ? fmt::format("{}\n", text) : fmt::format("[{}] {}\n", label, text));
}

void UserPool::report(const std::string& name, double value, std::optional<double> step) {
  Parcel parcel;
  pb::ActorMetric& metric = *parcel.letter.mutable_metric();
  metric.set_name(name);
  metric.set_value(value);
  step ? metric.set_step(*step) : void();
  host_->tell(std::move(parcel));
}

}  // namespace troupe
