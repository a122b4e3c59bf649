// The cluster around the task table: nodes, the scheduler's shares, agents, and their faults.

#include "tests/simulation/python/task_storm.hpp"

#include <fmt/format.h>
#include "actors/tasks/task_table.hpp"
#include "tests/simulation/python/stage.hpp"

namespace troupe::simulation::python {
namespace {

struct Node {
  Amounts total;
  Amounts free = total;
  bool up = true;
  /// No process can be started on it until then.
  Instant short_until = {};
};

struct Agent {
  Site site;
  /// Mail that would arrive after that is lost.
  Instant silent_from = Instant::max();
  /// When the latest mail in each direction arrives, as none overtakes another.
  Instant last_news = {};
  Instant last_order = {};
  std::map<std::uint64_t, std::unique_ptr<Process>> processes = {};

  [[nodiscard]] bool is_alive() const { return silent_from == Instant::max(); }
};

class TaskStorm {
public:
  explicit TaskStorm(std::uint64_t seed)
      : stage_(seed),
        embedded_(seed % 5 == 0),
        longest_delay_(seed % 2 == 0 ? 100us : 20000us),
        table_({"storm",
                embedded_ ? ShareTable::Supply::one_machine : ShareTable::Supply::cluster,
                {[this](std::uint64_t share, const Demand& demand) { wishes_[share] = demand; },
                 std::bind_front(&TaskStorm::release, this)},
                [](std::string_view /*lines*/) {},
                std::bind_front(&TaskStorm::secure, this)}) {
    stage_.kill_node = std::bind_front(&TaskStorm::kill_node, this);
    for (const char* name : {"a", "b", "c"}) {
      embedded_ ? void() : void(nodes_[name] = {{{"CPU", 3}, {"GPU", 1}}});
    }
  }

  StormReport run() {
    nodes_["home"] = {embedded_ ? Amounts{{"CPU", 4}, {"GPU", 2}} : Amounts()};
    Agent& home = add_agent(embedded_ ? main_host : guest_bit + 1, "home", 0, nodes_["home"].total);
    auto owned = std::make_unique<Script>(stage_, home.site);
    Script& script = *owned;
    home.processes[guest_bit + 1] = std::move(owned);
    tick();
    for (auto faults = 2 + stage_.pick(7); faults > 0; --faults) {
      run_until([] { return false; }, stage_.up_to(2s));
      strike();
    }
    if (stage_.pick(8) == 0) {
      stage_.note("the script is killed");
      script.die(pb::PythonExit::OTHER);
      stage_.actors.clear();
    } else {
      script.wind_down();
      expect("every reference resolves", [&] {
        return script.unresolved().empty()
                   ? ""
                   : fmt::format("{:x}", fmt::join(script.unresolved(), " "));
      });
      script.let_go();
    }
    expect("nothing is leaked", [this] { return leftovers(); });
    script.say_farewell();
    expect("the run ends", [this] { return table_.outcome() ? "" : "it goes on"; });
    return {stage_.referee.verdict(), stage_.referee.recoveries, stage_.story, steps_};
  }

private:
  // ---- Time

  void run_until(const std::function<bool()>& done, Duration limit) {
    for (const Instant end = stage_.now + limit; stage_.events.begin()->first <= end; ++steps_) {
      const auto event = stage_.events.extract(stage_.events.begin());
      const std::uint64_t ticks = ticks_;
      table_.set_time(stage_.now = event.key());
      event.mapped()();
      if (ticks != ticks_ && done()) {
        return;
      }
    }
  }

  /// `missing` is empty once the promise is kept.
  void expect(std::string_view promise, const std::function<std::string()>& missing) {
    run_until([&] { return !stage_.referee.verdict().empty() || missing().empty(); }, 5min);
    if (const std::string how = missing(); !how.empty()) {
      stage_.referee.broken(promise, how);
    }
  }

  std::string leftovers() {
    std::map<std::string, std::size_t> counts = table_.census();
    counts["objects"] = stage_.objects.size();
    counts["shares"] = shares_.size() + wishes_.size();
    for (const auto& [host, agent] : agents_) {
      counts["processes"] += agent.site.workers.size();
    }
    std::string text;
    for (const auto& [name, count] : counts) {
      text += count == 0 ? "" : fmt::format("{} {}, ", count, name);
    }
    return text;
  }

  void tick() {
    if (!embedded_ && ticks_ % 10 == 0) {
      std::vector<NodeOffer> offers;
      for (const auto& [name, node] : nodes_) {
        if (node.up && !node.total.empty()) {
          offers.push_back({name, name, node.total, node.free, {{"node", name}}});
        }
      }
      offers.empty() ? void() : table_.set_nodes(std::move(offers));
    }
    ++ticks_;
    table_.tick();
    settle();
    std::erase_if(wishes_, [this](const auto& wish) { return grant(wish.first, wish.second); });
    stage_.after(100ms + stage_.up_to(5ms), [this] { tick(); });
  }

  // ---- Mail

  Duration delay_behind(Instant& last) {
    last = std::max(last, stage_.now + stage_.up_to(longest_delay_));
    return last - stage_.now;
  }

  void tell(HostId host, pb::PythonMail::Item item, Holds holds) {
    pb::PythonMail mail;
    *mail.add_items() = std::move(item);
    stage_.after(delay_behind(agents_.at(host).last_news),
                 [this, host, mail = std::move(mail), holds = std::move(holds)] {
                   if (stage_.now < agents_.at(host).silent_from) {
                     if (mail.items(0).exit().cause() == pb::PythonExit::SHORTAGE) {
                       --stage_.jobs.at(first_tasks_.at(mail.items(0).peer())).attempts;
                     }
                     table_.take(host, mail, holds);
                     settle();
                   }
                 });
  }

  void settle() {
    for (auto& [host, mail] : table_.settle()) {
      for (const pb::PythonMail::Item& order : mail.items()) {
        count_attempts(order);
      }
      Agent& agent = agents_.at(host);
      stage_.after(delay_behind(agent.last_order), [this, &agent, orders = std::move(mail)] {
        for (const pb::PythonMail::Item& order : orders.items()) {
          agent.is_alive() ? carry_out(agent, order) : void();
        }
      });
    }
  }

  void count_attempts(const pb::PythonMail::Item& order) {
    for_each_frame(order.frames(), [&](const Frame& frame) {
      if (frame.op == Op::run) {
        ++stage_.jobs.at(frame.a).attempts;
        first_tasks_.try_emplace(order.peer(), frame.a);
      }
    });
  }

  void carry_out(Agent& agent, const pb::PythonMail::Item& order) {
    std::unique_ptr<Process>& process = agent.processes[order.peer()];
    if (order.has_start() && stage_.now < nodes_.at(agent.site.node).short_until) {
      ++stage_.referee.recoveries["a worker cannot start, and its task waits or moves"];
      Worker(stage_, agent.site, order.peer(), order.start()).die(pb::PythonExit::SHORTAGE);
    } else if (order.has_start()) {
      process = std::make_unique<Worker>(stage_, agent.site, order.peer(), order.start());
    } else if (process && order.has_kill()) {
      // A process that has much memory, or a GPU, takes a while to go.
      stage_.after(stage_.up_to(200ms),
                   [&victim = *process] { victim.die(pb::PythonExit::OTHER); });
    } else if (process) {
      process->hear(order.frames());
    }
  }

  // ---- Shares and objects

  Agent& add_agent(HostId host, const std::string& node, std::uint64_t share,
                   const Amounts& amounts) {
    Agent& agent = agents_[host];
    agent.site = {node, amounts, std::bind_front(&TaskStorm::tell, this, host)};
    pb::PythonMail::Item item;
    item.mutable_hello()->set_node(node);
    item.mutable_hello()->set_share(share);
    item.mutable_hello()->set_offer(embedded_ ? nlohmann::json(amounts).dump() : "");
    tell(host, std::move(item), {});
    return agent;
  }

  /// Returns whether the wish is settled.
  bool grant(std::uint64_t share, const Demand& demand) {
    const auto named = demand.labels.find("node");
    for (auto& [name, node] : nodes_) {
      if (named != demand.labels.end() && named->second == name && !node.up) {
        report_loss(share, {Fault::rejected, "no node has that name"});
        return true;
      }
      if (!node.up || node.total.empty() || !covers(node.free, demand.amounts) ||
          (named != demand.labels.end() && named->second != name)) {
        continue;
      }
      if (stage_.now < node.short_until && stage_.pick(4) == 0) {
        ++stage_.referee.recoveries["an agent cannot start, and is asked for again"];
        report_loss(share, {Fault::failed, "cannot create a socket: Too many open files"});
      } else {
        add_to(node.free, demand.amounts, -1);
        shares_[share] = &add_agent(share, name, share, demand.amounts);
      }
      return true;
    }
    return false;
  }

  void report_loss(std::uint64_t share, const Error& why) {
    stage_.after(stage_.up_to(300ms), [this, share, why] {
      table_.lose_share(share, why);
      settle();
    });
  }

  void release(std::uint64_t share) {
    wishes_.erase(share);
    end_share(share);
  }

  void end_share(std::uint64_t share) {
    if (const auto ended = shares_.extract(share)) {
      Agent& agent = *ended.mapped();
      agent.silent_from = stage_.now + stage_.up_to(longest_delay_);
      for (const auto& [peer, process] : agent.processes) {
        process ? process->die(std::nullopt) : void();
      }
      add_to(nodes_.at(agent.site.node).free, agent.site.amounts);
      report_loss(share, {Fault::lost, "its agent has ended"});
    }
  }

  void secure(std::uint64_t ticket, Holds holds) {
    stage_.after(stage_.up_to(200ms), [this, ticket, holds = std::move(holds)] {
      std::vector<Result<>> copies;
      for (const Hold& hold : holds) {
        std::set<std::string>& nodes = stage_.objects.at(*hold);
        copies.push_back(nodes.empty() ? fail(Fault::lost, "it is lost") : Result<>());
        nodes.empty() ? void() : void(nodes.insert("home"));
      }
      table_.note_secured(ticket, copies);
      settle();
    });
  }

  // ---- Faults

  void kill_node(const std::string& name) {
    if (name == "home" || !std::exchange(nodes_.at(name).up, false)) {
      return;
    }
    stage_.note("the node " + name + " is lost");
    for (const auto& [share, agent] : std::map(shares_)) {
      agent->site.node == name ? end_share(share) : void();
    }
    for (auto& [object, nodes] : stage_.objects) {
      nodes.erase(name);
    }
    stage_.after(stage_.up_to(8s), [this, name] {
      stage_.note("the node " + name + " is back");
      nodes_.at(name).up = true;
    });
  }

  template <class Range>
  auto& any_of(Range& range) {
    return *std::next(range.begin(), static_cast<std::ptrdiff_t>(stage_.pick(range.size())));
  }

  void strike() {
    const std::string node =
        shares_.empty() ? any_of(nodes_).first : any_of(shares_).second->site.node;
    std::vector<std::pair<std::uint64_t, Process*>> workers;
    for (const auto& [host, agent] : agents_) {
      for (const auto& [peer, process] : agent.processes) {
        if (process && process->is_alive() && peer < guest_bit) {
          workers.emplace_back(peer, process.get());
        }
      }
    }
    const std::uint64_t kind = stage_.pick(7);
    if (kind == 0) {
      stage_.note("no process can start on " + node);
      nodes_.at(node).short_until = stage_.now + stage_.up_to(10s);
    } else if (kind < 3 && !embedded_) {
      kill_node(node);
    } else if (kind == 3 && !shares_.empty()) {
      const std::uint64_t share = any_of(shares_).first;
      stage_.note(fmt::format("the agent of share {} is killed", share));
      end_share(share);
    } else if (kind == 4) {
      auto& [host, agent] = any_of(agents_);
      stage_.note(fmt::format("the mail of agent {:x} is held up", host));
      Instant& last = stage_.pick(2) == 0 ? agent.last_news : agent.last_order;
      last = std::max(last, stage_.now + stage_.up_to(4s));
    } else if (!workers.empty()) {
      const auto& [number, worker] = any_of(workers);
      stage_.note(fmt::format("the worker {:x} is killed", number));
      worker->die(pb::PythonExit::OTHER);
    }
  }

  Stage stage_;
  bool embedded_;
  Duration longest_delay_;
  std::map<std::string, Node> nodes_;
  /// Also those that have ended, to which events may still refer.
  std::map<HostId, Agent> agents_;
  std::map<std::uint64_t, Demand> wishes_;
  std::map<std::uint64_t, Agent*> shares_;
  /// By worker.
  std::map<std::uint64_t, RefId> first_tasks_;
  TaskTable table_;
  std::uint64_t steps_ = 0;
  std::uint64_t ticks_ = 0;
};

}  // namespace
}  // namespace troupe::simulation::python

namespace troupe::simulation {

StormReport weather_task_storm(std::uint64_t seed) { return python::TaskStorm(seed).run(); }

}  // namespace troupe::simulation
