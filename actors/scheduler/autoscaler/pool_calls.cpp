#include "actors/scheduler/autoscaler/pool_calls.hpp"

#include <unistd.h>

#include "actors/base/machine.hpp"
#include "actors/base/output.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/bundle.hpp"
#include "actors/process/losses.hpp"
#include "actors/process/plugins.hpp"
#include "actors/scheduler/autoscaler/node_group.hpp"
#include "actors/scheduler/autoscaler/placed_nodes.hpp"

namespace troupe {
namespace {

constexpr Duration helper_ending_time = 3s;

/// One run's manager. If the run has a node group, that keeps the machines, and the run's workers
/// only queue for them. Otherwise the manager places each worker.
class ManagedPool {
public:
  ManagedPool(const Registry& registry, pb::PoolManagerSetup setup)
      : registry_(registry), setup_(std::move(setup)) {}

  Result<pb::PoolNews> answer(const pb::PoolCall& call) {
    if (!placed_) {
      TRY(open());
    }
    pb::PoolNews news;
    if (node_group_) {
      TRY(call.has_release() ? node_group_->release_all() : Result<>());
      return call.has_check() ? node_group_->check(call.check(), Clock::now()) : news;
    }
    if (call.has_place()) {
      *news.mutable_placed() = TRY(placed_->place_worker(call.place().slot()));
    } else if (call.has_check()) {
      TRY(placed_->collect_exits(news));
    } else if (const auto workers = manager_->default_workers(order_.cpus)) {
      news.mutable_shape()->set_workers(std::max(1U, *workers));
    }
    return news;
  }

private:
  Result<> open() {
    const pb::RunSpec& spec = setup_.spec();
    order_ = order_for(spec, setup_.listening(), setup_.run_folder());
    manager_ = TRY(registry_.make<PoolManager>(spec.experiment().pool()));
    TRY(manager_->prepare_machines(order_));
    const NodeGroupSize size = spec.node_group().empty()
                                   ? NodeGroupSize()
                                   : TRY(NodeGroupSize::of(spec, manager_->machine_hosts().size()));
    placed_ = std::make_unique<PlacedNodes>(*manager_, order_, setup_.listening());
    if (!spec.node_group().empty()) {
      const bool has_machines = manager_->pool_traits().nodes == PoolTraits::Nodes::machines;
      node_group_.emplace(has_machines ? *manager_ : *placed_, size, spec.experiment().pool());
    }
    return {};
  }

  const Registry& registry_;
  pb::PoolManagerSetup setup_;
  MachineOrder order_;
  std::unique_ptr<PoolManager> manager_;
  std::unique_ptr<PlacedNodes> placed_;
  std::optional<NodeGroup> node_group_;
};

class PoolHelper {
public:
  explicit PoolHelper(pb::PoolManagerSetup setup) : setup_(std::move(setup)) {}
  PoolHelper(const PoolHelper&) = delete;
  PoolHelper& operator=(const PoolHelper&) = delete;
  ~PoolHelper() {
    socket_.close();
    program_.stop(helper_ending_time);
  }

  Result<pb::PoolNews> answer(const pb::PoolCall& call) {
    if (!socket_) {
      TRY(start());
    }
    pb::PoolNews news;
    if (!send_message(socket_.get(), call) ||
        program_.wait(Instant::max(), socket_.get()) != Program::Event::readable ||
        !receive_message(socket_.get(), news)) {
      program_.stop(helper_ending_time);
      return ended_badly(Fault::lost, "the process that runs the pool manager", program_);
    }
    return news.has_error() ? Result<pb::PoolNews>(fail("{}", news.error())) : news;
  }

private:
  Result<> start() {
    workplace_.folder = std::filesystem::current_path();
    workplace_.environment = current_environment();
    workplace_.print = [](std::string_view text) { Output::of(STDERR_FILENO).say(text); };
    auto [ours, theirs] = TRY(socket_pair());
    TRY(program_.start({own_executable(), std::string(pool_manager_role)},
                       std::array{theirs.get()}));
    theirs.close();
    socket_ = std::move(ours);
    send_message(socket_.get(), std::exchange(setup_, {}));
    return {};
  }

  pb::PoolManagerSetup setup_;
  Workplace workplace_;
  Program program_{workplace_};
  Fd socket_;
};

}  // namespace

PoolCalls calls_here(const Registry& registry, pb::PoolManagerSetup setup) {
  return std::bind_front(&ManagedPool::answer,
                         std::make_shared<ManagedPool>(registry, std::move(setup)));
}

PoolCalls calls_in_helper(pb::PoolManagerSetup setup) {
  return std::bind_front(&PoolHelper::answer, std::make_shared<PoolHelper>(std::move(setup)));
}

Result<int> run_pool_manager(Registry& registry) {
  const Fd parent = TRY(take_parent_socket());
  pb::PoolManagerSetup setup;
  receive_message(parent.get(), setup);
  for (const pb::Plugin& plugin : setup.plugins()) {
    TRY(load_plugin(plugin, registry));
  }
  setup.clear_plugins();
  ManagedPool pool(registry, std::move(setup));
  for (pb::PoolCall call; receive_message(parent.get(), call);) {
    const Result<pb::PoolNews> news = without_throwing([&] { return pool.answer(call); });
    pb::PoolNews failed;
    failed.set_error(news ? "" : news.error().text());
    send_message(parent.get(), news ? *news : failed);
  }
  return 0;
}

}  // namespace troupe
