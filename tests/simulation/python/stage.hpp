// Stand-ins for Python's scripts and workers, which speak the frames of actors/tasks/frames.hpp.
#pragma once

#include <deque>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "actors/tasks/task.hpp"
#include "messages/python.pb.h"
#include "tests/simulation/referee.hpp"

namespace troupe::simulation::python {

/// What a task does when it runs. This stands for its pickled function and arguments.
struct Job {
  enum class Act : std::uint8_t { compute, nest, generate, kill_node, construct, call };

  Act act = Act::compute;
  Duration length = {};
  bool large = false;
  double cpus = 0;
  double gpus = 0;
  /// For a constructor, restarts.
  std::int64_t retries = 0;
  /// For a constructor.
  bool keeps_state = false;
  bool has_child = false;
  /// For a call.
  RefId actor = 0;

  /// How often it has been sent to a worker that is not known to have failed to start, and how
  /// often it has begun.
  std::int64_t attempts = 0;
  std::int64_t runs = 0;
  bool has_arguments = false;
  bool answered = false;
};

/// What all of one storm's processes share: the clock, chance, and what has really happened.
struct Stage {
  explicit Stage(std::uint64_t seed) : random(seed) {}

  std::uint64_t pick(std::uint64_t choices) { return random() % choices; }
  Duration up_to(Duration longest) { return Duration(pick(longest.count())); }
  void after(Duration delay, std::function<void()> event) {
    events.emplace(now + delay, std::move(event));
  }
  void note(const std::string& text) {
    story += fmt::format("{:8.3f} {}\n", to_seconds(now.time_since_epoch()), text);
  }

  std::mt19937_64 random;
  Instant now{1s};
  Referee referee;
  std::string story;
  std::map<RefId, Job> jobs;
  /// Each state that has been saved: the calls that are in it.
  std::deque<std::vector<RefId>> states;
  /// The actors to which the script has a handle.
  std::vector<RefId> actors;
  /// By actor: the calls whose results the script has got.
  std::map<RefId, std::vector<RefId>> answered;
  /// The nodes that have each object to which something refers.
  std::map<ObjectId, std::set<std::string>> objects;
  ObjectId last_object = 0;
  std::function<void(const std::string& node)> kill_node;
  /// Last, as they hold objects.
  std::multimap<Instant, std::function<void()>> events;
};

class Worker;

/// A process's agent, as the process sees it.
struct Site {
  std::string node;
  Amounts amounts;
  std::function<void(pb::PythonMail::Item, Holds)> tell;
  std::set<const Worker*> workers = {};
};

/// What scripts and workers have in common. It follows apps/python/troupe/_connection.py.
class Process {
public:
  Process(Stage& stage, Site& site, std::uint64_t peer) : stage_(stage), site_(site), peer_(peer) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  virtual ~Process() = default;

  void hear(std::string_view frames);
  /// It does nothing more. With a cause, its agent says so.
  void die(std::optional<pb::PythonExit::Cause> cause);
  [[nodiscard]] bool is_alive() const { return alive_; }

protected:
  using Json = nlohmann::json;
  using Then = std::function<void(const std::string& record)>;

  virtual void take(const Frame& frame) = 0;
  void send(const Frame& frame);
  void ask(const Json& question, std::function<void()> then = {});
  void after(Duration delay, std::function<void()> event);
  RefId next_id() { return ++last_id_; }
  void drop(RefId id);

  /// Its text is `label`. A large one is stored on this node.
  std::string make_record(RefId label, bool large, const std::vector<RefId>& references = {});
  RefId put(bool large);
  RefId define(const Job& job, Json options = Json::object(), RefId refers_to = 0);
  RefId submit(RefId definition, const Job& job, const std::vector<RefId>& awaited = {});
  /// False if its object is lost, which it then reports.
  bool load(RefId id, const std::string& record);
  /// Unless it `fetches`, it only waits.
  void get(RefId id, const Then& then, bool fetches = true);

  Stage& stage_;
  Site& site_;
  RefId last_id_ = 0;

private:
  std::uint64_t peer_;
  bool alive_ = true;
  /// Those that it has submitted, whose values come unasked.
  std::set<RefId> expected_;
  std::multimap<RefId, std::pair<Then, bool>> getters_;
  std::map<std::uint64_t, std::function<void()>> questions_;
  std::uint64_t last_question_ = 0;
};

/// It follows apps/python/troupe/_worker.py.
class Worker final : public Process {
public:
  Worker(Stage& stage, Site& site, std::uint64_t number, const std::string& order);

private:
  struct Call {
    RefId id = 0;
    std::vector<std::pair<RefId, std::string>> arguments;
  };

  void take(const Frame& frame) override;
  void serve();
  void give_back_queue();
  void prepare(Call call);
  void check_order(RefId id, const Job& job);
  void check_resources() const;
  void run(RefId id);
  void nest(RefId id);
  void generate(RefId id, std::uint32_t index);
  void construct(RefId id);
  void answer(RefId id, const Job& job);
  void finish(RefId id, const std::string& record);

  std::vector<std::uint32_t> gpus_;
  std::vector<std::pair<RefId, std::string>> given_;
  std::deque<Call> queue_;
  RefId running_ = 0;
  /// Counts the tasks that have ended, so that one that was interrupted does not go on.
  std::uint64_t turn_ = 0;
  bool quits_ = false;
  /// What it uses now. One that has waited may use CPUs that it has lent.
  const Job* using_ = nullptr;
  bool has_waited_ = false;

  RefId actor_ = 0;
  std::optional<std::string> saved_;
  std::vector<RefId> entries_;
  /// The value that its state refers to.
  RefId kept_ = 0;
  /// By caller.
  std::map<ProcessNumber, RefId> latest_;
};

/// Does random things for a while, and checks every result.
class Script final : public Process {
public:
  Script(Stage& stage, Site& site);

  /// It makes its last calls, and fetches the values that it has kept.
  void wind_down();
  [[nodiscard]] const std::set<RefId>& unresolved() const { return unresolved_; }
  void let_go();
  void say_farewell();

private:
  void take(const Frame& frame) override;
  void act();
  void add_tasks();
  void add_actor();
  void add_calls();
  void change_group();
  void cancel_one();
  std::vector<RefId> choose_arguments();
  Json placement();
  /// It has a reference to the task's result until that has come, and may keep it for longer.
  void await(RefId id);
  void fetch(RefId id);
  void check(RefId id, const std::string& record);

  bool acting_ = true;
  std::set<RefId> unresolved_;
  /// It has one reference for each of these.
  std::vector<RefId> values_;
  std::vector<RefId>& actors_ = stage_.actors;
  RefId group_ = 0;
  bool has_removed_group_ = false;
  bool has_cancelled_ = false;
  /// By generator.
  std::map<RefId, std::uint32_t> items_;
};

inline constexpr std::uint32_t generated_items = 3;

}  // namespace troupe::simulation::python
