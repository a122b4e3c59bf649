#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/directory/letters.hpp"
#include "actors/tasks/frames.hpp"
#include "troupe/time.hpp"

namespace troupe {

/// By name: "CPU", "GPU", "memory" in bytes, and the user's own.
using Amounts = std::map<std::string, double>;
using Labels = std::map<std::string, std::string>;

/// What a task, an actor or a bundle asks for.
struct Demand {
  Amounts amounts = {};
  Labels labels = {};
  std::string gpu_kind = {};
  /// The label `node` counts only while that node is there.
  bool soft = false;
  /// Each that asks for this should go to another node than the last.
  bool spread = false;
  /// It may outlive its script, and so cannot use what a script has offered.
  bool lasting = false;
  /// If it is set, the amounts come from that placement group's bundle, or from any with -1.
  RefId group = 0;
  std::int64_t bundle = -1;

  /// For people, and equal for equal demands.
  [[nodiscard]] std::string text() const;
};

struct NodeOffer {
  std::string name;
  std::string host = {};
  Amounts total = {};
  /// What the scheduler has given to nobody.
  Amounts free = {};
  Labels labels = {};
  /// When it was last in the coordinator's list.
  Instant listed = {};
  /// It takes no new work at present. What only it could run waits for it.
  bool set_aside = false;
};

/// Amounts that have been set aside.
struct Grant {
  std::uint64_t pool = 0;
  /// The agent that can use them.
  HostId host = 0;
  Amounts amounts = {};
  /// Their places among that agent's GPUs.
  std::vector<std::uint32_t> gpus = {};
};

/// Deals out a Python run's CPUs, GPUs and memory.
///
/// A *share* is what one agent has: the machine of an embedded script, or an allocation on a
/// cluster. Asking the scheduler for each task would be far too slow. So this asks for shares while
/// work waits, runs any number of tasks in each, and gives back those that stay idle.
class ShareTable {
public:
  struct Outputs {
    /// Either `add` or `lose` follows.
    std::function<void(std::uint64_t share, const Demand&)> wish;
    std::function<void(std::uint64_t share)> release;
    /// A script shares its machine's GPUs with other runs. This takes one, by its place among the
    /// first `own_gpus`, unless one of those has it.
    std::function<bool(std::size_t gpu)> claim_gpu = [](std::size_t) { return true; };
    /// Lets other runs have all but these.
    std::function<void(const std::set<std::size_t>& gpus)> keep_gpus = [](const auto&) {};
    std::size_t own_gpus = 0;
  };

  using HasWorker = std::function<bool(const Grant&)>;

  enum class Supply : std::uint8_t {
    one_machine,
    cluster,
    /// Machines of its own, of which more may come.
    node_group,
  };

  enum class Strategy : std::uint8_t { pack, spread, strict_pack, strict_spread };

  ShareTable(Supply supply, Outputs outputs) : supply_(supply), outputs_(std::move(outputs)) {}

  void set_time(Instant now) { now_ = now; }
  void set_nodes(std::vector<NodeOffer> nodes);
  /// Their `free` includes what this run has and does not use.
  [[nodiscard]] std::vector<NodeOffer> nodes() const;
  [[nodiscard]] bool is_elastic() const { return supply_ != Supply::one_machine; }
  [[nodiscard]] double cpus() const;
  /// Whether the latest demand for GPUs that would have fitted was kept waiting by other runs.
  [[nodiscard]] bool waits_for_other_runs() const { return waits_for_other_runs_; }

  /// False unless that share is still awaited.
  bool add(std::uint64_t share, HostId host, const std::string& node);
  /// A share that a script brings.
  void offer(HostId host, const std::string& node, const Amounts& amounts);
  [[nodiscard]] bool has(std::uint64_t share) const { return shares_.contains(share); }
  /// Returns its agent, if it had one.
  std::optional<HostId> lose(std::uint64_t share);
  /// The scheduler will not give that share.
  void refuse(std::uint64_t share, const Error& why);
  void lose_host(HostId host);

  /// Names a node, if the demand should go to each in turn.
  [[nodiscard]] Demand steer(Demand demand, bool for_actor);
  /// While a node is short, it grants only what `has_worker` can use without a new process.
  std::optional<Grant> take(const Demand& demand, const HasWorker& has_worker = {});
  /// Call this again and again while `count` of them wait. Fails if they would wait for ever.
  Result<> want(Demand& demand, std::size_t count);
  void give_back(const Grant& grant);
  /// With `sign` 1, others may use the grant's CPUs. With -1, it has them again.
  void lend_cpus(const Grant& grant, int sign);

  [[nodiscard]] std::size_t grants() const;

  /// That node is *short*: it lacks what a new process needs, such as descriptors. It is asked for
  /// none for a while, which grows. With no name, no share is asked for. Returns whether it is
  /// news.
  bool note_shortage(const std::string& node);
  [[nodiscard]] bool has_shortage() const { return !shortages_.empty(); }

  void add_group(RefId id, std::vector<Demand> bundles, Strategy strategy);
  /// Returns whether all of its bundles are reserved now.
  Result<bool> reserve(RefId id);
  void remove_group(RefId id);
  /// Empty for a bundle that is not reserved.
  [[nodiscard]] std::vector<std::string> nodes_of_group(RefId id) const;

  /// Gives back what is idle. With `has_objects`, each node keeps an agent, whose store has them.
  /// Returns the agents that have gone with that.
  std::vector<HostId> tick(bool has_objects);

private:
  /// A share or a bundle, from which grants are taken.
  struct Pool {
    HostId host = 0;
    std::string node;
    Amounts total;
    Amounts free;
    /// What is left of each GPU.
    std::map<std::uint32_t, double> gpus;
    std::size_t grants = 0;
    Instant idle_since;
    /// Set for a bundle that is no longer reserved. This goes back with the last of its grants.
    std::optional<Grant> owed = {};
  };

  struct Share {
    /// What it was wished for.
    Demand demand;
    /// The text of the demand that it is to serve, and when that last waited.
    std::string purpose;
    Instant wanted_at = {};
    bool offered = false;
    /// When it is given up unless it has come, as its node was only a guess.
    Instant awaited_until = Instant::max();
  };

  struct Group {
    std::vector<Demand> bundles;
    Strategy strategy = Strategy::pack;
    /// For each bundle: the pool that it is, and what that has been taken from.
    std::vector<std::optional<std::pair<std::uint64_t, Grant>>> reserved;
  };

  struct Refusal {
    Instant first;
    Instant last;
    Error why;
  };

  struct Shortage {
    Duration pause = {};
    Instant until = {};
  };

  Pool& add_pool(std::uint64_t number, HostId host, const std::string& node,
                 const Amounts& amounts);
  [[nodiscard]] bool suits(const Share& share, const Pool& pool, const Demand& demand) const;
  std::optional<Grant> take_from(std::uint64_t number, const Amounts& amounts,
                                 const HasWorker& has_worker);
  /// Empty if there are too few.
  std::vector<std::uint32_t> take_gpus(Pool& pool, double amount);
  void release_idle_gpus();
  [[nodiscard]] Result<> check_bundles(const Demand& demand) const;
  /// Empty if it must wait for what this run already has.
  [[nodiscard]] Result<std::optional<Demand>> order_for(const Demand& demand) const;
  Share& wish(Demand order, const std::string& purpose);
  [[nodiscard]] bool is_paused(const std::string& node) const;
  /// Wishes for it away from the nodes that are short. False if it must wait.
  bool wish_with_care(Demand order, const std::string& purpose);
  void forget_shortages();
  void remove_share(std::uint64_t share);
  /// Fails once the same has been refused for a while, as the list of nodes may be out of date.
  Result<> note_refusal(const std::string& what, const Error& why);
  Result<> choose_nodes(Group& group) const;
  void unreserve(Group& group, std::size_t bundle);
  [[nodiscard]] const NodeOffer* find_node(const std::string& name) const;

  Supply supply_;
  Outputs outputs_;
  Instant now_;
  std::vector<NodeOffer> nodes_;
  /// A share's pool has the same number, once it has come.
  std::map<std::uint64_t, Share> shares_;
  std::map<std::uint64_t, Pool> pools_;
  std::uint64_t last_number_ = 0;
  std::map<RefId, Group> groups_;
  /// By the text of the demand.
  std::map<std::string, Refusal> refusals_;
  /// By node.
  std::map<std::string, Shortage> shortages_;
  std::size_t turn_ = 0;
  bool waits_for_other_runs_ = false;
};

/// Throws unless each is a number that a machine might have.
Amounts checked(Amounts amounts);
/// 0 if it is not among them.
double amount_of(const Amounts& amounts, const std::string& name);
bool covers(const Amounts& amounts, const Amounts& wanted);
void add_to(Amounts& amounts, const Amounts& more, double factor = 1);

}  // namespace troupe
