#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/scheduler/fitting.hpp"
#include "troupe/time.hpp"

namespace troupe {

struct Token {
  std::uint64_t holder;
  std::uint64_t number;

  friend auto operator<=>(const Token&, const Token&) = default;
};

/// Decides who gets which nodes and devices, and when. A node's id is any unique text.
///
/// Requests that are alike wait in one line, so a decision costs the same however many wait. Lines
/// take turns by priority, then by their user's share of the cluster, then by age. If a line's
/// first request must wait, it reserves nodes, so that it cannot starve. Others may then use only
/// what it will not need on those nodes, or what they are sure to give back in time.
class Placement {
public:
  struct Grant {
    Token token;
    std::vector<pb::Allocation> allocations;
  };

  struct Decisions {
    std::vector<Grant> grants;
    /// Allocations that must be stopped and released, to make room for something more urgent.
    std::vector<Token> preempted;
  };

  void add_node(const std::string& id, pb::NodeInfo info);
  /// Forgets the node, and returns its allocations. Their holders must still release them.
  std::vector<Token> remove_node(const std::string& id);
  /// Returns the allocations that are held on it.
  std::vector<Token> set_draining(const std::string& id, bool draining);
  /// The node's description, with how much of it is allocated.
  [[nodiscard]] pb::NodeInfo describe_node(const std::string& id) const;

  void request(Token token, pb::AllocationRequest request);
  /// Takes on an allocation that a node kept while its link or the coordinator was down.
  void adopt(Token token, const std::string& node, const pb::HeldAllocation& held);
  /// Ends an allocation, or withdraws the request for it.
  void release(Token token);
  void release_all(std::uint64_t holder);

  [[nodiscard]] bool has_queue(const std::string& node_group) const;

  Decisions place(Instant now);
  [[nodiscard]] pb::PendingReason explain(const pb::AllocationRequest& request) const;

private:
  struct Line;

  struct Node {
    std::string id;
    pb::NodeInfo info;
    Capacity free;
    std::map<Token, Capacity> grants = {};

    /// The line that has reserved this node, and what its first request will take here.
    Line* reserved_by = nullptr;
    Capacity reserved = {};
    /// What the reservation leaves over, less what the allocations of `in_surplus` have taken.
    Capacity surplus = {};
    std::set<Token> in_surplus = {};
  };

  struct Line {
    pb::AllocationRequest request;
    /// By order of arrival.
    std::map<std::uint64_t, Token> waiting = {};
    /// The nodes that the first request has reserved, and by when they are sure to be free.
    std::vector<Node*> reserved = {};
    std::optional<Instant> horizon = {};
  };

  using Lines = std::map<std::string, Line>;

  struct Queued {
    Lines::iterator line;
    std::uint64_t arrival;
  };

  /// An allocation that has been granted, and not yet released.
  struct Held {
    std::string user;
    int priority = 0;
    bool preemptible = false;
    std::uint64_t granted = 0;
    Instant ends = Instant::max();
    bool preempted = false;
    std::vector<Node*> nodes = {};
  };

  /// CPUs, memory and devices.
  using Amounts = std::array<double, 3>;

  struct User {
    Amounts held = {};
    std::uint64_t last_served = 0;
  };

  /// Where a request would run. Each share's `offer` is an index into `nodes`.
  struct Plan {
    std::vector<Node*> nodes;
    std::vector<Share> shares;
  };

  /// How much of a node is on offer, or nothing to leave it out.
  using CapacityOf = std::function<std::optional<Capacity>(const Node&)>;

  [[nodiscard]] std::vector<Line*> in_turn();
  std::optional<Plan> plan(const pb::AllocationRequest& request, const CapacityOf& capacity_of,
                           bool generous);
  bool grant_head(Line& line, Instant now, Decisions& decisions);
  [[nodiscard]] static bool must_spare(const Node& node, const Line& line, Instant now);
  void occupy(Token id, Held& grant, Node& node, const Capacity& room);
  void dequeue(Token token);

  /// Reserves nodes for the line's first request. False if other reservations are in its way.
  bool reserve(Line& line, Instant now);
  void preempt_for(Line& line, Instant now, Decisions& decisions);
  void mark_reserved(Line& line, const Plan& plan, Instant now);
  static void unreserve(Line& line);
  static void count(Amounts& amounts, const Capacity& room, int sign);

  std::map<std::string, Node> nodes_;
  Amounts total_ = {};
  Lines lines_;
  std::map<Token, Queued> queued_;
  std::map<Token, Held> grants_;
  /// The priorities of the allocations that may be preempted.
  std::multiset<int> preemptible_;
  std::map<std::string, User> users_;
  std::uint64_t events_ = 0;
};

}  // namespace troupe
