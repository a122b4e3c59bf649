#include "actors/node/node_agent.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include <spdlog/spdlog.h>
#include "actors/node/assignment_logs.hpp"
#include "actors/node/contact.hpp"
#include "actors/node/machine_watch.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {
namespace {

constexpr Duration tick_interval = 100ms;
/// The end of the link fails a request sooner than this.
constexpr RetryPolicy over_the_link{.deadline = 30min, .tries = 1};
/// After its processes have ended, a retiring node waits this long for their results to be taken.
constexpr Duration farewell_limit = 5s;
constexpr int renewals_per_lease = 10;

bool share_a_device(const pb::StartAssignment& one, const pb::StartAssignment& other) {
  const auto same = [](const pb::Device& a, const pb::Device& b) {
    return a.type() == b.type() && a.id() == b.id();
  };
  return std::ranges::any_of(one.allocations(), [&](const pb::Allocation& ours) {
    return std::ranges::any_of(other.allocations(), [&](const pb::Allocation& theirs) {
      // Fractions of a device are meant to run side by side.
      return (ours.device_share() == 0 || theirs.device_share() == 0) &&
             std::ranges::find_first_of(ours.devices(), theirs.devices(), same) !=
                 ours.devices().end();
    });
  });
}

class NodeAgentActor final : public Actor<NodeAgent> {
public:
  NodeAgentActor(caf::actor_config& config, Services& services, pb::NodeInfo node,
                 std::shared_ptr<ProcessLauncher> process_launcher)
      : Actor(config, services), node_(std::move(node)), launcher_(std::move(process_launcher)) {}

  const char* name() const override { return "node agent"; }

private:
  using LogMessage = std::pair<AssignmentLogs::Piece, pb::WriteFiles>;

  struct Assignment {
    explicit Assignment(const std::shared_ptr<LocalAssignment>& prepared)
        : work(prepared), logs(prepared) {}

    [[nodiscard]] bool running() const { return !logs.all_ended(); }

    [[nodiscard]] pb::AssignmentState state() const {
      pb::AssignmentState taken = work->notes().take();
      taken.set_done(logs.all_delivered());
      return taken;
    }

    std::shared_ptr<LocalAssignment> work;
    AssignmentLogs logs;
    bool launched = false;
    bool has_news = false;
  };

  Behavior make_behavior() override {
    machine_ = std::make_unique<MachineWatch>(
        launcher_,
        MachineWatch::Agent{[this] { return now(); }, [this] { return make_executor("node"); },
                            [this](Executor& thread, auto work, auto then) {
                              offload(thread, std::move(work), std::move(then));
                            },
                            [this] { tell_health(); }});
    keep_up();
    return {
        [this](pb::Orders& orders) {
          if (orders.session() == session_) {
            coordinator_ ? obey(orders) : early_orders_.push_back(std::move(orders));
          }
        },
        [this](const pb::Connect& link, const caf::actor& coordinator,
               const Client& client) -> Later<pb::Done> {
          join(link, caf::actor_cast<Coordinator>(coordinator), client, answer_later<pb::Done>());
          return {};
        },
        [this](const pb::CheckIdle&) -> caf::result<pb::Done> {
          if (!assignments_.empty() && launcher_->lease_time() <= lease_end_) {
            return to_caf({Fault::rejected, "it has assignments"});
          }
          return pb::Done();
        },
        [this](const pb::Leave&) -> Later<pb::Done> {
          retire(answer_later<pb::Done>());
          return {};
        },
    };
  }

  void release() override {
    for (const auto& [token, assignment] : std::exchange(assignments_, {})) {
      assignment.work->abandon();
    }
    launcher_->close();
    *over_ = true;
    machine_.reset();
    log_reader_.reset();
    coordinator_ = nullptr;
    retired_ = nullptr;
  }

  // ---- The link

  void join(const pb::Connect& link, const Coordinator& coordinator, const Client& client,
            const Answer<pb::Done>& then) {
    where_ = {{}, "", link.own_address(), link.coordinator_address(), link.route()};
    coordinator_ = nullptr;
    early_orders_.clear();
    pb::Join request;
    *request.mutable_node() = node_;
    request.mutable_node()->set_trouble(machine_->health().trouble());
    request.mutable_node()->set_disk(machine_->health().disk());
    request.set_incarnation(launcher_->incarnation());
    request.set_session(++session_);
    for (auto& [token, assignment] : assignments_) {
      assignment.has_news = false;
      if (!assignment.work->abandoned()) {
        *request.add_assignments() = assignment.state();
      }
    }
    ask<pb::Welcome>(
        coordinator, over_the_link,
        [=, this, session = session_, sent = launcher_->lease_time()](Result<pb::Welcome> welcome) {
          if (welcome && session == session_) {
            settle_in(coordinator, *welcome, sent);
          }
          then(welcome.map([](const pb::Welcome&) { return pb::Done(); }));
        },
        std::move(request), client, handle());
  }

  void retire(Answer<pb::Done> then) {
    retired_ = std::move(then);
    for (const auto& [token, assignment] : assignments_) {
      assignment.work->stop(pb::Exit::NODE_LEFT);
      assignment.work->stop_waiting();
    }
    last_exit_ = now();
    pump();
  }

  void settle_in(const Coordinator& coordinator, pb::Welcome& welcome, Duration sent) {
    coordinator_ = coordinator;
    watch(coordinator, [this, session = session_](const Error&) {
      coordinator_ = session == session_ ? Coordinator() : coordinator_;
    });
    where_.marker_file = welcome.marker_file();
    where_.marker = welcome.marker();
    lease_ = from_seconds(welcome.lease_seconds());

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
    tell_health();
    clear_leftovers();
    pump();
  }

  void note_contact() {
    if (const auto end = contact_.renew(launcher_->lease_time())) {
      launcher_->set_contact_end(*end);
    }
  }

  /// Only silence ends an elastic job's ranks. A link that has closed may be a coordinator that is
  /// restarting; if it is not, the node hears so as soon as it has dialled again.
  void keep_contact() {
    if (!std::ranges::any_of(assignments_, [](const auto& assignment) {
          return assignment.second.work->plan().elastic() && assignment.second.running();
        })) {
      return;
    }
    if (!coordinator_) {
      note_contact();
    } else if (contact_.call_is_due(launcher_->lease_time())) {
      ask<pb::Done>(
          coordinator_, over_the_link,
          [this](const Result<pb::Done>& answer) { answer ? note_contact() : void(); },
          renewal(false));
    }
  }

  /// From when the request was sent, which is no later than the coordinator counts from.
  void extend_lease(Duration sent) {
    launcher_->set_lease_end(lease_end_ = sent + lease_);
    launch_waiting();
    after(lease_ / renewals_per_lease, [this, session = session_] {
      if (session == session_ && coordinator_) {
        ask<pb::Done>(
            coordinator_, over_the_link,
            [this, session, asked = launcher_->lease_time()](const Result<pb::Done>& renewed) {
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
    request.set_incarnation(launcher_->incarnation());
    request.set_retired(retired);
    *request.mutable_health() = machine_->health();
    return request;
  }

  /// For an assignment's thread. It waits through the loss of the link, unless `gives_up`.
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

  ArtifactCalls artifacts_for(const LocalAssignment& work) {
    const auto stopped = [&work] { return work.stopped(); };
    return {blocking<pb::FileList, pb::ListFiles>(stopped),
            blocking<pb::Chunk, pb::ReadFile>(stopped),
            blocking<pb::Done, pb::WriteFiles>([&work] { return work.abandoned(); }),
            blocking<pb::Chunks, pb::Digests>(stopped)};
  }

  // ---- Assignments

  void obey(pb::Orders& orders) {
    for (pb::StartAssignment& plan : *orders.mutable_start()) {
      start(std::move(plan));
    }
    for (const pb::Rendezvous& rendezvous : orders.meet()) {
      with_assignment(rendezvous.token(),
                      [&](LocalAssignment& assignment) { assignment.meet(rendezvous); });
    }
    for (const pb::MirrorSteps& steps : orders.mirror()) {
      with_assignment(steps.token(), [&](LocalAssignment& assignment) { assignment.take(steps); });
    }
    for (const std::uint64_t token : orders.ending()) {
      with_assignment(token, [](LocalAssignment& assignment) { assignment.stop_waiting(); });
    }
    stop(orders.hung(), pb::Exit::HUNG);
    stop(orders.stop(), pb::Exit::STOPPED);
    for (const std::uint64_t token : orders.forget()) {
      if (const auto assignment = assignments_.find(token); assignment != assignments_.end() &&
                                                            assignment->second.launched &&
                                                            assignment->second.running()) {
        assignment->second.work->abandon();
      } else {
        assignments_.erase(token);
      }
    }
  }

  void stop(const google::protobuf::RepeatedField<std::uint64_t>& tokens, pb::Exit::Cause cause) {
    for (const std::uint64_t token : tokens) {
      with_assignment(token, [cause](LocalAssignment& assignment) { assignment.stop(cause); });
    }
  }

  void with_assignment(std::uint64_t token, const std::function<void(LocalAssignment&)>& action) {
    if (const auto assignment = assignments_.find(token); assignment != assignments_.end()) {
      action(*assignment->second.work);
    }
  }

  void start(pb::StartAssignment plan) {
    const std::uint64_t token = plan.id().token();
    if (assignments_.contains(token)) {
      return;
    }
    const auto wake = [this, token, self = address()] {
      if (const auto alive = caf::actor_cast<caf::strong_actor_ptr>(self)) {
        post_and_run(alive, [this, token] {
          if (assignments_.contains(token)) {
            report(assignments_.at(token));
          }
        });
      }
    };
    note_contact();
    Assignment& assignment =
        assignments_.try_emplace(token, launcher_->prepare(std::move(plan), where_, wake))
            .first->second;
    if (retired_) {
      assignment.work->stop(pb::Exit::NODE_LEFT);
    }
    launch_if_free(token, assignment);
    keep_ticking();
  }

  /// The coordinator gives up on an elastic assignment as soon as its link breaks, and may lease
  /// that assignment's devices again before this node has ended it.
  void launch_if_free(std::uint64_t token, Assignment& assignment) {
    const auto is_in_the_way = [&](const auto& entry) {
      const Assignment& other = entry.second;
      return other.launched && other.running() &&
             share_a_device(other.work->plan(), assignment.work->plan());
    };
    // A node that has been frozen may get an order before it has renewed its lease.
    const bool lapsed =
        lease_ > 0s && launcher_->lease_time() >= lease_end_ && !assignment.work->stopped();
    if (assignment.launched || lapsed || std::ranges::any_of(assignments_, is_in_the_way)) {
      return;
    }
    assignment.launched = true;
    for (int process = 0; process < assignment.work->plan().processes_size(); ++process) {
      assignment.work->start(process, artifacts_for(*assignment.work),
                             [this, token, process, self = caf::strong_actor_ptr(ctrl())] {
                               post_to(self, [this, token, process] { note_end(token, process); });
                             });
    }
  }

  void launch_waiting() {
    for (auto& [token, assignment] : assignments_) {
      launch_if_free(token, assignment);
    }
  }

  void note_end(std::uint64_t token, std::size_t process) {
    Assignment& assignment = assignments_.at(token);
    assignment.logs.note_end(process);
    last_exit_ = now();
    report(assignment);
    if (assignment.work->notes().blames_the_node()) {
      machine_->suspect();
    }
    if (assignment.work->abandoned() && !assignment.running()) {
      assignments_.erase(token);
      clear_leftovers();
    }
    launch_waiting();
    send_a_log();
  }

  void report(Assignment& assignment) {
    assignment.has_news = !coordinator_;
    if (coordinator_ && !assignment.work->abandoned()) {
      pb::AssignmentNews news;
      news.set_incarnation(launcher_->incarnation());
      *news.mutable_assignment() = assignment.state();
      send(coordinator_, std::move(news));
    }
  }

  // ---- Logs

  /// One piece at a time, from each assignment in turn, so that a flood delays nothing else.
  void send_a_log() {
    if (sending_ || !coordinator_) {
      return;
    }
    auto assignment = assignments_.upper_bound(last_logged_);
    for (std::size_t tried = 0; tried < assignments_.size(); ++tried, ++assignment) {
      assignment = assignment == assignments_.end() ? assignments_.begin() : assignment;
      if (const auto piece = assignment->second.logs.next()) {
        read_log(last_logged_ = assignment->first, *piece);
        return;
      }
    }
  }

  void read_log(std::uint64_t token, AssignmentLogs::Piece piece) {
    sending_ = true;
    auto read = [work = assignments_.at(token).work, piece]() mutable {
      pb::WriteFiles request = AssignmentLogs::read(*work, piece);
      return Result<LogMessage>({piece, std::move(request)});
    };
    const auto then = [this, token](Result<LogMessage> message) {
      sending_ = message && coordinator_;
      sending_ ? send_log(token, message->first, std::move(message->second)) : void();
    };
    if (piece.on_disk && !log_reader_) {
      log_reader_ = make_executor("logs");
    }
    piece.on_disk ? offload(*log_reader_, read, then) : then(read());
  }

  void send_log(std::uint64_t token, const AssignmentLogs::Piece& piece, pb::WriteFiles request) {
    ask<pb::Done>(
        coordinator_, over_the_link,
        [=, this](const Result<pb::Done>& written) {
          sending_ = false;
          if (assignments_.contains(token) &&
              assignments_.at(token).logs.note_answer(piece, written, now())) {
            report(assignments_.at(token));
          }
          if (written) {
            note_contact();
            send_a_log();
          }
        },
        std::move(request));
  }

  // ---- The machine

  void keep_up() {
    machine_->check();
    if (!node_.local()) {
      machine_->measure(node_, std::ranges::none_of(assignments_, [](const auto& entry) {
                          return entry.second.running();
                        }));
    }
    if (machine_->clearing_is_due()) {
      clear_leftovers();
    }
    after(MachineWatch::interval, [this] { keep_up(); });
  }

  void tell_health() {
    if (const std::string& trouble = machine_->health().trouble();
        std::exchange(told_trouble_, trouble) != trouble && !node_.embedded()) {
      spdlog::warn(trouble.empty() ? "this node takes work again"
                                   : "this node takes no work for now, as " + trouble);
    }
    if (coordinator_) {
      ask<pb::Done>(coordinator_, over_the_link, [](const Result<pb::Done>&) {}, renewal(false));
    }
  }

  void clear_leftovers() {
    if (coordinator_) {
      const auto ended = [over = over_] { return over->load(); };
      machine_->clear_leftovers(
          where_.marker_file.parent_path(),
          {.list = {}, .read = {}, .write = blocking<pb::Done, pb::WriteFiles>(ended)});
    }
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
    launch_waiting();
    for (auto& [token, assignment] : assignments_) {
      if (assignment.has_news || assignment.work->notes().changed()) {
        report(assignment);
      }
    }
    send_a_log();
    if (retired_) {
      leave_if_done();
    }
    if (launcher_->tidy() || !assignments_.empty()) {
      keep_ticking();
    }
  }

  void leave_if_done() {
    const bool overdue = now() - last_exit_ > farewell_limit;
    for (const auto& [token, assignment] : assignments_) {
      // Its processes have had their grace, and nobody will take the output that it waits to send.
      if (!coordinator_ &&
          now() - last_exit_ > from_seconds(assignment.work->plan().job().grace())) {
        assignment.work->abandon();
      }
    }
    const bool busy = std::ranges::any_of(
        assignments_, [](const auto& assignment) { return assignment.second.running(); });
    if (busy || (!assignments_.empty() && coordinator_ && !overdue)) {
      return;
    }
    const Answer<pb::Done> then = std::exchange(retired_, nullptr);
    if (coordinator_) {
      ask<pb::Done>(
          coordinator_, {.deadline = 1s, .tries = 1},
          [then](const Result<pb::Done>&) { then(pb::Done()); }, renewal(true));
      coordinator_ = nullptr;
    } else {
      then(pb::Done());
    }
  }

  pb::NodeInfo node_;
  std::shared_ptr<ProcessLauncher> launcher_;
  /// Null until the coordinator has answered this session's join, and once the link is down.
  Coordinator coordinator_;
  std::uint64_t session_ = 0;
  std::vector<pb::Orders> early_orders_;
  Duration lease_{};
  Duration lease_end_{};
  Contact contact_;
  NodeAddresses where_;
  std::unique_ptr<MachineWatch> machine_;
  std::string told_trouble_;
  std::unique_ptr<Executor> log_reader_;
  /// Tells threads that this actor has ended.
  std::shared_ptr<std::atomic<bool>> over_ = std::make_shared<std::atomic<bool>>(false);

  std::map<std::uint64_t, Assignment> assignments_;

  bool sending_ = false;
  std::uint64_t last_logged_ = 0;
  bool ticking_ = false;
  Answer<pb::Done> retired_;
  Instant last_exit_;
};

}  // namespace

NodeAgent spawn_node_agent(Services& services, pb::NodeInfo node,
                           std::shared_ptr<ProcessLauncher> process_launcher) {
  return services.system.spawn<NodeAgentActor>(services, std::move(node),
                                               std::move(process_launcher));
}

}  // namespace troupe
