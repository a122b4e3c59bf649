#include "actors/tasks/task_history.hpp"

#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_functions = 1000;
constexpr std::size_t most_errors = 200;
constexpr std::size_t most_errors_each = 10;
constexpr std::size_t longest_error = 8000;
constexpr std::size_t most_spans = 20'000;
constexpr std::size_t most_lanes = 5000;
constexpr std::size_t most_ended_actors = 10'000;
constexpr Duration finest_resolution = 100us;
/// Of a concurrent actor's calls that are going on, the timeline shows so many.
constexpr std::size_t most_open_spans = 100;

}  // namespace

FunctionTally& TaskHistory::tally_for(const std::string& name) {
  const bool has_room = tallies_.size() < most_functions || tallies_.contains(name);
  const auto index = static_cast<std::int32_t>(tallies_.size());
  return tallies_.try_emplace(has_room ? name : "(all others)", FunctionTally{index}).first->second;
}

Instant TaskHistory::start_of(const Task& task, const Worker& worker, const Lane* lane) const {
  const bool had_to_wait = !worker.concurrent && lane != nullptr && !lane->spans.empty();
  return std::max(task.sent, had_to_wait ? lane->spans.back().end : began_.value_or(task.sent));
}

void TaskHistory::note_try(const Worker& worker, const Task& task, Instant now, bool failed) {
  auto lane = lanes_.find(worker.number);
  if (lane == lanes_.end()) {
    if (lanes_.size() == most_lanes) {
      spans_ -= lanes_.extract(lanes_.begin()).mapped().spans.size();
    }
    lane = lanes_.emplace(worker.number, Lane{std::string(worker.node), worker.pid}).first;
  }
  FunctionTally& tally = *task.definition->tally;
  const Span span{start_of(task, worker, &lane->second), now, tally.index, 1, failed ? 1U : 0U};
  ++tally.tries;
  tally.time += span.end - span.start;
  if (append(lane->second.spans, span) && ++spans_ > most_spans) {
    coarsen();
  }
}

bool TaskHistory::append(std::vector<Span>& spans, const Span& span) const {
  if (spans.empty() || span.end - std::min(span.start, spans.back().start) >= resolution_) {
    spans.push_back(span);
    return true;
  }
  Span& last = spans.back();
  last = {std::min(last.start, span.start), span.end,
          last.function == span.function ? span.function : -1, last.tries + span.tries,
          last.failures + span.failures};
  return false;
}

void TaskHistory::coarsen() {
  // This ends, as there are fewer lanes than that.
  while (spans_ > most_spans * 3 / 4) {
    resolution_ = std::max(finest_resolution, 2 * resolution_);
    spans_ = 0;
    for (auto& [number, lane] : lanes_) {
      for (const Span& span : std::exchange(lane.spans, {})) {
        spans_ += append(lane.spans, span) ? 1 : 0;
      }
    }
  }
}

void TaskHistory::note_end(const Task& task, std::string_view record) {
  FunctionTally& tally = *task.definition->tally;
  const Raised raised = header_of(record).raised;
  if (raised == Raised::nothing || raised == Raised::cancelled) {
    ++(raised == Raised::nothing ? tally.succeeded : tally.cancelled);
    return;
  }
  ++tally.failed;
  std::string_view text = trim(text_in(record));
  // A traceback has its cause at its end.
  text.remove_prefix(text.size() - std::min(text.size(), longest_error));
  const auto same = std::ranges::find(tally.errors, last_line(text),
                                      [](const auto& error) { return last_line(error.first); });
  if (same != tally.errors.end()) {
    ++same->second;
  } else if (tally.errors.size() < most_errors_each && errors_ < most_errors) {
    tally.errors.emplace_back(text, 1);
    ++errors_;
  }
}

void TaskHistory::note_ended_actor(pb::ActorList::Entry actor) {
  if (ended_actors_.size() == most_ended_actors) {
    ended_actors_.pop_front();
  }
  ended_actors_.push_back(std::move(actor));
}

void TaskHistory::add_span(pb::Lane& lane, const Span& span, bool open) const {
  const auto micros = [&](Instant time) {
    return static_cast<std::uint64_t>((time - began_.value_or(time)) / 1us);
  };
  lane.add_functions(span.function);
  lane.add_starts(micros(span.start));
  lane.add_ends(open ? 0 : std::max<std::uint64_t>(micros(span.end), 1));
  lane.add_tries(span.tries);
  lane.add_failures(span.failures);
}

pb::Activity TaskHistory::activity() const {
  pb::Activity activity;
  activity.mutable_actors()->Add(ended_actors_.rbegin(), ended_actors_.rend());
  while (std::cmp_less(activity.functions_size(), tallies_.size())) {
    activity.add_functions();
  }
  for (const auto& [name, tally] : tallies_) {
    pb::FunctionActivity& function = *activity.mutable_functions(tally.index);
    function.set_name(name);
    function.set_waiting(tally.at(Task::Stage::waiting));
    function.set_queued(tally.at(Task::Stage::queued));
    function.set_running(tally.at(Task::Stage::running));
    function.set_succeeded(tally.succeeded);
    function.set_failed(tally.failed);
    function.set_cancelled(tally.cancelled);
    function.set_tries(tally.tries);
    function.set_seconds(to_seconds(tally.time));
    for (const auto& [text, count] : tally.errors) {
      pb::FunctionActivity::Error& error = *function.add_errors();
      error.set_text(text);
      error.set_count(count);
    }
  }
  for (const auto& [number, lane] : lanes_) {
    pb::Lane& shown = *activity.add_lanes();
    shown.set_node(lane.node);
    shown.set_pid(lane.pid);
    for (const Span& span : lane.spans) {
      add_span(shown, span, false);
    }
  }
  return activity;
}

void TaskHistory::add_unfinished(pb::Activity& activity, const Worker& worker,
                                 const std::deque<TaskPtr>& tasks) const {
  const auto known = lanes_.find(worker.number);
  // Readers join this to the worker's other lane, by its node and its process id.
  pb::Lane& lane = *activity.add_lanes();
  lane.set_node(std::string(worker.node));
  lane.set_pid(worker.pid);
  for (std::size_t place = 0; place < tasks.size(); ++place) {
    const Task& task = *tasks[place];
    const std::int32_t index = task.definition->tally->index;
    if (place > 0 && !worker.concurrent && task.stage() == Task::Stage::running) {
      // It has been sent ahead of time.
      pb::FunctionActivity& function = *activity.mutable_functions(index);
      function.set_running(function.running() - 1);
      function.set_queued(function.queued() + 1);
    } else if (place < (worker.concurrent ? most_open_spans : 1)) {
      const Instant start =
          start_of(task, worker, known == lanes_.end() ? nullptr : &known->second);
      add_span(lane, {start, start, index}, true);
    }
  }
}

}  // namespace troupe
