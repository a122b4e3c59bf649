#pragma once

#include <functional>
#include <unordered_map>

#include "actors/tasks/task.hpp"

namespace troupe {

/// The values of a Python run, and the references to them.
///
/// A value that is in an object can be lost with its node, so it keeps the task that made it: its
/// *lineage*. That task *pins* its inputs. A pinned value that nobody refers to gives up its
/// object, but keeps what it would be rebuilt from.
class ValueTable {
public:
  struct Value {
    enum class State : std::uint8_t { pending, ready, freed };

    Record record;
    /// The task that is making it, or else its lineage.
    TaskPtr task;
    /// Set if it stands for one.
    std::shared_ptr<Definition> definition;
    std::vector<ProcessNumber> watchers;
    std::vector<TaskPtr> dependents;
    std::uint32_t references = 0;
    std::uint32_t pins = 0;
    State state = State::pending;
    bool has_lineage = false;
    /// An actor's saved state needs it, so it must not be on one node alone.
    bool precious = false;
    /// The main process's node has it, and all that it refers to.
    bool secured = false;
    /// Its error has been raised, or has become another task's.
    bool seen = false;
    /// The script that hears of its error otherwise.
    ProcessNumber script = 0;
  };

  /// `unused` is told of each value whose last reference has gone.
  explicit ValueTable(std::function<void(RefId, Value&)> unused) : unused_(std::move(unused)) {}

  Value& add(RefId id) { return values_[id]; }
  Value* find(RefId id);

  /// An id that is not known becomes a lost value, so that the `release` has a hold to undo.
  void hold(RefId id);
  void release(RefId id, std::uint32_t count = 1);

  /// Holds the references that the record contains.
  void set(Value& value, Record record);
  /// Takes its record away.
  void clear(Value& value, Value::State state);
  /// Keeps the value's task as its lineage, unless lineages take too much memory already.
  void keep_lineage(Value& value);
  void drop_lineage(Value& value);

  /// Frees what has been released. Until then, every `Value&` stays valid.
  void collect();

  [[nodiscard]] bool has_objects() const { return objects_ > 0; }
  [[nodiscard]] std::size_t size() const { return values_.size(); }

private:
  std::function<void(RefId, Value&)> unused_;
  std::unordered_map<RefId, Value> values_;
  std::vector<RefId> released_;
  std::size_t objects_ = 0;
  std::size_t lineage_bytes_ = 0;
};

/// The record of a value that the table does not know.
std::string unknown_reference();

}  // namespace troupe
