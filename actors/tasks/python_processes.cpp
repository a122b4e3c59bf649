// The task table's side of Python processes: their frames, their references and their ends.

#include <spdlog/spdlog.h>

#include "actors/base/text.hpp"
#include "actors/tasks/task_table.hpp"

namespace troupe {
namespace {

/// How long a worker that has been told to end may clean up.
constexpr Duration leaving_limit = 3s;

Raised raised_by(pb::PythonExit::Cause cause) {
  if (cause == pb::PythonExit::NOT_STARTED) {
    return Raised::not_started;
  }
  return cause == pb::PythonExit::OUT_OF_MEMORY ? Raised::out_of_memory : Raised::worker_crashed;
}

}  // namespace

TaskTable::TaskTable(Setup setup)
    : run_(std::move(setup.run)),
      print_(std::move(setup.print)),
      secure_(std::move(setup.secure)),
      values_([this](RefId id, Value& value) { note_unused(id, value); }),
      shares_(setup.supply, std::move(setup.shares)) {}

void TaskTable::set_time(Instant now) {
  now_ = now;
  shares_.set_time(now);
  history_.begin_at(now);
}

void TaskTable::set_nodes(std::vector<NodeOffer> nodes) {
  shares_.set_nodes(std::move(nodes));
  should_dispatch_ = true;
}

// ---- Mail

void TaskTable::take(HostId from, const pb::PythonMail& mail, const Holds& holds) {
  for (const pb::PythonMail::Item& item : mail.items()) {
    take(from, item, holds);
  }
}

void TaskTable::take(HostId from, const pb::PythonMail::Item& item, const Holds& holds) {
  if (item.has_hello()) {
    return add_agent(from, item.hello());
  }
  if (item.has_stored()) {
    if (const auto process = processes_.find(item.peer()); process != processes_.end()) {
      std::ranges::copy(holds_for(holds, std::array{item.stored()}),
                        std::back_inserter(process->second.stored));
    }
    return;
  }
  const auto known = peers_.find({from, item.peer()});
  const bool has_dialled =
      (item.peer() & guest_bit) != 0 && item.has_frames() && agents_.contains(from);
  if (known == peers_.end() && !has_dialled) {
    return;
  }
  Process& process =
      known == peers_.end() ? add_process(from, item.peer()) : processes_.at(known->second);
  if (item.has_frames()) {
    read(process, item.frames());
  } else if (item.has_pid()) {
    process.pid = item.pid();
  } else if (item.has_exit()) {
    if (item.exit().cause() == pb::PythonExit::SHORTAGE) {
      process.false_start = true;
      note_shortage(agents_[from], item.exit().how());
    }
    remove_process(process.number, {raised_by(item.exit().cause()), item.exit().how()});
  } else if (process.script != 0) {
    print(process, item.has_printed() ? 1 : 2,
          item.has_printed() ? item.printed() : item.printed_error());
  }
}

void TaskTable::read(Process& process, std::string_view bytes) {
  const auto read_one = [&](const Frame& frame) {
    try {
      read(process, frame);
    } catch (const std::exception& problem) {
      spdlog::warn("a Python process has sent what Troupe cannot read, and is cut off: {}",
                   problem.what());
      order_for(process).set_kill(true);
    }
  };
  if (process.input.empty()) {
    process.input = for_each_frame(bytes, read_one);
  } else {
    process.input += bytes;
    process.input.erase(0, process.input.size() - for_each_frame(process.input, read_one).size());
  }
}

void TaskTable::read(Process& process, const Frame& frame) {
  if (process.script == 0 || frame.op == Op::hello) {
    return process.script == 0 && frame.op == Op::hello ? greet(process, frame) : void();
  }
  switch (frame.op) {
    case Op::submit:
      return submit(process, frame);
    case Op::result:
      return take_result(process, frame);
    case Op::drop:
      std::ranges::for_each(ids_in(frame.body), [&](RefId id) { drop(process, id); });
      return;
    case Op::put:
      check_unused(frame.a);
      return values_.set(add_value(process, frame.a), record_from(process, frame.body));
    case Op::define:
      return define(process, frame);
    case Op::yield:
      return take_item(process, frame);
    case Op::state:
      process.state = record_from(process, frame.body);
      return;
    case Op::hold:
      return hold(process, frame.a);
    case Op::watch:
      std::ranges::for_each(ids_in(frame.body), [&](RefId id) { watch(process, id); });
      return;
    case Op::blocked:
      return set_blocked(process, frame.c == 1);
    case Op::given_back:
      return take_back(process, frame.a);
    case Op::seen:
      if (Value* value = values_.find(frame.a)) {
        value->seen = true;
      }
      return;
    case Op::lost:
      return note_lost(frame.a, frame.b);
    case Op::ask:
      return answer(process, frame);
    default:
      throw std::invalid_argument("a frame of an unknown kind");
  }
}

void TaskTable::send(Process& process, const Frame& frame) {
  if (process.output.empty()) {
    unsent_.push_back(process.number);
  }
  append_frame(process.output, frame);
}

void TaskTable::send(ProcessNumber number, const Frame& frame) {
  if (const auto process = processes_.find(number); process != processes_.end()) {
    send(process->second, frame);
  }
}

pb::PythonMail::Item& TaskTable::order_for(const Process& process) {
  pb::PythonMail::Item& item = *mail_[process.host].add_items();
  item.set_peer(process.peer);
  return item;
}

std::map<HostId, pb::PythonMail> TaskTable::settle() {
  streaming_ = false;
  const auto has_news = [this] {
    return !unblocked_.empty() || !rebuilding_.empty() || !orphans_.empty();
  };
  do {
    // Through queues and not by recursion, as tasks may depend on each other in a long chain.
    while (has_news()) {
      for (const RefId orphan : std::exchange(orphans_, {})) {
        end_actor(orphan, "the actor that started it has ended", false);
      }
      std::ranges::for_each(std::exchange(rebuilding_, {}),
                            [this](const TaskPtr& task) { await_inputs(task); });
      std::ranges::for_each(std::exchange(unblocked_, {}),
                            [this](const TaskPtr& task) { advance(task); });
    }
    values_.collect();
    if (std::exchange(should_dispatch_, false)) {
      dispatch();
      values_.collect();
    }
  } while (has_news());
  for (auto& [number, script] : scripts_) {
    const auto is_its_leaver = [&, its = number](const auto& entry) {
      return entry.second.script == its && entry.second.leaving;
    };
    if (script.farewell != 0 && std::ranges::none_of(processes_, is_its_leaver)) {
      send(number, {.op = Op::answer, .a = std::exchange(script.farewell, 0), .body = "null"});
    }
  }
  for (const ProcessNumber number : std::exchange(unsent_, {})) {
    if (const auto found = processes_.find(number); found != processes_.end()) {
      constexpr std::size_t long_queue = 16;
      streaming_ |= found->second.tasks.size() >= long_queue;
      order_for(found->second).set_frames(std::exchange(found->second.output, {}));
    }
  }
  return std::exchange(mail_, {});
}

void TaskTable::print(const Process& process, std::uint32_t stream, std::string_view lines) {
  const std::string& node = agents_[process.host];
  const std::string label = fmt::format("({} pid={}{})", process.name, process.pid,
                                        shares_.is_elastic() ? ", node=" + node : "");
  std::string labelled;
  for (const std::string& line : split(lines, '\n')) {
    labelled += fmt::format("{} {}\n", label, line);
  }
  print_(labelled);
  if (scripts_.at(process.script).wants_logs) {
    send(process.script, {Op::log, process.number, 0, stream,
                          static_cast<std::uint32_t>(label.size()), label + std::string(lines)});
  }
}

void TaskTable::warn(ProcessNumber script, const std::string& text) {
  print_(text + '\n');
  send(script, {.op = Op::log, .c = 2, .body = text});
}

// ---- References

Record TaskTable::record_from(Process& process, std::string_view bytes) {
  Record record{std::string(bytes)};
  if (const ObjectId object = header_of(bytes).object; object != 0) {
    const auto stored =
        std::ranges::find(process.stored, object, [](const Hold& hold) { return *hold; });
    if (stored != process.stored.end()) {
      record.stored = std::move(*stored);
      process.stored.erase(stored);
    }
  }
  return record;
}

void TaskTable::check_unused(RefId id) {
  if (id == 0 || values_.find(id) != nullptr || tasks_.contains(id)) {
    throw std::invalid_argument("an id that is in use");
  }
}

TaskTable::Value& TaskTable::add_value(Process& process, RefId id) {
  Value& value = values_.add(id);
  value.script = process.script;
  ++value.references;
  ++process.references[id];
  return value;
}

void TaskTable::hold(Process& process, RefId id) {
  if (Value* value = values_.find(id)) {
    ++value->references;
    ++process.references[id];
  }
}

void TaskTable::drop(Process& process, RefId id) {
  // A forked process also drops the references that it has inherited, which are not its own.
  if (const auto found = process.references.find(id); found != process.references.end()) {
    values_.release(id);
    if (--found->second == 0) {
      process.references.erase(found);
    }
  }
}

// ---- Beginnings and ends

void TaskTable::add_agent(HostId host, const pb::PythonHello& hello) {
  const auto take_its_share = [&]() -> Result<bool> {
    if (hello.offer().empty()) {
      // The share may have been given back meanwhile.
      return hello.share() == 0 || shares_.add(hello.share(), host, hello.node());
    }
    shares_.offer(host, hello.node(), checked(Json::parse(hello.offer())));
    return true;
  };
  if (!agents_.contains(host) && without_throwing(take_its_share).value_or(false)) {
    agents_[host] = hello.node();
    addresses_[hello.node()] = hello.address();
    should_dispatch_ = true;
  }
}

TaskTable::Process& TaskTable::add_process(HostId host, std::optional<std::uint64_t> peer) {
  Process& process = processes_[++last_process_];
  process.number = last_process_;
  process.host = host;
  process.peer = peer.value_or(process.number);
  process.since = now_;
  peers_[{host, process.peer}] = process.number;
  return process;
}

void TaskTable::greet(Process& process, const Frame& hello) {
  Json welcome{{"number", process.number}, {"run", run_}, {"cluster", shares_.is_elastic()}};
  if (hello.c != python_protocol) {
    welcome = {
        {"error",
         "the package `troupe` and the program are of different releases; install both from one"}};
  } else if (scripts_.contains(hello.a)) {
    process.script = hello.a;
  } else {
    scripts_[process.script = process.number] = {};
  }
  send(process,
       {.op = Op::answer, .body = welcome.dump(-1, ' ', false, Json::error_handler_t::replace)});
}

void TaskTable::remove_process(ProcessNumber number, Loss loss) {
  Process& process = processes_.at(number);
  loss.kind = process.false_start ? Loss::Kind::false_start : loss.kind;
  process.leaving = true;
  std::erase(idle_[process.kind], number);
  if (idle_[process.kind].empty()) {
    idle_.erase(process.kind);
  }
  release_grant(process);
  if (!process.tasks.empty() && loss.kind != Loss::Kind::false_start) {
    const Task& task = *process.tasks.front();
    history_.note_try(in_history(process), task, now_, !task.cancelled);
  }
  process.actor != 0 ? lose_actor(process, loss) : lose_tasks(process, loss);
  if (const auto script = scripts_.find(number);
      script != scripts_.end() && !script->second.ended) {
    script->second.failure = "the script was killed, or ended without Python's exit handlers";
    end_script(number);
  }
  for (const auto& [id, count] : process.references) {
    values_.release(id, count);
  }
  peers_.erase({process.host, process.peer});
  processes_.erase(number);
}

void TaskTable::remove_agent(HostId host, const Loss& loss) {
  shares_.lose_host(host);
  std::vector<ProcessNumber> lost;
  for (const auto& [number, process] : processes_) {
    if (process.host == host) {
      lost.push_back(number);
    }
  }
  for (const ProcessNumber number : lost) {
    remove_process(number, loss);
  }
  agents_.erase(host);
  for (const auto& [id, group] : groups_) {
    if (!group.removed && std::ranges::count(pending_groups_, id) == 0 &&
        std::ranges::count(shares_.nodes_of_group(id), "") > 0) {
      pending_groups_.push_back(id);
    }
  }
}

void TaskTable::end_script(ProcessNumber number) {
  scripts_.at(number).ended = true;
  // Nothing outlives the script of an embedded run, as there would be no way to reach it.
  const bool embedded = processes_.at(number).host == main_host;
  const auto ends = [&](const Task& task) {
    return task.definition->script == number && (embedded || !task.lasting);
  };
  std::vector<RefId> doomed;
  for (const auto& [id, actor] : actors_) {
    if (ends(*actor.creation)) {
      doomed.push_back(id);
    }
  }
  for (const RefId id : std::exchange(doomed, {})) {
    end_actor(id, "its script has ended", false);
  }
  for (const auto& [id, task] : tasks_) {
    if (ends(*task) && task->definition->kind == Definition::Kind::function) {
      doomed.push_back(id);
    }
  }
  for (const RefId id : doomed) {
    cancel(id, true, false);
  }
  for (const auto& [id, group] : groups_) {
    if (group.script == number && (embedded || !group.lasting)) {
      remove_group(id);
    }
  }
  for (auto& [other, process] : processes_) {
    if (process.script == number && !process.kind.empty() && process.actor == 0 &&
        process.tasks.empty()) {
      dismiss(process, false);
    }
  }
}

void TaskTable::dismiss(Process& worker, bool at_once) {
  if (at_once) {
    order_for(worker).set_kill(true);
  } else if (!worker.leaving) {
    send(worker, {Op::quit});
  }
  if (!std::exchange(worker.leaving, true)) {
    worker.since = now_;
    if (const auto idle = idle_.find(worker.kind); idle != idle_.end()) {
      std::erase(idle->second, worker.number);
    }
  }
}

void TaskTable::tick() {
  for (auto& [number, process] : processes_) {
    if (process.leaving && now_ - process.since > leaving_limit) {
      process.since = now_;
      dismiss(process, true);
    }
  }
  while (!resting_.empty() && resting_.begin()->first <= now_) {
    rebuilding_.push_back(resting_.extract(resting_.begin()).mapped());
  }
  abandon_stuck_calls();
  retire_idle_workers();
  for (const HostId host : shares_.tick(values_.has_objects())) {
    lose_agent(host, "was no longer needed");
  }
  explain_waiting();
  should_dispatch_ = true;
}

std::optional<Result<>> TaskTable::outcome() const {
  // What a script has forked may live on, but is no reason to keep the run.
  const auto is_needed = [this](const auto& entry) {
    return !entry.second.kind.empty() || entry.second.script == 0 || scripts_.contains(entry.first);
  };
  if (scripts_.empty() || std::ranges::any_of(processes_, is_needed) ||
      std::ranges::any_of(actors_, [](const auto& entry) { return entry.second.end.empty(); })) {
    return std::nullopt;
  }
  const std::string& failure = scripts_.begin()->second.failure;
  return failure.empty() ? Result<>() : fail("{}", failure);
}

TaskHistory::Worker TaskTable::in_history(const Process& worker) const {
  const auto agent = agents_.find(worker.host);
  return {worker.number, agent == agents_.end() ? std::string_view() : agent->second, worker.pid,
          worker.concurrent};
}

pb::Activity TaskTable::activity() const {
  pb::Activity activity;
  *activity.mutable_actors() = std::move(*actors().mutable_actors());
  activity.MergeFrom(history_.activity());
  for (const auto& [number, process] : processes_) {
    if (!process.tasks.empty()) {
      history_.add_unfinished(activity, in_history(process), process.tasks);
    }
  }
  return activity;
}

std::map<std::string, std::size_t> TaskTable::census() const {
  // A placement group's value stays, so that anyone can ask what has become of it.
  return {
      {"values", values_.size() - groups_.size()},
      {"tasks", tasks_.size() + resting_.size() + repeated_calls_.size() + blocked_.size()},
      {"queues", queues_.size()},
      {"actors", actors_.size() + names_.size()},
      {"workers", std::ranges::count_if(
                      processes_, [](const auto& entry) { return !entry.second.kind.empty(); })},
      {"copies", securing_.size()},
      {"grants", shares_.grants()}};
}

}  // namespace troupe
