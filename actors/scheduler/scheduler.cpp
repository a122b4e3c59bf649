#include "actors/scheduler/scheduler.hpp"

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/scheduler/own_devices.hpp"
#include "actors/scheduler/placement.hpp"

namespace troupe {
namespace {

/// How often a run that waits for another run's device looks whether it is free.
constexpr Duration device_poll = 200ms;

class SchedulerActor final : public Actor<Scheduler> {
public:
  using Actor::Actor;

  const char* name() const override { return "scheduler"; }

private:
  struct Member {
    std::string name;
    std::string incarnation;
    bool local;
    Client link;
  };

  /// By `node_id`, which is new for each join, so that a repaired node gets a fresh chance.
  using Members = std::map<std::string, Member>;

  Behavior make_behavior() override {
    return {
        [this](const pb::Join& request, const Client& link, const AllocationHolder& holder) {
          join(request, link, enrol(holder));
        },
        [this](const pb::Leave&, const Client& link) {
          remove_if([&](const Member& member) { return member.link == link; }, false);
          return pb::Done();
        },
        [this](const pb::ListNodes& question) {
          pb::NodeList list = list_nodes("", question.node_group());
          list.set_queued(!question.node_group().empty() &&
                          placement_.has_queue(question.node_group()));
          return list;
        },
        [this](const pb::Drain& request) -> Later<pb::NodeList> {
          answer_later<pb::NodeList>()(drain(request));
          return {};
        },
        [this](const pb::NodeHealth& health) { note_health(health); },
        [this](const pb::ExplainAllocation& question) {
          return own_devices_.explain(question.request());
        },
        [this](const pb::AllocationRequest& request, const AllocationHolder& holder) {
          own_devices_.note(request);
          placement_.request({enrol(holder), request.token()}, request);
          if (!request.avoid_nodes().empty() && placement_.explain(request).impossible()) {
            pb::AllocationUnplaceable unplaceable;
            unplaceable.set_token(request.token());
            send(holder, std::move(unplaceable));
          }
          decide_soon();
        },
        [this](const pb::AllocationRelease& request, const AllocationHolder& holder) {
          placement_.release({enrol(holder), request.token()});
          decide_soon();
        },
    };
  }

  void release() override {
    members_.clear();
    holders_.clear();
    holder_numbers_.clear();
  }

  void join(const pb::Join& request, const Client& link, std::uint64_t holder) {
    const std::string id = node_id(request.incarnation(), request.session());
    if (members_.contains(id)) {
      return;
    }
    // Its old link may not have been found dead yet.
    remove_if(
        [&](const Member& member) {
          return lineage_of(member.incarnation) == lineage_of(request.incarnation());
        },
        true);
    pb::NodeInfo info = request.node();
    const auto has_name = [&](const auto& entry) {
      return !info.local() && !entry.second.local && entry.second.name == info.name();
    };
    for (int copy = 2; std::ranges::any_of(members_, has_name); ++copy) {
      info.set_name(fmt::format("{}-{}", request.node().name(), copy));
    }
    if (!info.local()) {
      spdlog::info("node {} joined with {} CPUs", info.name(), info.cpus());
      info.set_draining(drained_.contains(info.name()));
    }
    members_.emplace(id, Member{info.name(), request.incarnation(), info.local(), link});
    own_devices_.add_node(id, info);
    placement_.add_node(id, std::move(info));
    for (const pb::HeldAllocation& held : request.held()) {
      placement_.adopt({holder, held.token()}, id, held);
    }
    watch(link, [this, link](const Error&) {
      remove_if([&](const Member& member) { return member.link == link; }, true);
    });
    decide_soon();
  }

  void remove_if(const std::function<bool(const Member&)>& gone, bool lost) {
    for (auto member = members_.begin(); member != members_.end();) {
      if (!gone(member->second)) {
        ++member;
        continue;
      }
      const std::string reason =
          fmt::format("node {} {}", member->second.name, lost ? "was lost" : "left");
      spdlog::info(reason);
      pb::AllocationRevoked revoked;
      revoked.set_node_lost(lost);
      own_devices_.remove_node(member->first);
      revoke(placement_.remove_node(member->first), reason, revoked);
      member = members_.erase(member);
    }
    // A request that waited for room on that node no longer holds up the others.
    decide_soon();
  }

  Result<pb::NodeList> drain(const pb::Drain& request) {
    const auto member = std::ranges::find_if(members_, [&](const auto& entry) {
      return !entry.second.local && entry.second.name == request.node();
    });
    if (member == members_.end() && !request.remembered() && !drained_.contains(request.node())) {
      std::vector<std::string> names;
      for (const pb::NodeList all = list_nodes(""); const pb::NodeInfo& node : all.nodes()) {
        names.push_back(node.name());
      }
      return bad_input("there is no node {}; {}", quote(request.node()),
                       names.empty() ? "none has joined" : suggest(request.node(), names));
    }
    drained_.insert(request.node());
    if (request.undo()) {
      drained_.erase(request.node());
    }
    if (member != members_.end()) {
      const std::vector<Token> held = placement_.set_draining(member->first, !request.undo());
      pb::AllocationRevoked revoked;
      revoked.set_drained(true);
      revoke(request.undo() ? std::vector<Token>() : held,
             fmt::format("node {} is being drained", request.node()), revoked);
      decide_soon();
    }
    return list_nodes(request.node());
  }

  void note_health(const pb::NodeHealth& health) {
    const auto member = members_.find(health.node_id());
    if (member == members_.end()) {
      return;
    }
    if (placement_.set_health(member->first, health)) {
      spdlog::info("node {} {}{}", member->second.name,
                   health.trouble().empty() ? "takes work again" : "is set aside, as ",
                   health.trouble());
    }
    decide_soon();
  }

  /// `revoked` says of what kind the reason is.
  void revoke(const std::vector<Token>& grants, const std::string& reason,
              pb::AllocationRevoked revoked) {
    revoked.set_reason(reason);
    for (const Token token : grants) {
      revoked.set_token(token.number);
      send(holders_.at(token.holder), revoked);
    }
  }

  /// Returns the holder's number, and arranges for its allocations to be released when it ends.
  std::uint64_t enrol(const AllocationHolder& holder) {
    const auto [entry, first] = holder_numbers_.try_emplace(holder, next_holder_);
    const std::uint64_t number = entry->second;
    if (first) {
      holders_.emplace(next_holder_++, holder);
      watch(holder, [this, number](const Error&) {
        holder_numbers_.erase(holders_.extract(number).mapped());
        placement_.release_all(number);
        decide_soon();
      });
    }
    return number;
  }

  /// Places requests after the messages that are already in the mailbox, once for all of them.
  void decide_soon() {
    if (!std::exchange(deciding_, true)) {
      soon([this] { decide(); });
    }
  }

  void decide() {
    deciding_ = false;
    const Placement::Decisions decisions = own_devices_.place(now());
    if (own_devices_.is_waiting() && !std::exchange(polling_, true)) {
      after(device_poll, [this] {
        polling_ = false;
        decide_soon();
      });
    }
    for (const auto& [token, allocations] : decisions.grants) {
      pb::AllocationGranted granted;
      granted.set_token(token.number);
      granted.mutable_allocations()->Assign(allocations.begin(), allocations.end());
      send(holders_.at(token.holder), std::move(granted));
    }
    pb::AllocationRevoked revoked;
    revoked.set_preempted(true);
    revoke(decisions.preempted, "a more urgent run needs its place", revoked);
  }

  /// Lists the nodes of that name, or all of them if it is empty.
  pb::NodeList list_nodes(const std::string& name, const std::string& node_group = "") const {
    std::map<std::string, std::string> ids;
    for (const auto& [id, member] : members_) {
      if (!member.local && (name.empty() || member.name == name)) {
        ids.emplace(member.name, id);
      }
    }
    pb::NodeList list;
    for (const auto& [unused, id] : ids) {
      if (pb::NodeInfo node = placement_.describe_node(id);
          node_group.empty() || node.node_group() == node_group) {
        *list.add_nodes() = std::move(node);
      }
    }
    return list;
  }

  Placement placement_;
  OwnDevices own_devices_{placement_};
  Members members_;
  /// Drained nodes by name, so that one stays drained when it joins again.
  std::set<std::string> drained_;
  std::map<std::uint64_t, AllocationHolder> holders_;
  std::map<AllocationHolder, std::uint64_t> holder_numbers_;
  std::uint64_t next_holder_ = 0;
  bool deciding_ = false;
  bool polling_ = false;
};

}  // namespace

Scheduler spawn_scheduler(Services& services) {
  return services.system.spawn<SchedulerActor>(services);
}

}  // namespace troupe
