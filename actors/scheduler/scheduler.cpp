#include "actors/scheduler/scheduler.hpp"

#include <algorithm>

#include "actors/runtime/actor.hpp"
#include "actors/scheduler/placement.hpp"

namespace troupe {
namespace {

class SchedulerActor final : public Actor<Scheduler> {
public:
  using Actor::Actor;

  const char* name() const override { return "scheduler"; }

private:
  struct Member {
    pb::NodeInfo info;
    Agent agent;
  };

  /// By an id that is new for each join, so that a repaired node gets a fresh chance.
  using Members = std::map<std::string, Member>;

  Behavior make_behavior() override {
    return {
        [this](const pb::Join& request, const Agent& agent) {
          join(request.node(), agent);
          return pb::Done();
        },
        [this](const pb::Leave&, const Agent& agent) {
          remove(agent, "left");
          return pb::Done();
        },
        [this](const pb::ListNodes&) { return list_nodes(); },
        [this](const pb::LeaseRequest& request, const LeaseHolder& holder) {
          if (!placement_.request(
                  {enrol(holder), request.lease()}, to_milli_cpus(request.resources().cpus()),
                  {request.avoid_nodes().begin(), request.avoid_nodes().end()}, request.spare()) &&
              !request.avoid_nodes().empty()) {
            pb::LeaseUnplaceable unplaceable;
            unplaceable.set_lease(request.lease());
            send(holder, std::move(unplaceable));
          }
          grant_leases();
        },
        [this](const pb::LeaseRelease& request, const LeaseHolder& holder) {
          placement_.release({enrol(holder), request.lease()});
          grant_leases();
        },
    };
  }

  void release() override {
    members_.clear();
    holders_.clear();
    holder_numbers_.clear();
  }

  Members::iterator find(const Agent& agent) {
    return std::ranges::find_if(members_,
                                [&](const auto& entry) { return entry.second.agent == agent; });
  }

  void join(pb::NodeInfo info, const Agent& agent) {
    if (find(agent) != members_.end()) {
      return;
    }
    const std::string wanted = info.name();
    const auto has_name = [&](const auto& entry) {
      return entry.second.info.name() == info.name();
    };
    for (int copy = 2; std::ranges::any_of(members_, has_name); ++copy) {
      info.set_name(fmt::format("{}-{}", wanted, copy));
    }
    spdlog::info("node {} joined with {} CPUs", info.name(), info.cpus());
    const std::string id = fmt::format("{} {}", info.name(), ++joins_);
    placement_.add_node(id, to_milli_cpus(info.cpus()));
    members_.emplace(id, Member{info, agent});
    watch(agent, [this, agent](const Error&) { remove(agent, "was lost"); });
    grant_leases();
  }

  void remove(const Agent& agent, std::string_view what_happened) {
    const auto member = find(agent);
    if (member == members_.end()) {
      return;
    }
    const std::string reason = fmt::format("node {} {}", member->second.info.name(), what_happened);
    spdlog::info(reason);
    for (const LeaseId lease : placement_.remove_node(member->first)) {
      pb::LeaseRevoked revoked;
      revoked.set_lease(lease.number);
      revoked.set_reason(reason);
      send(holders_.at(lease.holder), std::move(revoked));
    }
    members_.erase(member);
    // A request that waited for room on that node no longer holds up the others.
    grant_leases();
  }

  /// The holder's number. Its leases end with it.
  std::uint64_t enrol(const LeaseHolder& holder) {
    const auto [entry, first] = holder_numbers_.try_emplace(holder, next_holder_);
    const std::uint64_t number = entry->second;
    if (first) {
      holders_.emplace(next_holder_++, holder);
      watch(holder, [this, number](const Error&) {
        holder_numbers_.erase(holders_.extract(number).mapped());
        placement_.release_all(number);
        grant_leases();
      });
    }
    return number;
  }

  void grant_leases() {
    for (const auto& [lease, node_id] : placement_.place()) {
      pb::LeaseGranted granted;
      granted.set_lease(lease.number);
      granted.set_node(members_.at(node_id).info.name());
      granted.set_node_id(node_id);
      send(holders_.at(lease.holder), std::move(granted), members_.at(node_id).agent);
    }
  }

  pb::NodeList list_nodes() const {
    pb::NodeList list;
    for (const auto& [node_id, member] : members_) {
      pb::NodeInfo& info = *list.add_nodes() = member.info;
      info.set_cpus_leased(static_cast<double>(placement_.leased(node_id)) / 1000);
    }
    return list;
  }

  Placement placement_;
  Members members_;
  std::uint64_t joins_ = 0;
  std::map<std::uint64_t, LeaseHolder> holders_;
  std::map<LeaseHolder, std::uint64_t> holder_numbers_;
  std::uint64_t next_holder_ = 0;
};

}  // namespace

Scheduler spawn_scheduler(Services& services) {
  return services.system.spawn<SchedulerActor>(services);
}

}  // namespace troupe
