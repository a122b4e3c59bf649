// A pool manager for a queue that is a folder. Each file in it asks for a machine, and holds its
// worker's arguments, one on each line. The test plays the system that runs them.

#include <troupe/troupe.hpp>

#include <cstdlib>

namespace {

class FolderQueue final : public troupe::PoolManager {
public:
  [[nodiscard]] troupe::PoolTraits pool_traits() const override {
    return {troupe::PoolTraits::Nodes::machines};
  }

  troupe::Result<> prepare_machines(const troupe::MachineOrder& order) override {
    order_ = order;
    queue_ = order.folder / "queue";
    return order.cpus > 8 ? troupe::bad_input("no machine has so many CPUs") : troupe::Result<>();
  }

  troupe::Result<std::vector<troupe::MachineStatus>> list_machines() override {
    if (std::filesystem::exists(order_.folder / "crash")) {
      std::_Exit(7);
    }
    std::vector<troupe::MachineStatus> machines;
    for (const auto& entry : std::filesystem::directory_iterator(queue_)) {
      machines.push_back({entry.path().filename()});
    }
    return machines;
  }

  troupe::Result<> start_machines(const std::string& /*host*/, unsigned count) override {
    for (; count > 0; --count) {
      const std::string name = "machine" + std::to_string(++started_);
      std::string lines = "--name=" + name + "\n--key-file=" + order_.key_file.string();
      for (const std::string& word : order_.worker_arguments(order_.addresses, true)) {
        lines += word == "worker" ? "" : '\n' + word;
      }
      TROUPE_TRY(order_.run({"sh", "-c", "cat > request && mv request queue/" + name}, lines));
    }
    return {};
  }

  troupe::Result<> release_machine(const std::string& name) override {
    std::filesystem::remove(queue_ / name);
    return {};
  }

  troupe::Result<> release_all_machines() override {
    TROUPE_TRY(order_.run({"sh", "-c", "rm -f queue/*"}));
    return {};
  }

  [[nodiscard]] std::string describe_machines(unsigned count) const override {
    return fmt::format("{} of {} CPUs\n", count, order_.cpus);
  }

private:
  troupe::MachineOrder order_;
  troupe::Path queue_;
  unsigned started_ = 0;
};

/// Overrides nothing, so its `place` starts no node.
class Idle final : public troupe::PoolManager {};

}  // namespace

TROUPE_PLUGIN(registry) {
  registry.add<troupe::PoolManager, troupe::NoParams, FolderQueue>("folder_queue");
  registry.add<troupe::PoolManager, troupe::NoParams, Idle>("idle");
}
