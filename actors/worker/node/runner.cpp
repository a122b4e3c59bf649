#include "actors/worker/node/runner.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "actors/runtime/actor.hpp"
#include "actors/worker/node/contact.hpp"
#include "actors/worker/node/task_logs.hpp"

namespace troupe {
namespace {

constexpr Duration tick_interval = 100ms;
/// The end of the link fails a request sooner than this.
constexpr Patience over_the_link{.deadline = 30min, .tries = 1};
/// After its processes have ended, a retiring node waits this long for their results to be taken.
constexpr Duration farewell_limit = 5s;
constexpr int renewals_per_lease = 10;

bool share_a_device(const pb::StartTask& one, const pb::StartTask& other) {
  const auto same = [](const pb::Device& a, const pb::Device& b) {
    return a.type() == b.type() && a.id() == b.id();
  };
  return std::ranges::any_of(one.allocations(), [&](const pb::Allocation& ours) {
    return std::ranges::any_of(other.allocations(), [&](const pb::Allocation& theirs) {
      return std::ranges::find_first_of(ours.devices(), theirs.devices(), same) !=
             ours.devices().end();
    });
  });
}

class RunnerActor final : public Actor<Runner> {
public:
  RunnerActor(caf::actor_config& config, Services& services, pb::NodeInfo node,
              std::shared_ptr<Workshop> workshop)
      : Actor(config, services), node_(std::move(node)), workshop_(std::move(workshop)) {}

  const char* name() const override { return "runner"; }

  void join(const Coordinator& coordinator, const Agent& agent, const Whereabouts& where,
            const Answer<void>& then) {
    where_ = where;
    coordinator_ = nullptr;
    early_orders_.clear();
    pb::Join request;
    *request.mutable_node() = node_;
    request.set_incarnation(workshop_->incarnation());
    request.set_session(++session_);
    for (auto& [token, task] : tasks_) {
      task.has_news = false;
      if (!task.work->abandoned()) {
        *request.add_tasks() = task.state();
      }
    }
    ask<pb::Welcome>(
        coordinator, over_the_link,
        [=, this, session = session_, sent = workshop_->lease_time()](Result<pb::Welcome> welcome) {
          if (welcome && session == session_) {
            settle_in(coordinator, *welcome, sent);
          }
          then(welcome.map([](const pb::Welcome&) {}));
        },
        std::move(request), agent, handle());
  }

  void retire(Answer<void> then) {
    retired_ = std::move(then);
    for (const auto& [token, task] : tasks_) {
      task.work->stop(pb::Exit::NODE_LEFT);
      task.work->stop_waiting();
    }
    last_exit_ = now();
    pump();
  }

private:
  struct Task {
    explicit Task(const std::shared_ptr<LocalTask>& prepared) : work(prepared), logs(prepared) {}

    [[nodiscard]] bool running() const { return !logs.all_ended(); }

    [[nodiscard]] pb::TaskState state() const {
      pb::TaskState taken = work->notes().take();
      taken.set_done(logs.all_delivered());
      return taken;
    }

    std::shared_ptr<LocalTask> work;
    TaskLogs logs;
    bool launched = false;
    bool has_news = false;
  };

  Behavior make_behavior() override {
    return {[this](pb::Orders& orders) {
      if (orders.session() != session_) {
        return;
      }
      if (coordinator_) {
        obey(orders);
      } else {
        early_orders_.push_back(std::move(orders));
      }
    }};
  }

  void release() override {
    for (const auto& [token, task] : std::exchange(tasks_, {})) {
      task.work->abandon();
    }
    workshop_->close();
    *over_ = true;
    coordinator_ = nullptr;
    retired_ = nullptr;
  }

  // ---- The link

  void settle_in(const Coordinator& coordinator, pb::Welcome& welcome, Duration sent) {
    coordinator_ = coordinator;
    watch(coordinator, [this, session = session_](const Error&) {
      coordinator_ = session == session_ ? Coordinator() : coordinator_;
    });
    const Path marker = welcome.marker_file();
    where_.shares_folder = read_file(marker, 1024).value_or("") == welcome.marker() &&
                           ::access(marker.parent_path().c_str(), W_OK) == 0;
    lease_ = from_seconds(welcome.lease_seconds());
    store_ = marker.parent_path();
    contact_.begin(lease_ > 0s ? from_seconds(welcome.link_timeout()) : 0s);
    note_contact();
    // What has been given up must end before the lease would let it go on.
    obey(*welcome.mutable_orders());
    if (lease_ > 0s) {
      extend_lease(sent);
    }
    for (pb::Orders& orders : std::exchange(early_orders_, {})) {
      obey(orders);
    }
    recover_output();
    pump();
  }

  void recover_output() {
    workshop_->recover_output(
        store_,
        {.list = {}, .read = {}, .write = blocking<pb::Done, pb::WriteFiles>([over = over_] {
                                   return over->load();
                                 })});
  }

  void note_contact() {
    if (const auto end = contact_.renew(workshop_->lease_time())) {
      workshop_->set_contact_end(*end);
    }
  }

  /// Only silence ends an elastic job's ranks. A link that has closed may be a coordinator that is
  /// restarting; if it is not, the node hears so as soon as it has dialled again.
  void keep_contact() {
    if (!std::ranges::any_of(tasks_, [](const auto& task) {
          return task.second.work->plan().elastic() && task.second.running();
        })) {
      return;
    }
    if (!coordinator_) {
      note_contact();
    } else if (contact_.call_is_due(workshop_->lease_time())) {
      ask<pb::Done>(
          coordinator_, over_the_link,
          [this](const Result<pb::Done>& answer) { answer ? note_contact() : void(); },
          renewal(false));
    }
  }

  /// From when the request was sent, which is no later than the coordinator counts from.
  void extend_lease(Duration sent) {
    workshop_->set_lease_end(sent + lease_);
    after(lease_ / renewals_per_lease, [this, session = session_] {
      if (session == session_ && coordinator_) {
        ask<pb::Done>(
            coordinator_, over_the_link,
            [this, session, asked = workshop_->lease_time()](const Result<pb::Done>& renewed) {
              if (renewed && session == session_) {
                extend_lease(asked);
              }
            },
            renewal(false));
      }
    });
  }

  pb::Renew renewal(bool retired) const {
    pb::Renew request;
    request.set_incarnation(workshop_->incarnation());
    request.set_retired(retired);
    return request;
  }

  /// For a task's thread. It waits through the loss of the link, unless `gives_up`.
  template <class Reply, class Request>
  std::function<Result<Reply>(const Request&)> blocking(std::function<bool()> gives_up) {
    return [this, gives_up = std::move(gives_up),
            self = caf::strong_actor_ptr(ctrl())](const Request& request) -> Result<Reply> {
      while (!gives_up()) {
        Result<Reply> reply =
            await<Reply>("the node is stopping", [&](const Answer<Reply>& answer) {
              post_and_run(self, [=, this] {
                if (coordinator_ && !gives_up()) {
                  ask<Reply>(
                      coordinator_, over_the_link,
                      [this, answer](Result<Reply> result) {
                        result ? note_contact() : void();
                        answer(std::move(result));
                      },
                      request);
                }
              });
            });
        if (reply || reply.error().fault != Fault::unreachable) {
          return reply;
        }
        std::this_thread::sleep_for(tick_interval);
      }
      return fail("it was stopped");
    };
  }

  DepotCalls depot_for(const LocalTask& work) {
    const auto stopped = [&work] { return work.stopped(); };
    return {blocking<pb::FileList, pb::ListFiles>(stopped),
            blocking<pb::Chunk, pb::ReadFile>(stopped),
            blocking<pb::Done, pb::WriteFiles>([&work] { return work.abandoned(); }),
            blocking<pb::Chunks, pb::Digests>(stopped)};
  }

  // ---- Tasks

  void obey(pb::Orders& orders) {
    for (pb::StartTask& plan : *orders.mutable_start()) {
      start(std::move(plan));
    }
    for (const pb::Meeting& meeting : orders.meet()) {
      with_task(meeting.token(), [&](LocalTask& task) { task.meet(meeting); });
    }
    for (const pb::MirrorSteps& steps : orders.mirror()) {
      with_task(steps.token(), [&](LocalTask& task) { task.take(steps); });
    }
    for (const std::uint64_t token : orders.ending()) {
      with_task(token, [](LocalTask& task) { task.stop_waiting(); });
    }
    stop(orders.hung(), pb::Exit::HUNG);
    stop(orders.stop(), pb::Exit::STOPPED);
    for (const std::uint64_t token : orders.forget()) {
      if (const auto task = tasks_.find(token);
          task != tasks_.end() && task->second.launched && task->second.running()) {
        task->second.work->abandon();
      } else {
        tasks_.erase(token);
      }
    }
  }

  void stop(const google::protobuf::RepeatedField<std::uint64_t>& tokens, pb::Exit::Cause cause) {
    for (const std::uint64_t token : tokens) {
      with_task(token, [cause](LocalTask& task) { task.stop(cause); });
    }
  }

  void with_task(std::uint64_t token, const std::function<void(LocalTask&)>& action) {
    if (const auto task = tasks_.find(token); task != tasks_.end()) {
      action(*task->second.work);
    }
  }

  void start(pb::StartTask plan) {
    const std::uint64_t token = plan.id().token();
    if (tasks_.contains(token)) {
      return;
    }
    const auto wake = [this, token, self = address()] {
      if (const auto alive = caf::actor_cast<caf::strong_actor_ptr>(self)) {
        post_and_run(alive, [this, token] {
          if (tasks_.contains(token)) {
            report(tasks_.at(token));
          }
        });
      }
    };
    note_contact();
    Task& task =
        tasks_.try_emplace(token, workshop_->prepare(std::move(plan), where_, wake)).first->second;
    if (retired_) {
      task.work->stop(pb::Exit::NODE_LEFT);
    }
    launch_if_free(token, task);
    keep_ticking();
  }

  /// The coordinator gives up on an elastic task as soon as its link breaks, and may lease that
  /// task's devices again before this node has ended it.
  void launch_if_free(std::uint64_t token, Task& task) {
    const auto is_in_the_way = [&](const auto& entry) {
      const Task& other = entry.second;
      return other.launched && other.running() &&
             share_a_device(other.work->plan(), task.work->plan());
    };
    if (task.launched || std::ranges::any_of(tasks_, is_in_the_way)) {
      return;
    }
    task.launched = true;
    for (int process = 0; process < task.work->plan().processes_size(); ++process) {
      task.work->start(process, depot_for(*task.work),
                       [this, token, process, self = caf::strong_actor_ptr(ctrl())] {
                         post_to(self, [this, token, process] { note_end(token, process); });
                       });
    }
  }

  void note_end(std::uint64_t token, std::size_t process) {
    Task& task = tasks_.at(token);
    task.logs.note_end(process);
    last_exit_ = now();
    report(task);
    if (task.work->abandoned() && !task.running()) {
      tasks_.erase(token);
      recover_output();
    }
    for (auto& [waiting, other] : tasks_) {
      launch_if_free(waiting, other);
    }
    send_a_log();
  }

  void report(Task& task) {
    task.has_news = !coordinator_;
    if (coordinator_ && !task.work->abandoned()) {
      pb::TaskNews news;
      news.set_incarnation(workshop_->incarnation());
      *news.mutable_task() = task.state();
      send(coordinator_, std::move(news));
    }
  }

  // ---- Logs

  /// One piece at a time, from each task in turn, so that a flood delays nothing else.
  void send_a_log() {
    if (sending_ || !coordinator_) {
      return;
    }
    auto task = tasks_.upper_bound(last_logged_);
    for (std::size_t tried = 0; tried < tasks_.size(); ++tried, ++task) {
      task = task == tasks_.end() ? tasks_.begin() : task;
      if (pb::WriteFiles request; const auto piece = task->second.logs.next(request)) {
        send_log(task->first, *piece, std::move(request));
        return;
      }
    }
  }

  void send_log(std::uint64_t token, const TaskLogs::Piece& piece, pb::WriteFiles request) {
    sending_ = true;
    last_logged_ = token;
    ask<pb::Done>(
        coordinator_, over_the_link,
        [=, this](const Result<pb::Done>& written) {
          sending_ = false;
          if (tasks_.contains(token) && tasks_.at(token).logs.note_answer(piece, written, now())) {
            report(tasks_.at(token));
          }
          if (written) {
            note_contact();
            send_a_log();
          }
        },
        std::move(request));
  }

  // ---- Time

  void keep_ticking() {
    if (!std::exchange(ticking_, true)) {
      after(tick_interval, [this] {
        ticking_ = false;
        pump();
      });
    }
  }

  void pump() {
    keep_contact();
    for (auto& [token, task] : tasks_) {
      if (task.has_news || task.work->notes().changed()) {
        report(task);
      }
    }
    send_a_log();
    if (retired_) {
      leave_if_done();
    }
    if (workshop_->tidy() || !tasks_.empty()) {
      keep_ticking();
    }
  }

  void leave_if_done() {
    const bool overdue = now() - last_exit_ > farewell_limit;
    for (const auto& [token, task] : tasks_) {
      // Its processes have had their grace, and nobody will take the output that it waits to send.
      if (!coordinator_ && now() - last_exit_ > from_seconds(task.work->plan().job().grace())) {
        task.work->abandon();
      }
    }
    const bool busy =
        std::ranges::any_of(tasks_, [](const auto& task) { return task.second.running(); });
    if (busy || (!tasks_.empty() && coordinator_ && !overdue)) {
      return;
    }
    const Answer<void> then = std::exchange(retired_, nullptr);
    if (coordinator_) {
      ask<pb::Done>(
          coordinator_, {.deadline = 1s, .tries = 1}, [then](const Result<pb::Done>&) { then({}); },
          renewal(true));
      coordinator_ = nullptr;
    } else {
      then({});
    }
  }

  pb::NodeInfo node_;
  std::shared_ptr<Workshop> workshop_;
  /// Null until the coordinator has answered this session's join, and once the link is down.
  Coordinator coordinator_;
  std::uint64_t session_ = 0;
  std::vector<pb::Orders> early_orders_;
  Duration lease_{};
  Contact contact_;
  Whereabouts where_;
  /// The coordinator's folder, as it sees that.
  Path store_;
  /// Tells threads that this actor has ended.
  std::shared_ptr<std::atomic<bool>> over_ = std::make_shared<std::atomic<bool>>(false);

  std::map<std::uint64_t, Task> tasks_;

  bool sending_ = false;
  std::uint64_t last_logged_ = 0;
  bool ticking_ = false;
  Answer<void> retired_;
  Instant last_exit_;
};

void with_runner(const Runner& runner, std::function<void(RunnerActor&)> task) {
  auto& actor = dynamic_cast<RunnerActor&>(*caf::actor_cast<caf::abstract_actor*>(runner));
  post_to(actor.ctrl(), [&actor, task = std::move(task)] { task(actor); });
}

}  // namespace

Runner spawn_runner(Services& services, pb::NodeInfo node, std::shared_ptr<Workshop> workshop) {
  return services.system.spawn<RunnerActor>(services, std::move(node), std::move(workshop));
}

void join_with(const Runner& runner, Coordinator coordinator, Agent agent, Whereabouts where,
               Answer<void> then) {
  with_runner(runner, [coordinator = std::move(coordinator), agent = std::move(agent),
                       where = std::move(where), then = std::move(then)](RunnerActor& self) {
    self.join(coordinator, agent, where, then);
  });
}

void retire(const Runner& runner, Answer<void> then) {
  with_runner(runner, [then = std::move(then)](RunnerActor& self) { self.retire(then); });
}

}  // namespace troupe
