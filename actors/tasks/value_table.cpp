#include "actors/tasks/value_table.hpp"

namespace troupe {
namespace {

/// A loop such as `x = step.remote(x)` would otherwise keep every one of its tasks.
constexpr std::size_t most_lineage_bytes = std::size_t{1} << 30;

std::size_t lineage_size(const Task& task) {
  // The size of an object is not known here, so one counts as 16 MiB.
  constexpr std::size_t each_task = 2048;
  return each_task + task.arguments.bytes.size() + sizeof(RefId) * task.inputs.size() +
         (task.arguments.stored ? std::size_t{16} << 20 : 0);
}

}  // namespace

std::string unknown_reference() {
  return error_record(Raised::object_lost, "its last reference had gone, or it is of another run");
}

ValueTable::Value* ValueTable::find(RefId id) {
  const auto found = values_.find(id);
  return found == values_.end() ? nullptr : &found->second;
}

void ValueTable::hold(RefId id) {
  const auto [entry, fresh] = values_.try_emplace(id);
  ++entry->second.references;
  if (fresh) {
    entry->second.record = {unknown_reference()};
    entry->second.state = Value::State::ready;
  }
}

void ValueTable::release(RefId id, std::uint32_t count) {
  if (Value* value = find(id)) {
    value->references -= std::min(count, value->references);
    if (value->references == 0) {
      released_.push_back(id);
    }
  }
}

void ValueTable::set(Value& value, Record record) {
  for (const RefId inner : references_in(record.bytes)) {
    hold(inner);
  }
  clear(value, Value::State::ready);
  objects_ += record.stored ? 1 : 0;
  value.record = std::move(record);
}

void ValueTable::clear(Value& value, Value::State state) {
  const Record old = std::exchange(value.record, {});
  for (const RefId inner : references_in(old.bytes)) {
    release(inner);
  }
  objects_ -= old.stored ? 1 : 0;
  value.state = state;
  value.secured = false;
}

void ValueTable::keep_lineage(Value& value) {
  if (value.has_lineage) {
    return;
  }
  Task& task = *value.task;
  if (task.heirs == 0 && lineage_bytes_ + lineage_size(task) > most_lineage_bytes) {
    value.task = nullptr;
    return;
  }
  value.has_lineage = true;
  if (task.heirs++ == 0) {
    lineage_bytes_ += lineage_size(task);
    for (const RefId input : task.inputs) {
      ++values_.at(input).pins;
    }
  }
}

void ValueTable::drop_lineage(Value& value) {
  const TaskPtr task = std::exchange(value.task, nullptr);
  if (std::exchange(value.has_lineage, false) && --task->heirs == 0) {
    lineage_bytes_ -= lineage_size(*task);
    for (const RefId input : task->inputs) {
      --values_.at(input).pins;
      released_.push_back(input);
    }
  }
}

void ValueTable::collect() {
  // Not by recursion, as values may contain each other in a long chain.
  while (!released_.empty()) {
    const RefId id = released_.back();
    released_.pop_back();
    Value* value = find(id);
    if (value == nullptr || value->references > 0) {
      continue;
    }
    unused_(id, *value);
    if (value->pins == 0) {
      clear(*value, Value::State::freed);
      drop_lineage(*value);
      values_.erase(id);
    } else if (value->record.stored) {
      clear(*value, Value::State::freed);
    }
  }
}

}  // namespace troupe
