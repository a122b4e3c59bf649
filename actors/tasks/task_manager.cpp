#include "actors/tasks/task_manager.hpp"

#include <unistd.h>

#include <thread>

#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/process/device_claims.hpp"
#include "actors/tasks/native_actors.hpp"
#include "actors/tasks/task_table.hpp"

namespace troupe {
namespace {

constexpr Duration manager_tick = 100ms;
constexpr Duration between_node_lists = 1s;
constexpr Duration between_activities = 1s;
constexpr Duration first_script_limit = 1min;
/// While a worker has a long queue, its results gather for this long. Waking for each of them would
/// cost more than the calls do.
constexpr Duration gathering_time = 100us;
constexpr Duration polling_time = 100us;
/// A share's limit also covers its agent and its interpreters.
constexpr double share_memory = 192 << 20;

std::vector<NodeOffer> offers_of(const pb::NodeList& list, const pb::RunSpec& spec) {
  std::vector<NodeOffer> offers;
  const auto& wanted = spec.experiment().pool().resources().labels();
  for (const pb::NodeInfo& info : list.nodes()) {
    NodeOffer node{info.name(), info.host(), {}, {}, {info.labels().begin(), info.labels().end()}};
    node.labels["node"] = info.name();
    if (info.local() || info.draining() || info.node_group() != spec.node_group() ||
        !std::ranges::includes(node.labels, Labels(wanted.begin(), wanted.end()))) {
      continue;
    }
    for (const auto& [key, value] : info.labels()) {
      if (const double amount = parse_number(value).value_or(0); amount > 0 && key != "node") {
        node.total[key] = node.free[key] = amount;
      }
    }
    node.free["CPU"] = (node.total["CPU"] = info.cpus()) - info.cpus_allocated();
    node.free["memory"] = (node.total["memory"] = static_cast<double>(info.memory())) -
                          static_cast<double>(info.memory_allocated());
    for (int device = 0; device < info.devices_size(); ++device) {
      if (info.devices(device).type() != pb::Device::TPU) {
        node.total["GPU"] += 1;
        node.free["GPU"] +=
            device < info.devices_allocated_size() && info.devices_allocated(device) ? 0 : 1;
      }
    }
    node.set_aside = !info.trouble().empty();
    if (node.set_aside) {
      node.free.clear();
    }
    offers.push_back(std::move(node));
  }
  return offers;
}

ShareTable::Supply supply_of(const pb::RunSpec& spec) {
  if (spec.local()) {
    return ShareTable::Supply::one_machine;
  }
  return spec.node_group().empty() ? ShareTable::Supply::cluster : ShareTable::Supply::node_group;
}

/// Runs the table on the driver's thread, beside the agent of an embedded script.
class TaskManager {
public:
  TaskManager(UserPool& pool, const Registry& registry, std::unique_ptr<PythonAgent> agent,
              const std::vector<std::string>& own_gpus)
      : pool_(pool),
        host_(pool.host()),
        spec_(host_->site().setup().run().spec()),
        agent_(std::move(agent)),
        errands_(agent_->errands()),
        claims_(own_gpus),
        table_({host_->site().setup().id().run(),
                supply_of(spec_),
                {std::bind_front(&TaskManager::wish, this),
                 std::bind_front(&TaskManager::release, this),
                 std::bind_front(&DeviceClaims::take, &claims_),
                 std::bind_front(&DeviceClaims::keep_only, &claims_), own_gpus.size()},
                [](std::string_view lines) { write_all(STDOUT_FILENO, lines); },
                std::bind_front(&TaskManager::secure, this)}),
        natives_(pool, registry, [this, errands = errands_](AgentMail news) {
          errands->post(
              [this, news = std::move(news)] { table().take(native_host, news.mail, news.holds); });
        }) {}

  Result<> run() {
    const Instant start = Clock::now();
    table_.set_time(start);
    const auto show_activity = [this, began = wall_time()] {
      pb::Activity activity = table_.activity();
      activity.set_began(began);
      host_->show_python_activity(std::move(activity));
    };
    Instant next_activity = start + between_activities / 2;
    if (!spec_.local()) {
      follow_nodes();
    }
    host_->listen_to_python([this, errands = errands_](HostId from, std::optional<Parcel> parcel) {
      errands->post([this, from, parcel = std::move(parcel)] { hear(from, parcel); });
    });
    for (Instant next_tick = start; !host_->closed();) {
      const AgentMail news = wait(next_tick);
      table().take(main_host, news.mail, news.holds);
      if (Clock::now() >= next_tick) {
        next_tick = Clock::now() + manager_tick;
        table_.tick();
        host_->show_python_actors(table_.actors());
        if (Clock::now() >= next_activity) {
          next_activity = Clock::now() + between_activities;
          show_activity();
        }
        if (!table_.has_had_script() && Clock::now() - start > first_script_limit) {
          return fail("the script that has started this run did not connect to it");
        }
      }
      send(table_.settle());
      if (const std::optional<Result<>> outcome = table_.outcome()) {
        host_->show_python_actors({});
        show_activity();
        return *outcome;
      }
      if (table_.is_streaming()) {
        std::this_thread::sleep_for(gathering_time);
      }
    }
    return fail("the run is ending");
  }

  [[nodiscard]] std::uint64_t tasks_done() const { return table_.tasks_done(); }

private:
  TaskTable& table() {
    table_.set_time(Clock::now());
    return table_;
  }

  /// After a frame, the next often comes sooner than a sleeping thread would wake.
  AgentMail wait(Instant until) {
    for (const Instant start = Clock::now(); expects_more_ && Clock::now() - start < polling_time;
         std::this_thread::yield()) {
      if (AgentMail news = agent_->wait(start); !news.mail.items().empty()) {
        return news;
      }
    }
    // What came through an errand meanwhile must be settled before this sleeps.
    AgentMail news = agent_->wait(expects_more_ ? Instant() : until);
    expects_more_ = !news.mail.items().empty();
    return news;
  }

  void hear(HostId from, const std::optional<Parcel>& parcel) {
    if (pb::PythonMail mail; parcel && mail.ParseFromString(parcel->letter.python())) {
      table().take(from, mail, parcel->holds);
    } else if ((from & guest_bit) != 0) {
      table().lose_agent(from, "has gone with its script");
    }
  }

  void send(std::map<HostId, pb::PythonMail> all) {
    for (auto& [to, mail] : all) {
      if (to == main_host || to == native_host) {
        to == main_host ? agent_->take(mail) : natives_.take(mail);
      } else {
        Parcel parcel;
        parcel.letter.set_python(mail.SerializeAsString());
        host_->hand_in({HostRequest::Send{to, std::move(parcel), nullptr}});
      }
    }
  }

  /// On a thread of its own, since the coordinator may be away for a while.
  void follow_nodes() {
    table_.set_nodes(offers_of(host_->site().nodes().value_or(pb::NodeList()), spec_));
    std::thread([this, host = host_, errands = errands_] {
      for (std::this_thread::sleep_for(between_node_lists); !host->closed();
           std::this_thread::sleep_for(between_node_lists)) {
        // A coordinator that has just restarted knows of no node yet.
        if (Result<pb::NodeList> list = host->site().nodes(); list && !list->nodes().empty()) {
          errands->post(
              [this, nodes = std::move(*list)] { table().set_nodes(offers_of(nodes, spec_)); });
        }
      }
    }).detach();
  }

  /// A share is an actor with resources, which the directory has placed like any other.
  void wish(std::uint64_t share, const Demand& demand) {
    pb::PythonHello hello;
    hello.set_share(share);
    pb::ActorSpec spec = spec_for({python_agent_type, &hello, {}});
    spec.set_hidden(true);
    pb::Resources& resources = *spec.mutable_resources();
    resources.set_cpus(amount_of(demand.amounts, "CPU"));
    if (const double memory = amount_of(demand.amounts, "memory"); memory > 0) {
      resources.set_memory(static_cast<std::uint64_t>(memory + share_memory));
    }
    if (const double gpus = amount_of(demand.amounts, "GPU"); gpus > 0) {
      resources.mutable_gpus()->set_count(static_cast<std::uint32_t>(gpus));
      demand.gpu_kind.empty() ? void()
                              : resources.mutable_gpus()->set_kind(kind_name(demand.gpu_kind));
    }
    *resources.mutable_labels() = spec_.experiment().pool().resources().labels();
    resources.mutable_labels()->insert(demand.labels.begin(), demand.labels.end());
    const auto ended =
        std::static_pointer_cast<Slot>((shares_[share] = pool_.start(std::move(spec)))->ended());
    ended->when_ready([this, share, errands = errands_, ended] {
      errands->post([this, share, ended] {
        const Result<std::string> end = ended->wait();
        table().lose_share(share, end ? Error{Fault::lost, "its agent has ended"} : end.error());
      });
    });
  }

  /// On another thread, as a copy may take minutes.
  void secure(std::uint64_t ticket, Holds holds) {
    const auto copy = [this, ticket, holds = std::move(holds), host = host_,
                       errands = errands_]() -> Result<> {
      std::vector<Result<>> copies;
      for (const Hold& hold : holds) {
        copies.push_back(host->copy_here(*hold));
      }
      errands->post([this, ticket, copies] { table().note_secured(ticket, copies); });
      return {};
    };
    host_->hand_in({HostRequest::Task{0, {}, copy}});
  }

  void release(std::uint64_t share) {
    if (const auto released = shares_.extract(share)) {
      released.mapped()->kill();
    }
  }

  UserPool& pool_;
  std::shared_ptr<HostAccess> host_;
  const pb::RunSpec& spec_;
  std::unique_ptr<PythonAgent> agent_;
  std::shared_ptr<Errands> errands_;
  DeviceClaims claims_;
  TaskTable table_;
  NativeActors natives_;
  bool expects_more_ = false;
  std::map<std::uint64_t, std::shared_ptr<ActorConnection>> shares_;
};

class TaskDriver final : public detail::AnyDriver {
public:
  TaskDriver(pb::TaskManagerParams params, const Registry& registry)
      : params_(std::move(params)), registry_(registry) {}

  Result<std::unique_ptr<google::protobuf::Message>> run(
      ActorPool& pool, const std::optional<std::string>& /*state*/) override {
    auto& own = dynamic_cast<UserPool&>(pool);
    pb::PythonHello hello;
    std::vector<std::string> own_gpus;
    if (own.host()->site().setup().run().spec().local()) {
      hello.set_offer(params_.offer());
      own_gpus.assign(params_.gpus().begin(), params_.gpus().end());
    }
    TaskManager manager(own, registry_, TRY(PythonAgent::open(own.host(), params_.socket(), hello)),
                        own_gpus);
    TRY(manager.run());
    auto result = std::make_unique<pb::PythonResult>();
    result->set_tasks(static_cast<double>(manager.tasks_done()));
    return result;
  }

  [[nodiscard]] std::optional<std::string> save() const override { return std::nullopt; }

private:
  pb::TaskManagerParams params_;
  const Registry& registry_;
};

}  // namespace

void register_task_manager(Registry& registry) {
  registry.add<detail::AnyDriver, pb::TaskManagerParams>(
      task_manager_type, [](const pb::TaskManagerParams& params, const Registry& parts) {
        return std::unique_ptr<detail::AnyDriver>(std::make_unique<TaskDriver>(params, parts));
      });
  register_python_agent(registry);
}

}  // namespace troupe
