#include "actors/scheduler/autoscaler/placed_nodes.hpp"

namespace troupe {

Result<pb::Placed> PlacedNodes::place_worker(unsigned slot) {
  slot_ = slot;
  name_ = fmt::format("{}-{}", order_.node_group, ++placings_);
  pb::Placed placed;
  // An allocation may land on any node, so this slot's node may be serving another slot's worker.
  placed.set_place(static_cast<pb::Placed::Place>(
      has_node(slot) ? Place::leased_node : TRY(manager_.place(slot, *this))));
  placed.set_has_nodes(!names_.empty());
  return placed;
}

Result<> PlacedNodes::collect_exits(pb::PoolNews& news) {
  for (const MachineStatus& machine : TRY(list_machines())) {
    for (const auto& [slot, name] : names_) {
      if (name == machine.name && machine.state == MachineStatus::State::ended) {
        pb::NodeExited& exit = *news.add_exits();
        exit.set_slot(slot);
        exit.set_how("had a node whose command " + machine.trouble);
      }
    }
  }
  return {};
}

Result<> PlacedNodes::start_machines(const std::string& /*host*/, unsigned count) {
  for (unsigned slot = 0; count > 0; ++slot) {
    if (!has_node(slot)) {
      TRY(place_worker(slot));
      if (!names_.contains(slot) || names_.at(slot) != name_) {
        return fail(
            "the pool manager started no node for slot {}. A job, or a range of workers, runs only "
            "on nodes that `place` starts; for those that have joined, use the `cluster` pool",
            slot);
      }
      --count;
    }
  }
  return {};
}

std::vector<std::string> PlacedNodes::join_command() const {
  if (order_.node_group.empty()) {
    std::vector<std::string> words(listening_.join_command().begin(),
                                   listening_.join_command().end());
    words.push_back(fmt::format("--cpus={}", order_.cpus));
    return words;
  }
  std::vector<std::string> words = order_.worker_arguments(order_.addresses, true);
  words.insert(words.begin(), order_.program);
  words.insert(words.end(),
               {"--key-file=" + order_.key_file.string(), "--name=" + name_, "--foreground"});
  return words;
}

Result<> PlacedNodes::start(const std::vector<std::string>& command) {
  if (command.empty()) {
    return fail("the command that starts a node is empty");
  }
  TRY(start_shell(name_, "", command, "/dev/null"));
  names_[slot_] = name_;
  return {};
}

bool PlacedNodes::has_node(unsigned slot) {
  return names_.contains(slot) && is_running(names_.at(slot));
}

}  // namespace troupe
