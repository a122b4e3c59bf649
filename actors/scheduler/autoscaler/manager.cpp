#include "actors/scheduler/autoscaler/manager.hpp"

#include "actors/base/machine.hpp"
#include "actors/process/losses.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/runtime/spawner.hpp"
#include "troupe/pool_manager.hpp"

namespace troupe {
namespace {

constexpr Duration check_interval = 250ms;

/// The manager and its nodes' commands. Everything here runs on one thread.
class Machines final : private NodeStarter {
public:
  Machines(const Registry& registry, pb::ManagerParams params)
      : registry_(registry), params_(std::move(params)) {
    workplace_.folder = params_.folder();
    workplace_.environment = current_environment();
  }

  Result<pb::PoolShape> describe() {
    manager_ = TRY(registry_.make<PoolManager>(params_.pool()));
    pb::PoolShape shape;
    if (const auto workers = manager_->default_workers(params_.pool().resources().cpus())) {
      shape.set_workers(std::max(1U, *workers));
    }
    return shape;
  }

  Result<pb::Placed> place(unsigned slot) {
    // A lease may land on any node, so this slot's node may be serving another slot's worker.
    const auto node = nodes_.find(slot);
    const bool has_node =
        node != nodes_.end() && node->second->wait(Clock::now()) != Program::Event::exited;
    slot_ = slot;
    pb::Placed placed;
    placed.set_place(static_cast<pb::Placed::Place>(has_node ? Place::leased_node
                                                             : TRY(manager_->place(slot, *this))));
    placed.set_has_nodes(!nodes_.empty());
    return placed;
  }

  /// Also drains what the commands print, so that they never block on it.
  Result<std::vector<pb::NodeExited>> reap() {
    std::vector<pb::NodeExited> exits;
    std::erase_if(nodes_, [&](const auto& entry) {
      const auto& [slot, program] = entry;
      if (program->wait(Clock::now()) != Program::Event::exited) {
        return false;
      }
      exits.emplace_back().set_slot(slot);
      exits.back().set_how(
          ended_badly(Fault::lost, "had a node whose command", *program).value().text());
      return true;
    });
    return exits;
  }

private:
  [[nodiscard]] std::vector<std::string> join_command() const override {
    return {params_.join_command().begin(), params_.join_command().end()};
  }

  Result<> start(const std::vector<std::string>& command) override {
    if (command.empty()) {
      return fail("the command that starts a node is empty");
    }
    nodes_.erase(slot_);
    auto program = std::make_unique<Program>(workplace_);
    TRY(program->start(command));
    nodes_.emplace(slot_, std::move(program));
    return {};
  }

  const Registry& registry_;
  pb::ManagerParams params_;
  Workplace workplace_;
  std::unique_ptr<PoolManager> manager_;
  std::map<unsigned, std::unique_ptr<Program>> nodes_;
  unsigned slot_ = 0;
};

class ManagerActor final : public Actor<Manager> {
public:
  ManagerActor(caf::actor_config& config, Services& node, const pb::ManagerParams& params)
      : Actor(config, node), machines_(std::make_shared<Machines>(node.registry, params)) {}

  const char* name() const override { return "pool manager"; }

private:
  Behavior make_behavior() override {
    thread_ = make_executor("pool manager");
    return {
        [this](const pb::DescribePool&, const ManagerOwner& owner) -> Later<pb::PoolShape> {
          owner_ = owner;
          offload(
              *thread_, [machines = machines_] { return machines->describe(); },
              answer_later<pb::PoolShape>());
          return {};
        },
        [this](const pb::PlaceWorker& request) -> Later<pb::Placed> {
          offload(
              *thread_,
              [machines = machines_, slot = request.slot()] { return machines->place(slot); },
              [this, answer = answer_later<pb::Placed>()](const Result<pb::Placed>& placed) {
                answer(placed);
                if (placed && placed->has_nodes() && !std::exchange(watching_, true)) {
                  watch_nodes();
                }
              });
          return {};
        },
    };
  }

  void watch_nodes() {
    offload(
        *thread_, [machines = machines_] { return machines->reap(); },
        [this](const Result<std::vector<pb::NodeExited>>& exits) {
          for (const pb::NodeExited& exit : exits.value()) {
            send(owner_, exit);
          }
          after(check_interval, [this] { watch_nodes(); });
        });
  }

  void release() override {
    if (thread_) {
      // Ending the nodes waits for them.
      thread_->post([last_use = std::move(machines_)] {});
    }
    thread_.reset();
    owner_ = nullptr;
  }

  std::shared_ptr<Machines> machines_;
  std::unique_ptr<Executor> thread_;
  ManagerOwner owner_;
  bool watching_ = false;
};

}  // namespace

void register_manager(Registry& registry) {
  add_actor_type<ManagerActor, pb::ManagerParams>(registry, manager_type);
}

}  // namespace troupe
