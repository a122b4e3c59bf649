// What the task manager knows of one call of a remote function, or of an actor's method.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <array>
#include "actors/directory/letters.hpp"
#include "actors/tasks/frames.hpp"
#include "actors/tasks/share_table.hpp"
#include "troupe/time.hpp"

namespace troupe {

/// Numbers a run's Python processes: scripts, workers, and what those fork.
using ProcessNumber = std::uint64_t;

struct Record {
  std::string bytes = {};
  /// Keeps the object that holds its large parts.
  Hold stored = {};
};

enum class TaskStage : std::uint8_t { waiting, queued, running, done };

/// Counts the tasks of all definitions that have one name.
struct FunctionTally {
  [[nodiscard]] std::uint64_t at(TaskStage stage) const {
    return by_stage.at(static_cast<std::size_t>(stage));
  }
  std::uint64_t& at(TaskStage stage) { return by_stage.at(static_cast<std::size_t>(stage)); }

  std::int32_t index = 0;
  std::array<std::uint64_t, 4> by_stage = {};
  // The rest is as in pb::FunctionActivity.
  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  std::uint64_t cancelled = 0;
  std::uint64_t tries = 0;
  Duration time = Duration::zero();
  std::vector<std::pair<std::string, std::uint64_t>> errors = {};
};

/// A function, a class or a method, with the options that it is called with.
struct Definition {
  enum class Kind : std::uint8_t { function, actor, method };

  RefId id = 0;
  Kind kind = Kind::function;
  std::string name;
  FunctionTally* tally = nullptr;
  /// The script whose modules and variables it needs.
  ProcessNumber script = 0;
  Demand demand;
  /// Its own variables, as JSON.
  std::string variables;
  /// Tasks that are equal in this wait in one queue.
  std::string queue;
  /// How often a task runs again, or an actor starts again. Negative: without end.
  std::int64_t retries = 0;
  /// A worker is retired after so many. 0: never.
  std::uint32_t max_calls = 0;
  /// How many of its latest tasks in a row have been very quick.
  std::uint32_t quick_runs = 0;

  /// For a method.
  RefId actor = 0;

  // For an actor.
  std::string actor_name;
  std::string name_space;
  bool detached = false;
  /// It runs each caller's calls in order.
  bool ordered = true;
  /// For one of a plugin's C++ actors: how to start it, as JSON.
  std::string native;
};

struct Task {
  using Stage = TaskStage;

  RefId id = 0;
  std::shared_ptr<Definition> definition;
  Record arguments;
  /// The references that it needs. The first `dependencies` must have values before it runs.
  std::vector<RefId> inputs;
  /// The tasks that it has submitted, for cancelling them with it.
  std::vector<RefId> children;
  /// The nodes that were lost under it since it last made progress.
  std::vector<std::string> lost_nodes;
  ProcessNumber caller = 0;
  ProcessNumber worker = 0;
  /// The actor from which it descends, if any. The actors that it starts end with that one.
  RefId ancestor = 0;
  /// Counts all tasks in the order of submission.
  std::uint64_t order = 0;
  /// When a worker was last sent it.
  Instant sent;
  std::uint32_t results = 1;
  std::uint32_t dependencies = 0;
  /// How many of those have no value yet.
  std::uint32_t awaited = 0;
  /// How many tasks lie between it and a script.
  std::uint32_t depth = 0;
  std::uint32_t retries = 0;
  /// How many of its processes have died since it last made progress.
  std::uint32_t setbacks = 0;
  /// How many items it has generated.
  std::uint32_t items = 0;
  /// How many values keep it, to be rebuilt from.
  std::uint32_t heirs = 0;
  bool cancelled = false;
  /// It descends from a detached actor, and so outlives its script.
  bool lasting = false;

  [[nodiscard]] std::uint32_t value_count() const { return results == generates ? 1 : results; }

  void note_progress() {
    setbacks = 0;
    lost_nodes.clear();
  }

  /// It is `done` until it is submitted.
  [[nodiscard]] Stage stage() const { return stage_; }

  void enter(Stage next) {
    definition->tally->at(stage_) -= stage_ == Stage::done ? 0 : 1;
    definition->tally->at(next) += next == Stage::done ? 0 : 1;
    stage_ = next;
  }

private:
  Stage stage_ = Stage::done;
};

using TaskPtr = std::shared_ptr<Task>;

}  // namespace troupe
