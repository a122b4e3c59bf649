#pragma once

#include <messages/python.pb.h>
#include <messages/wire.pb.h>

#include <deque>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_set>

#include "actors/tasks/task_history.hpp"
#include "actors/tasks/value_table.hpp"

namespace troupe {

/// Stands in for the agent of a plugin's C++ actors.
inline constexpr HostId native_host = guest_bit - 1;

/// Every decision of a Python run: where each task and actor runs, what a crash means for it, and
/// when a value is freed. It takes its agents' mail and the time, and makes mail for them.
///
/// Its parts are in python_processes.cpp, task_table.cpp, task_dispatch.cpp, python_actors.cpp,
/// setbacks.cpp, lost_values.cpp and questions.cpp.
class TaskTable {
public:
  struct Setup {
    std::string run;
    ShareTable::Supply supply;
    ShareTable::Outputs shares;
    /// Takes lines for the run's log.
    std::function<void(std::string_view)> print;
    /// Copies the objects to the main process's node. `note_secured` follows, with that ticket.
    std::function<void(std::uint64_t ticket, Holds)> secure;
  };

  explicit TaskTable(Setup setup);

  /// Sets the time of the events that follow.
  void set_time(Instant now);
  /// `holds` keep the objects that the mail says have been stored.
  void take(HostId from, const pb::PythonMail& mail, const Holds& holds);
  void set_nodes(std::vector<NodeOffer> nodes);
  void lose_share(std::uint64_t share, const Error& why);
  /// `how` completes "its process ...".
  void lose_agent(HostId host, const std::string& how) {
    remove_agent(host, {Raised::worker_crashed, how, Loss::Kind::node});
  }
  /// `copies` has how each of that ticket's objects has fared.
  void note_secured(std::uint64_t ticket, const std::vector<Result<>>& copies);
  /// Call this ten times a second.
  void tick();
  /// Starts what can start now, and returns what is to be sent.
  std::map<HostId, pb::PythonMail> settle();

  [[nodiscard]] bool has_had_script() const { return !scripts_.empty(); }
  /// Set once every script, and all that outlives scripts, has ended. It fails if the first did.
  [[nodiscard]] std::optional<Result<>> outcome() const;
  /// Whether some worker has a long queue, so that its results are worth taking in batches.
  [[nodiscard]] bool is_streaming() const { return streaming_; }
  [[nodiscard]] pb::ActorList actors() const;
  [[nodiscard]] pb::Activity activity() const;
  [[nodiscard]] std::uint64_t tasks_done() const { return tasks_done_; }
  /// How many things of each kind it remembers. All are 0 once nothing is referred to or idle.
  [[nodiscard]] std::map<std::string, std::size_t> census() const;

private:
  using Json = nlohmann::json;
  using Value = ValueTable::Value;

  /// The end of a process.
  struct Loss {
    enum class Kind : std::uint8_t {
      crash,
      /// Its whole share has gone.
      node,
      /// It has begun nothing, and its tasks are not to blame.
      false_start,
    };

    Raised raised = Raised::worker_crashed;
    /// It completes "its process ...".
    std::string how;
    Kind kind = Kind::crash;
  };

  struct Process {
    ProcessNumber number = 0;
    HostId host = 0;
    /// What its agent calls it.
    std::uint64_t peer = 0;
    ProcessNumber script = 0;
    std::uint32_t pid = 0;
    std::string input;
    std::string output;
    std::unordered_map<RefId, std::uint32_t> references;
    /// The objects that it has stored, and has yet to name in a record.
    Holds stored;

    // The rest is for workers.
    /// Idle workers that are equal in this are interchangeable. Empty unless it is a worker.
    std::string kind;
    /// Of its latest task, or of its actor, for its output.
    std::string name;
    RefId actor = 0;
    std::optional<Grant> grant;
    /// The queue that it takes tasks from, for as long as it has that grant.
    std::string queue;
    /// What it has been sent. Unless it is a concurrent actor, only the first has begun.
    std::deque<TaskPtr> tasks;
    /// Of the task that is ending: all results but the last, and the actor's state.
    std::vector<Record> results;
    std::optional<Record> state;
    std::unordered_set<RefId> definitions;
    std::uint32_t limited_calls = 0;
    /// When its first task began, or else when it became idle or was told to end.
    Instant since;
    /// Its actor runs several calls at once.
    bool concurrent = false;
    bool blocked = false;
    bool leaving = false;
    /// It has said that it cannot begin.
    bool false_start = false;
  };

  struct Script {
    /// For its workers, as it has given them.
    Json settings = Json::object();
    bool wants_logs = false;
    bool ended = false;
    std::string failure;
    /// The question that it ends with, which is answered once its workers have gone.
    std::uint64_t farewell = 0;
  };

  struct Queue {
    Demand demand;
    /// The most deeply nested come first, so that few tasks are begun and blocked at once.
    std::map<std::uint32_t, std::deque<TaskPtr>, std::greater<>> by_depth;
    std::size_t size = 0;
    /// When its user hears why it waits, unless one of its tasks begins before.
    Instant explain_at;

    /// Null if it is empty. It drops those that have been cancelled.
    TaskPtr front();
    void pop();
  };

  struct PythonActor {
    /// It runs again for each restart.
    TaskPtr creation;
    ProcessNumber worker = 0;
    bool started = false;
    Instant started_at;
    std::uint32_t restarts = 0;
    /// The actors that end with it.
    std::set<RefId> children;
    /// What `save` gave after its latest call.
    std::optional<Record> state;
    /// By caller: the calls that wait for their arguments, or behind one that does.
    std::map<ProcessNumber, std::deque<TaskPtr>> held;
    std::deque<TaskPtr> calls;
    /// What its callers get, once it is gone for good.
    std::string end;
    /// It could not be made, or has crashed once too often.
    bool failed = false;
    /// Of the latest process that it has lost.
    std::string last_node;
    std::uint32_t last_pid = 0;
  };

  struct Group {
    Json description;
    /// Its value, once it is reserved.
    std::string record;
    ProcessNumber script = 0;
    bool lasting = false;
    bool removed = false;
  };

  /// Values on their way to the main process's node.
  struct Securing {
    /// Who waits for that, if anybody, and with which question.
    ProcessNumber asker = 0;
    std::uint64_t question = 0;
    /// Each with the object that holds it, or 0.
    std::vector<std::pair<RefId, ObjectId>> values = {};
  };

  // ---- Processes
  void add_agent(HostId host, const pb::PythonHello& hello);
  void remove_agent(HostId host, const Loss& loss);
  void take(HostId from, const pb::PythonMail::Item& item, const Holds& holds);
  void read(Process& process, std::string_view bytes);
  void read(Process& process, const Frame& frame);
  Process& add_process(HostId host, std::optional<std::uint64_t> peer);
  void greet(Process& process, const Frame& hello);
  void remove_process(ProcessNumber number, Loss loss);
  void end_script(ProcessNumber number);
  /// With `at_once`, it gets no time to clean up.
  void dismiss(Process& worker, bool at_once);
  void print(const Process& process, std::uint32_t stream, std::string_view lines);
  void send(Process& process, const Frame& frame);
  void send(ProcessNumber number, const Frame& frame);
  pb::PythonMail::Item& order_for(const Process& process);
  static Record record_from(Process& process, std::string_view bytes);
  /// Throws if that id is in use.
  void check_unused(RefId id);
  Value& add_value(Process& process, RefId id);
  void hold(Process& process, RefId id);
  void drop(Process& process, RefId id);
  [[nodiscard]] TaskHistory::Worker in_history(const Process& worker) const;

  // ---- Tasks
  void define(Process& process, const Frame& frame);
  void submit(Process& process, const Frame& frame);
  void await_inputs(const TaskPtr& task);
  void advance(const TaskPtr& task);
  void take_result(Process& worker, const Frame& frame);
  void take_item(Process& worker, const Frame& frame);
  /// With one record, every result gets that.
  void finish(const TaskPtr& task, std::vector<Record> records);
  void fail_task(const TaskPtr& task, Raised raised, const std::string& text);
  bool may_retry(Task& task) const;
  void publish(RefId id, Value& value, Record record);
  void watch(Process& process, RefId id);
  void cancel(RefId id, bool force, bool recursive);
  void note_unused(RefId id, Value& value);

  // ---- Dispatch
  void enqueue(const TaskPtr& task, bool first = false);
  void dispatch();
  void serve(const std::string& name, Queue& queue);
  [[nodiscard]] bool has_too_many_blocked(const Task& task);
  void fill_pipelines(const std::string& name, Queue& queue);
  static std::string kind_of(const Definition& definition, const Grant& grant);
  Process& worker_for(const Task& task, Grant grant);
  void run_on(Process& worker, const TaskPtr& task);
  TaskPtr take_from(Process& worker, RefId task);
  void take_back(Process& worker, RefId id);
  void after_task(Process& worker, Definition& definition);
  void release_grant(Process& worker);
  void set_blocked(Process& worker, bool blocked);
  void retire_idle_workers();
  void explain_waiting();
  /// To that script's stderr, and to the run's log.
  void warn(ProcessNumber script, const std::string& text);

  // ---- Actors
  void add_actor(const TaskPtr& creation);
  void add_call(const TaskPtr& call);
  void queue_call(const TaskPtr& call);
  void feed(PythonActor& actor);
  void note_created(const TaskPtr& creation, const Record& result);
  void keep_state(PythonActor& actor, std::optional<Record> state);
  void end_actor(RefId id, const std::string& why, bool at_once);
  void end_children_of(PythonActor& actor);
  [[nodiscard]] pb::ActorList::Entry describe(const PythonActor& actor) const;
  void remember_end(const PythonActor& actor, const std::string& why);

  // ---- Setbacks
  void lose_tasks(Process& worker, const Loss& loss);
  void lose_actor(Process& worker, const Loss& loss);
  /// Returns whether it restarts.
  bool restart(PythonActor& actor, const Process& worker, Loss loss, bool in_call);
  /// Charges the task with the loss of its worker, and returns whether it may run again.
  bool survives(Task& task, const Process& worker, const Loss& loss);
  /// Such as "its process on a was killed by SIGSEGV".
  std::string describe_loss(const Task& task, const Process& worker, const Loss& loss);
  void run_again(const TaskPtr& task);
  /// `node` is empty if it is not known.
  void note_shortage(const std::string& node, const std::string& what);

  // ---- Lost values
  void note_lost(RefId id, ObjectId object);
  void rebuild(RefId id, Value& value);
  void abandon_stuck_calls();
  /// Whether that worker waits for the task, or for something that does.
  bool waits_for(const Process& worker, const TaskPtr& task);
  void secure_state(Process& worker, std::uint64_t question, std::vector<RefId> ids);
  void secure(std::vector<RefId> ids, Securing securing, Holds holds);

  // ---- Questions
  void answer(Process& process, const Frame& frame);
  Json reply_to(Process& process, const std::string& topic, const Json& question);
  Json find_actor(Process& process, const Json& question);
  void add_group(Process& process, const Json& question);
  void reserve_groups();
  void remove_group(RefId id);
  [[nodiscard]] Json describe_groups() const;

  std::string run_;
  std::function<void(std::string_view)> print_;
  std::function<void(std::uint64_t, Holds)> secure_;
  Instant now_;
  TaskHistory history_;
  ValueTable values_;
  ShareTable shares_;
  std::map<HostId, pb::PythonMail> mail_;

  /// Each agent's node.
  std::map<HostId, std::string> agents_;
  /// By node.
  std::map<std::string, std::string> addresses_;
  std::unordered_map<ProcessNumber, Process> processes_;
  std::map<std::pair<HostId, std::uint64_t>, ProcessNumber> peers_;
  ProcessNumber last_process_ = 0;
  std::vector<ProcessNumber> unsent_;
  std::map<ProcessNumber, Script> scripts_;
  /// By their kind. The last has been idle for the shortest time.
  std::map<std::string, std::vector<ProcessNumber>> idle_;

  /// All that have not ended.
  std::unordered_map<RefId, TaskPtr> tasks_;
  /// Those whose arguments have all come, and those that must run again.
  std::deque<TaskPtr> unblocked_;
  std::vector<TaskPtr> rebuilding_;
  /// Those that back off, by when they may run again.
  std::multimap<Instant, TaskPtr> resting_;
  /// The calls of actors that run again, for a result that was lost.
  std::vector<TaskPtr> repeated_calls_;
  std::map<std::uint64_t, Securing> securing_;
  std::uint64_t last_ticket_ = 0;
  std::map<std::string, Queue> queues_;
  std::uint64_t last_task_ = 0;
  std::uint64_t tasks_done_ = 0;
  bool should_dispatch_ = false;
  bool streaming_ = false;
  /// The depths of the tasks that are blocked, and how many more than usual there may be.
  std::multiset<std::uint32_t> blocked_;
  std::size_t further_blocked_ = 0;
  Instant last_unblocking_;

  std::map<RefId, PythonActor> actors_;
  /// Those whose parent has ended or restarted, and which have yet to end.
  std::vector<RefId> orphans_;
  /// By namespace and name.
  std::map<std::pair<std::string, std::string>, RefId> names_;
  std::map<RefId, Group> groups_;
  /// Those that are not reserved, oldest first.
  std::vector<RefId> pending_groups_;
};

}  // namespace troupe
