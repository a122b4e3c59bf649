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
/// take turns by priority, then by their user's share of the cluster, then by their run's, then by
/// how long they have waited. The runs within a line take turns in the same way. If a line's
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
  /// Returns whether its trouble has changed. What it holds already, it keeps.
  bool set_health(const std::string& id, const pb::NodeHealth& health);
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
    /// What those need of its descriptors and its disk.
    std::uint64_t processes = 0;
    std::uint64_t disk = 0;

    /// The line that has reserved this node, and what its first request will take here.
    Line* reserved_by = nullptr;
    Capacity reserved = {};
    /// What the reservation leaves over, less what the allocations of `in_surplus` have taken.
    Capacity surplus = {};
    std::set<Token> in_surplus = {};
  };

  /// A run's share of the cluster; when it was last served, or its first request came if that is
  /// later; and when that request came. The least goes first.
  using Turn = std::tuple<std::int64_t, std::uint64_t, std::uint64_t>;
  /// One run's requests in one line.
  struct Requests {
    std::map<std::uint64_t, Token> by_arrival;
    Turn turn;
  };
  struct Line {
    [[nodiscard]] Token first() const { return turns.begin()->second; }

    pb::AllocationRequest request;
    std::map<std::string, Requests> runs = {};
    /// The first request of each of those.
    std::map<Turn, Token> turns = {};
    /// The nodes that the first request has reserved, and by when they are sure to be free.
    std::vector<Node*> reserved = {};
    std::optional<Instant> horizon = {};
  };

  using Lines = std::map<std::string, Line>;

  struct Queued {
    Lines::iterator line;
    std::uint64_t arrival;
    std::string run;
  };
  /// A run that holds or awaits anything.
  struct Run {
    /// The sum of its allocations' shares.
    std::int64_t share = 0;
    std::uint64_t last_served = 0;
    std::size_t grants = 0;
    std::vector<Line*> lines;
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
    std::string run = {};
    /// Its largest share of any one resource, in billionths of the cluster when it was granted.
    std::int64_t share = 0;
    /// As in Requester.
    std::uint32_t processes = 0;
    std::uint64_t disk = 0;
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
  /// Notes a new allocation, which has no room yet.
  Held& add_grant(Token token, const pb::Requester& requester, const std::string& run);
  /// Gives the run its present place in each of its lines, or forgets it if nothing of it is left.
  void reorder(const std::string& run);
  [[nodiscard]] double share_of(const Amounts& held) const;
  /// Whether what the node runs already leaves too few descriptors, or too little disk, for that.
  [[nodiscard]] static bool is_crowded(const Node& node, const pb::Requester& requester);
  /// Why the first node that is not open, or else is crowded, is so.
  [[nodiscard]] std::string explain_closure(const pb::AllocationRequest& request) const;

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
  std::map<std::string, Run> runs_;
  std::uint64_t events_ = 0;
};

}  // namespace troupe
