#include "actors/scheduler/autoscaler/node_group.hpp"

#include <algorithm>
#include <functional>
#include <thread>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr unsigned most_failures = 4;
/// With the pauses below, these take about a quarter of an hour.
constexpr unsigned most_failures_once_proven = 20;
constexpr Duration first_pause = 1s;
constexpr Duration longest_backoff = 1min;
/// For tries that go on without end.
constexpr Duration longest_retry_pause = 5min;
/// Listings begin this far apart after a change, if the manager asks for any time between them.
constexpr Duration first_listing_pause = 1s;
constexpr Duration placing_time = 10s;
/// A worker that does not join is given up after this share of its own patience, so that the user
/// hears why before the worker exits by itself.
constexpr int patience_shares = 2;

std::pair<unsigned, unsigned> nodes_of(const pb::Job& job) {
  unsigned least = job.has_command() ? job.nodes().min() : 0;
  unsigned most = job.has_command() ? std::max(least, job.nodes().max()) : 0;
  for (const pb::Group& group : job.groups()) {
    least += group.nodes().min();
    most += std::max(group.nodes().min(), group.nodes().max());
  }
  return {least, most};
}

}  // namespace

unsigned machines_needed(const pb::RunSpec& spec) {
  return std::max({1U, nodes_of(spec.experiment().job()).first, nodes_of(spec.best().job()).first});
}

Result<NodeGroupSize> NodeGroupSize::of(const pb::RunSpec& spec, std::size_t hosts) {
  const pb::Experiment& experiment = spec.experiment();
  const pb::Pool& pool = experiment.pool();
  const unsigned most = nodes_of(experiment.job()).second;
  const unsigned best_most = nodes_of(spec.best().job()).second;
  NodeGroupSize size{.needed = machines_needed(spec)};
  const unsigned at_once = std::max(1U, experiment.tune().parallel());
  if (pool.has_machines()) {
    size.min = pool.machines().min();
    size.max = pool.machines().max();
  } else if (hosts > 0) {
    size.min = size.max = static_cast<unsigned>(hosts);
  } else if (pool.has_workers()) {
    size.min = size.max = pool.workers();
  } else {
    size.max = std::max({1U, most * at_once, best_most});
  }
  if (experiment.has_job() && hosts == 0) {
    const std::uint64_t trials =
        std::min<std::uint64_t>(std::max<std::uint64_t>(spec.trial_count(), 1),
                                experiment.tune().has_parallel() ? at_once : size.max);
    size.max =
        std::min(size.max, std::max({size.min, most * static_cast<unsigned>(trials), best_most}));
  }
  size.max = hosts > 0 ? std::min(size.max, static_cast<unsigned>(hosts)) : size.max;
  if (size.min > size.max || size.max < size.needed) {
    return bad_setting("pool.workers", "the pool has at most {}, and needs {}",
                       count_of(size.max, "machine"), std::max(size.min, size.needed));
  }
  return size;
}

pb::PoolNews NodeGroup::check(const pb::NodeList& nodes, Instant now) {
  note_nodes(nodes, now);
  if (!list_if_due(now)) {
    return std::exchange(news_, {});
  }
  const auto working = std::ranges::count_if(machines_, [this](const MachineStatus& machine) {
    return joined_.contains(machine.name) && !machine.expiring &&
           machine.state != MachineStatus::State::ended;
  });
  // The queue's refusals of further machines say nothing about a replacement for one that it gave.
  if (working < std::exchange(working_, working)) {
    backoffs_[""] = {.proven = true};
  }

  std::vector<const MachineStatus*> counted;
  std::set<std::string> occupied;
  unsigned sound = 0;
  for (const MachineStatus& machine : machines_) {
    const auto node = std::ranges::find(nodes.nodes(), machine.name, &pb::NodeInfo::name);
    const pb::NodeInfo* joined = node == nodes.nodes().end() ? nullptr : &*node;
    if (follow(machine, joined, nodes.queued(), now)) {
      counted.push_back(&machine);
      occupied.insert(machine.host);
      news_.set_unsettled(news_.unsettled() || joined == nullptr);
      const bool waits = machine.state == MachineStatus::State::pending && machine.trouble.empty();
      sound += joined != nullptr || waits || !given_up(machine.host) ? 1 : 0;
    }
  }
  auto count = static_cast<unsigned>(counted.size());
  const unsigned wanted = nodes.queued() ? size_.max : size_.min;
  if (count < wanted) {
    grow(wanted - count, occupied, now);
    if (news_.delay().empty() && now < backoffs_[""].until) {
      news_.set_delay(last_failure_);
    }
  }
  for (std::size_t i = counted.size(); i-- > 0 && count > wanted;) {
    const Record& record = records_[counted[i]->name];
    if (record.idle_since && now - *record.idle_since >= idle_limit_ && counted[i]->releasable) {
      release(*counted[i], now);
      --count;
    }
  }

  const std::vector<std::string> hosts = manager_.machine_hosts();
  const auto open_hosts = std::ranges::count_if(
      hosts, [&](const std::string& host) { return !occupied.contains(host) && !given_up(host); });
  if ((!hosts.empty() || given_up("")) && sound + open_hosts < size_.needed) {
    news_.set_shortage(last_failure_);
  }
  const bool complete =
      !news_.unsettled() && (count >= size_.max || (!hosts.empty() && open_hosts == 0));
  const bool unused = std::ranges::all_of(
      nodes.nodes(), [](const pb::NodeInfo& node) { return node.cpus_allocated() == 0; });
  unfit_since_ = complete && unused && nodes.queued() ? std::optional(unfit_since_.value_or(now))
                                                      : std::nullopt;
  if (unfit_since_ && now - *unfit_since_ > placing_time && news_.shortage().empty()) {
    news_.set_shortage("all have joined, and they cannot hold what the run asks for");
  }
  return std::exchange(news_, {});
}

void NodeGroup::note_nodes(const pb::NodeList& nodes, Instant now) {
  std::set<std::string> joined;
  for (const pb::NodeInfo& node : nodes.nodes()) {
    joined.insert(node.name());
  }
  if (!changed_) {
    std::ranges::for_each(manager_.machine_warnings(), std::bind_front(&NodeGroup::tell, this));
  }
  if (!changed_ || joined != joined_) {
    joined_ = std::move(joined);
    changed_ = now;
    next_listing_ = std::min(next_listing_, listed_ + first_listing_pause);
  }
}

bool NodeGroup::list_if_due(Instant now) {
  std::erase_if(machines_, [](const MachineStatus& machine) {
    return machine.state == MachineStatus::State::ended;
  });
  // A machine should not be given up on old news.
  if (std::ranges::any_of(records_,
                          [](const auto& entry) { return entry.second.stuck_since.has_value(); })) {
    next_listing_ = std::min(next_listing_, listed_ + patience_ / 8);
  }
  const Duration quiet = now - changed_.value_or(now);
  if (now >= next_listing_) {
    Result<std::vector<MachineStatus>> machines = manager_.list_machines();
    listed_ = now;
    next_listing_ = now + std::min(from_seconds(manager_.seconds_between_listings()),
                                   std::max(first_listing_pause, quiet / 2));
    outage_ = machines ? std::nullopt : std::optional(machines.error().text());
    if (machines) {
      machines_ = std::move(*machines);
      has_listed_ = true;
    }
  }
  if (outage_) {
    // If the system has answered before, this is an outage, and its machines work on meanwhile.
    tell(*outage_);
    news_.set_delay(*outage_);
    if (!has_listed_ && quiet > patience_ / 8) {
      news_.set_shortage(*outage_);
    }
  }
  return !outage_;
}

bool NodeGroup::follow(const MachineStatus& machine, const pb::NodeInfo* node, bool work_waits,
                       Instant now) {
  if (machine.state == MachineStatus::State::ended) {
    const auto record = records_.extract(machine.name);
    if (record.empty() || !record.mapped().joined) {
      note_failure(machine.host, {.message = machine.trouble}, now);
    } else if (!machine.trouble.empty()) {
      tell(std::string(trim(machine.trouble)));
    }
    return false;
  }
  Record& record = records_[machine.name];
  const bool idle = node == nullptr || node->cpus_allocated() == 0;
  record.idle_since =
      idle && !work_waits ? std::optional(record.idle_since.value_or(now)) : std::nullopt;
  const bool stuck = node == nullptr &&
                     (machine.state == MachineStatus::State::running || !machine.trouble.empty());
  record.stuck_since = stuck ? std::optional(record.stuck_since.value_or(now)) : std::nullopt;
  if (node != nullptr && !std::exchange(record.joined, true)) {
    backoffs_[machine.host] = {.proven = true};
  }
  if (node == nullptr && machine.hopeless) {
    note_failure(machine.host, {Fault::bad_input, machine.trouble}, now);
    release(machine, now);
    return false;
  }
  if (const std::string& reason = machine.trouble.empty() ? machine.delay : machine.trouble;
      node == nullptr && !reason.empty()) {
    tell(reason);
    news_.set_delay(reason);
  }
  if (record.stuck_since && now - *record.stuck_since > patience_ / patience_shares) {
    const std::string why =
        machine.trouble.empty()
            ? "a worker has started, but cannot reach the coordinator; see --advertise\n" +
                  manager_.machine_output(machine.name)
            : machine.trouble;
    note_failure(machine.host, {.message = why}, now);
    release(machine, now);
    return false;
  }
  if (machine.expiring && idle) {
    release(machine, now);
  } else if (machine.expiring && !std::exchange(record.drained, true)) {
    news_.add_drain()->set_node(machine.name);
    tell(
        fmt::format("{} is near its time limit; a job that outlasts it restarts from its last "
                    "checkpoint, if it has one",
                    machine.name));
  }
  return !machine.expiring;
}

void NodeGroup::grow(unsigned count, const std::set<std::string>& occupied, Instant now) {
  const std::vector<std::string> hosts = manager_.machine_hosts();
  for (const std::string& host : hosts.empty() ? std::vector<std::string>(1) : hosts) {
    const Backoff& backoff = backoffs_[host];
    if (count == 0 || (backoff.given_up && !backoff.proven) ||
        (!hosts.empty() && occupied.contains(host))) {
      continue;
    }
    news_.set_unsettled(news_.unsettled() || !backoff.given_up);
    if (now < backoff.until) {
      continue;
    }
    const unsigned here = hosts.empty() ? count : 1;
    // Even a call that fails may have started some.
    next_listing_ = now;
    if (const Result<> started = manager_.start_machines(host, here)) {
      changed_ = now;
    } else {
      note_failure(host, started.error(), now);
    }
    count -= here;
  }
}

Result<> NodeGroup::release_all() {
  Result<> released = manager_.release_all_machines();
  for (Duration pause = first_pause; !released && has_listed_ && pause < 8 * first_pause;
       pause *= 2) {
    std::this_thread::sleep_for(pause);
    released = manager_.release_all_machines();
  }
  return released;
}

void NodeGroup::release(const MachineStatus& machine, Instant now) {
  changed_ = next_listing_ = now;
  records_.erase(machine.name);
  if (const Result<> released = manager_.release_machine(machine.name); !released) {
    tell(released.error().text());
  }
}

void NodeGroup::note_failure(const std::string& host, const Error& error, Instant now) {
  Backoff& backoff = backoffs_[host];
  last_failure_ = trim(host.empty() ? error.text() : fmt::format("{}: {}", host, error.text()));
  const bool hopeless = error.fault == Fault::bad_input;
  const bool only_full = error.fault == Fault::rejected;
  // Machines that fail together count once.
  if (now < backoff.until && !hopeless) {
    return;
  }
  backoff.pause = std::clamp(2 * backoff.pause, first_pause,
                             only_full || backoff.given_up ? longest_retry_pause : longest_backoff);
  backoff.until = now + backoff.pause;
  if (backoff.given_up) {
    return;
  }
  backoff.failures += only_full ? 0 : 1;
  backoff.given_up =
      hopeless || backoff.failures >= (backoff.proven ? most_failures_once_proven : most_failures);
  if (hopeless || only_full || backoff.failures == 1) {
    tell(last_failure_);
  } else if (backoff.given_up && backoff.proven) {
    tell(fmt::format("after {} tries, asking {} only every few minutes", backoff.failures,
                     host.empty() ? "for more machines" : host));
  } else if (backoff.given_up) {
    tell(fmt::format("{} after {} tries",
                     host.empty() ? "asking for no more machines" : "giving up on " + host,
                     backoff.failures));
  }
}

void NodeGroup::tell(const std::string& text) {
  constexpr std::size_t most = 200;
  if (told_.size() < most && told_.insert(text).second) {
    news_.add_notices(text);
  }
}

bool NodeGroup::given_up(const std::string& host) const {
  return backoffs_.contains(host) && backoffs_.at(host).given_up;
}

}  // namespace troupe
