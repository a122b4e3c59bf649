#include "actors/job/attempt.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "actors/experiment/run_record.hpp"

namespace troupe {

std::string describe_node_failure(const pb::AssignmentState& assignment, const pb::Exit& exit) {
  const std::string& node = assignment.allocations(0).node();
  return exit.cause() == pb::Exit::NOT_STAGED
             ? fmt::format("node {} could not start it: {}", node, exit.detail())
             : fmt::format("on node {}, {}", node, exit.detail());
}

void Attempt::note(const std::string& node, const pb::AssignmentState& assignment, Instant now) {
  pb::AssignmentState& known = assignments_[node];
  // News from a node's earlier link can come late.
  if (known.done() || assignment.exits_size() < known.exits_size()) {
    return;
  }
  for (int i = 0; i < assignment.ranks_size(); ++i) {
    const pb::RankState& was =
        i < known.ranks_size() ? known.ranks(i) : pb::RankState::default_instance();
    if (const pb::RankState& is = assignment.ranks(i);
        is.reports() > was.reports() || is.saved().number() > was.saved().number()) {
      ++reports_;
      last_progress_ = now;
    } else if (is.bytes_printed() > was.bytes_printed()) {
      last_output_ = now;
    }
  }
  if (assignment.checkpoint_writes() > known.checkpoint_writes()) {
    last_output_ = now;
  }
  known = assignment;
  const std::string& name = assignment.allocations(0).node();
  for (const pb::Exit& exit : assignment.exits()) {
    if (exit.cause() == pb::Exit::LEASE_RAN_OUT) {
      cut_short(pb::AttemptRecord::NODE_LOST,
                fmt::format("node {} was cut off for longer than its lease", name), true);
    } else if (exit.cause() == pb::Exit::NODE_LEFT) {
      cut_short(pb::AttemptRecord::NODE_LOST, fmt::format("node {} left", name), true);
    } else if (exit.cause() == pb::Exit::NODE_FAULT) {
      cut_short(pb::AttemptRecord::NODE_LOST, describe_node_failure(assignment, exit), true);
    } else if (exit.cause() == pb::Exit::NOT_STAGED) {
      cut_short(pb::AttemptRecord::NOT_STAGED, describe_node_failure(assignment, exit));
    } else if (!succeeded(exit)) {
      broken_.insert(node);
    }
  }
}

void Attempt::lose(const std::string& node, const std::string& why, bool suspicious) {
  if (const auto assignment = assignments_.find(node);
      assignment != assignments_.end() && !assignment->second.done()) {
    assignment->second.set_done(true);
    // If even its last words are lost, it counts as unfinished.
    assignment->second.set_working(1);
    lost_.insert(node);
    cut_short(pb::AttemptRecord::NODE_LOST, why, suspicious);
  }
}

void Attempt::expect_no_more_nodes() {
  all_reported_ = true;
  if (!whole()) {
    cut_short(pb::AttemptRecord::NODE_LOST, "one of its nodes did not come back", true);
  }
}

void Attempt::cut_short(Reason reason, const std::string& why, bool suspicious) {
  // Ranks that lose a peer fail before anyone knows why, so this outweighs an earlier failure.
  cut_ = cut_.value_or(Cut{reason, why, suspicious});
}

// ---- Orders

void Attempt::give_orders(std::map<std::string, pb::Orders>& orders, bool stop_all) {
  const auto stop = [&](const std::string& node) {
    if (!assignments_.at(node).done() && told_to_stop_.insert(node).second) {
      hung_after_ ? orders[node].add_hung(id_.token()) : orders[node].add_stop(id_.token());
    }
  };
  relay_mirror_steps(orders);
  if (stop_all || decided()) {
    for (const auto& [node, assignment] : assignments_) {
      stop(node);
      if (stop_all && !assignment.done() && told_of_ending_.insert(node).second) {
        orders[node].add_ending(id_.token());
      }
    }
    return;
  }
  for (const Nodes& world : worlds_) {
    if (std::ranges::any_of(world, [this](const auto& node) { return broken_.contains(node); })) {
      std::ranges::for_each(world, stop);
    } else {
      order_rendezvous(world, orders);
    }
  }
  if (worlds_.empty() && id_.parts() > 1 && whole() && told_to_meet_.empty()) {
    Nodes all;
    for (const auto& [node, assignment] : assignments_) {
      all.push_back(node);
    }
    order_rendezvous(all, orders);
  }
}

void Attempt::order_rendezvous(const Nodes& world, std::map<std::string, pb::Orders>& orders) {
  if (told_to_meet_.contains(world.front()) ||
      !std::ranges::all_of(
          world, [this](const auto& node) { return assignments_.at(node).has_endpoint(); })) {
    return;
  }
  pb::Rendezvous rendezvous;
  rendezvous.set_token(id_.token());
  for (const std::string& node : world) {
    *rendezvous.add_endpoints() = assignments_.at(node).endpoint();
  }
  std::ranges::sort(*rendezvous.mutable_endpoints(), {},
                    [](const auto& endpoint) { return endpoint.ranks(0); });
  for (const std::string& node : world) {
    told_to_meet_.insert(node);
    *orders[node].add_meet() = rendezvous;
  }
}

void Attempt::relay_mirror_steps(std::map<std::string, pb::Orders>& orders) {
  if (id_.parts() == 1 || (!whole() && !all_reported_)) {
    return;
  }
  pb::MirrorSteps steps;
  steps.set_token(id_.token());
  steps.set_reached_by_all(whole() ? std::numeric_limits<std::uint64_t>::max() : 0);
  steps.set_all_ended(true);
  steps.set_in_doubt(!whole());
  bool wanted = false;
  for (const auto& [node, assignment] : assignments_) {
    const pb::MirrorStep& step = assignment.mirror_step();
    wanted |= assignment.has_mirror_step();
    steps.set_reached_by_any(std::max(steps.reached_by_any(), step.reached()));
    steps.set_reached_by_all(std::min(steps.reached_by_all(), step.reached()));
    steps.set_called_off(std::max(steps.called_off(), step.called_off()));
    // A node that was lost is done without having said how its processes ended.
    steps.set_all_ended(steps.all_ended() && (step.ended() || assignment.done()));
    steps.set_in_doubt(steps.in_doubt() || step.in_doubt() || (assignment.done() && !step.ended()));
  }
  if (std::string news = steps.SerializeAsString(); wanted && news != told_steps_) {
    told_steps_ = std::move(news);
    for (const auto& [node, assignment] : assignments_) {
      if (!assignment.done()) {
        *orders[node].add_mirror() = steps;
      }
    }
  }
}

void Attempt::repeat_orders() {
  told_steps_.clear();
  told_of_ending_.clear();
  told_to_meet_.clear();
  told_to_stop_.clear();
}

// ---- Where it stands

bool Attempt::decided() const {
  return cut_ || hung_after_ || (!broken_.empty() && !id_.check()) ||
         (whole() && std::ranges::all_of(assignments_, [](const auto& assignment) {
            return assignment.second.working() == 0;
          }));
}

bool Attempt::over() const {
  return (whole() || all_reported_) &&
         std::ranges::all_of(assignments_,
                             [](const auto& assignment) { return assignment.second.done(); });
}

bool Attempt::winding_up() const {
  return std::ranges::any_of(
      assignments_, [](const auto& assignment) { return !assignment.second.exits().empty(); });
}

void Attempt::watch_for_hang(const pb::Job& job, bool expects_reports, Instant now) {
  const bool by_output = reports_ == 0 && !expects_reports && last_output_ != Instant();
  const double until_first =
      job.has_start_timeout() ? job.start_timeout() : 10 * job.hang_timeout();
  const double limit = reports_ > 0 || by_output ? job.hang_timeout() : until_first;
  const Instant last = std::max(last_output_, last_progress_);
  if (now - last > from_seconds(limit) && !decided() && !id_.check()) {
    hung_after_ = limit;
  }
}

std::optional<double> Attempt::furthest_step() const {
  std::optional<double> furthest;
  for (const auto& [node, assignment] : assignments_) {
    for (const pb::RankState& rank : assignment.ranks()) {
      if (rank.has_step()) {
        furthest = std::max(furthest, std::optional(static_cast<double>(rank.step())));
      }
      for (const pb::Reading& reading : rank.readings()) {
        if (reading.count() > 0 && reading.axis() != pb::Reading::COUNT) {
          furthest = std::max(furthest, std::optional<double>(reading.last_step()));
        }
      }
    }
  }
  return furthest;
}

bool Attempt::has_saved() const {
  return checkpoint() || std::ranges::any_of(assignments_, [](const auto& assignment) {
           return assignment.second.mirrored();
         });
}

const pb::RankState* Attempt::leader() const {
  const pb::RankState* lowest = nullptr;
  for (const auto& [node, assignment] : assignments_) {
    for (const pb::RankState& rank : assignment.ranks()) {
      if (rank.reports() > 0 && (lowest == nullptr || rank.rank() < lowest->rank())) {
        lowest = &rank;
      }
    }
  }
  return lowest;
}

std::optional<pb::SavedState> Attempt::checkpoint() const {
  std::optional<pb::SavedState> oldest;
  std::uint32_t parts = 0;
  for (const auto& [node, assignment] : assignments_) {
    for (const pb::RankState& rank : assignment.ranks()) {
      if (rank.has_saved() && rank.rank() < rank.saved().parts()) {
        ++parts;
        oldest = oldest && oldest->number() <= rank.saved().number() ? oldest : rank.saved();
      }
    }
  }
  return oldest && oldest->parts() == parts ? oldest : std::nullopt;
}

}  // namespace troupe
