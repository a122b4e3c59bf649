#include "actors/worker/node/rank.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "actors/base/machine.hpp"
#include "actors/base/run_record.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/process/process_tree.hpp"

namespace troupe {
namespace {

/// A prompt or a progress bar has no end of line to wait for.
constexpr Duration unfinished_line_delay = 50ms;
constexpr int messages_per_turn = 1024;

/// Whether a traceback ends in the lack of one of torchrun's variables.
bool asks_for_a_rank(std::string_view words) {
  constexpr std::array<std::string_view, 4> signs{"expected, but not set", "KeyError: 'RANK'",
                                                  "KeyError: 'LOCAL_RANK'",
                                                  "KeyError: 'WORLD_SIZE'"};
  return std::ranges::any_of(signs,
                             [&](auto sign) { return words.find(sign) != std::string::npos; });
}

bool stumbles_on_a_mount(std::string_view words) {
  return words.find("Invalid cross-device link") != std::string::npos ||
         words.find("Device or resource busy") != std::string::npos;
}

}  // namespace

Berth::Berth(const Site& site) {
  program.limits() = {.cgroup = site.cgroup,
                      .node_descriptors = {site.lock.get(), site.lease.fd()}};
  if (site.launch) {
    program.read_from(STDIN_FILENO);
  }
}

Rank::Rank(const TaskShared& task, int process, Berth& berth, Spool& log, Spool& reports,
           const DepotCalls& saves)
    : task_(task),
      index_(process),
      plan_(task.plan.processes(process)),
      berth_(berth),
      log_(log),
      saves_(saves),
      error_file_(task.site.work() /
                  fmt::format("error-{}-{}.json", task.plan.id().token(), process)),
      metrics_(task.plan, process, task.notes, reports) {
  berth_.program.on_output = [this](int stream, std::string_view text) {
    take_output(stream, text);
  };
  if (task.checkpoints != nullptr) {
    berth_.program.on_start = [this](pid_t pid) { task_.checkpoints->note_start(index_, pid); };
  }
}

Rank::~Rank() {
  berth_.program.on_output = nullptr;
  berth_.program.on_start = nullptr;
}

void Rank::run(pb::Exit& exit) {
  Program& program = berth_.program;
  const Instant began = Clock::now();
  metrics_.begin(task_.stage.folder, task_.stage.values);
  if (const Result<> started = start(); !started) {
    exit.set_cause(program.lease_ran_out() ? pb::Exit::LEASE_RAN_OUT : pb::Exit::NOT_STARTED);
    exit.set_code(127);
    exit.set_detail(started.error().message);
    return;
  }
  exit.set_cause(supervise(exit));
  take_messages();
  metrics_.finish(program.status().signal == SIGKILL || program.status().code == 128 + SIGKILL);
  if (console_) {
    console_->flush();
  }
  exit.set_code(program.status().code);
  exit.set_signal(program.status().signal);
  exit.set_program(program.file());
  exit.set_seconds(to_seconds(Clock::now() - began));
  if (succeeded(exit)) {
    return;
  }
  exit.set_detail(program.last_words());
  words_.explain(exit, error_file_);
  if (error_file_.parent_path() == task_.site.work()) {
    ::unlink(error_file_.c_str());
  }
  const std::string& words = exit.detail();
  exit.set_lost_a_peer(task_.stage.framework->lost_a_peer(words));
  exit.set_node_error(
      task_.stage.framework->blames_the_node(words) ||
      std::ranges::any_of(task_.plan.job().node_errors(), [&](const std::string& sign) {
        return words.find(sign) != std::string::npos;
      }));
  if (!task_.stage.shared_checkpoint_dir.empty() && stumbles_on_a_mount(words)) {
    exit.set_detail(words +
                    "\nEach trial's checkpoint_dir is a mount of its own. To rename into it or to "
                    "delete it, put it below {output_dir}, or use `files`.");
  } else if (!is_ranked(task_.plan, *task_.stage.framework) && asks_for_a_rank(words)) {
    exit.set_detail(words +
                    "\nA job of one process gets RANK and its kin only with `framework: pytorch`.");
  }
}

Result<> Rank::start() {
  if (task_.site.launch && !task_.plan.id().check()) {
    console_ = TRY(RankConsole::open(*task_.site.launch, task_.plan, plan_));
    if (!console_->folder().empty()) {
      error_file_ = console_->folder() / "error.json";
      ::unlink(error_file_.c_str());
    }
  }
  RankCommand command = command_for({task_.plan, plan_, task_.stage.meeting, error_file_},
                                    task_.stage, task_.site, TRY(berth_.channel.open()));
  berth_.workplace.folder = task_.stage.folder;
  berth_.workplace.environment = std::move(command.environment);
  berth_.program.limits().memory = plan_.memory();
  berth_.program.limits().needs_contact = task_.plan.elastic();
  const Path& shared = task_.stage.shared_checkpoint_dir;
  berth_.program.surroundings = {{terminal_for(STDOUT_FILENO), terminal_for(STDERR_FILENO)},
                                 shared.empty() ? "" : task_.stage.checkpoint_dir,
                                 shared};
  return berth_.program.start(command.argv, {}, command.spare ? &*command.spare : nullptr);
}

std::optional<winsize> Rank::terminal_for(int stream) const {
  if (const auto own = console_ ? console_->terminal(stream) : std::nullopt) {
    return own;
  }
  const pb::Terminal& followed = task_.plan.terminal();
  if (stream == STDOUT_FILENO ? followed.on_stdout() : followed.on_stderr()) {
    return winsize{static_cast<std::uint16_t>(followed.rows()),
                   static_cast<std::uint16_t>(followed.columns()), 0, 0};
  }
  // Rich's progress bars print nothing to a pipe until they are done, which looks like a hang.
  const bool is_watched = stream == STDOUT_FILENO && task_.plan.job().has_hang_timeout();
  return is_watched ? std::optional(winsize{24, 120, 0, 0}) : std::nullopt;
}

pb::Exit::Cause Rank::supervise(pb::Exit& exit) {
  Program& program = berth_.program;
  const pb::Job& job = task_.plan.job();
  const Instant deadline =
      job.has_time_limit() ? Clock::now() + from_seconds(job.time_limit()) : Instant::max();
  const Program::Event event = attend(deadline, task_.stop);
  // One that has already ended by itself keeps its own result.
  if (event != Program::Event::exited && program.wait(Clock::now()) != Program::Event::exited) {
    const auto cause =
        event == Program::Event::timed_out ? pb::Exit::TIMED_OUT : task_.stop_cause.load();
    const int signal = task_.site.launch ? task_.site.launch->signal.load() : SIGTERM;
    exit.set_frozen(cause == pb::Exit::HUNG && is_frozen(program.pid()));
    words_.note_stop();
    take_messages();
    metrics_.stop_reading();
    if (task_.checkpoints != nullptr) {
      task_.checkpoints->note_stop();
    }
    // Python's fault handler answers SIGABRT with the stacks of all threads.
    program.terminate(cause == pb::Exit::HUNG ? SIGABRT : signal);
    attend(Clock::now() + from_seconds(job.grace() + (cause == pb::Exit::HUNG ? 1 : 0)),
           task_.abandon);
    program.stop();
    return cause;
  }
  // It may have caught the signal and exited with 0, unfinished.
  if (program.keeper_signalled()) {
    return pb::Exit::NODE_LEFT;
  }
  if (program.status().succeeded()) {
    return pb::Exit::ENDED;
  }
  if (program.lease_ran_out()) {
    return pb::Exit::LEASE_RAN_OUT;
  }
  return program.out_of_memory() ? pb::Exit::OUT_OF_MEMORY : pb::Exit::ENDED;
}

Program::Event Rank::attend(Instant deadline, const Cancellation& interruption) {
  for (;;) {
    // Output that comes during the wait may call for a flush.
    const Instant look_again = console_ ? Clock::now() + unfinished_line_delay : deadline;
    const Program::Event event =
        berth_.program.wait(std::min({deadline, look_again, metrics_.next_poll()}),
                            interruption.fd(), berth_.channel.fd());
    if (event == Program::Event::exited) {
      return event;
    }
    if (interruption.requested()) {
      return Program::Event::cancelled;
    }
    if (Clock::now() >= deadline) {
      return Program::Event::timed_out;
    }
    take_messages();
    metrics_.poll();
    if (console_ && Clock::now() >= flush_at_) {
      console_->flush();
      flush_at_ = Instant::max();
    }
  }
}

void Rank::take_output(int stream, std::string_view text) {
  log_.add(text);
  if (stream == STDERR_FILENO && words_.hear(text) && task_.checkpoints != nullptr) {
    task_.checkpoints->note_exception();
  }
  // What the process sent before it printed this decides how it is read.
  if (!task_.plan.metrics().empty()) {
    take_messages();
  }
  metrics_.hear(stream, text);
  if (console_) {
    console_->print(stream, text);
    flush_at_ = console_->holds_back() ? std::min(flush_at_, Clock::now() + unfinished_line_delay)
                                       : Instant::max();
  }
  if (task_.plan.job().has_hang_timeout()) {
    task_.notes.change([&](pb::TaskState& state) {
      pb::RankState& rank = *state.mutable_ranks(index_);
      rank.set_bytes_printed(rank.bytes_printed() + text.size());
    });
  }
}

// ---- The Python package

void Rank::take_messages() {
  for (int count = 0; count < messages_per_turn; ++count) {
    const std::optional<std::string> text = berth_.channel.receive();
    if (!text) {
      return;
    }
    try {
      const auto message = nlohmann::json::parse(*text);
      if (message.contains("metrics")) {
        words_.note_progress();
        metrics_.take_report(message);
      } else if (message.contains("imported")) {
        metrics_.expect_reports();
      } else {
        take_checkpoint(message);
      }
    } catch (const nlohmann::json::exception&) {
      task_.notes.warn("a message on TROUPE_CHANNEL was not understood");
    }
  }
}

void Rank::take_checkpoint(const nlohmann::json& message) {
  if (message.contains("fetch")) {
    const auto& fetch = task_.stage.fetch_all_parts;
    const Result<> fetched = fetch ? without_throwing(fetch) : Result<>();
    berth_.channel.answer(fetched ? "done" : fetched.error().message);
    return;
  }
  if (!writer_) {
    writer_.emplace(task_.plan, index_, saves_, task_.notes);
  }
  if (!message.contains("claim")) {
    const nlohmann::json& told = message.at("part");
    pb::SavedState part;
    part.set_step(told.at("step"));
    part.set_parts(told.at("parts"));
    writer_->write(told.at("buffer"), told.at("size"), std::move(part));
  } else if (const auto claimed = writer_->claim(); !claimed) {
    berth_.channel.answer(claimed.error().message);
  } else if (const std::optional<CheckpointWriter::Buffer>& buffer = *claimed) {
    berth_.channel.answer(std::to_string(buffer->index), buffer->fd);
  } else {
    berth_.channel.answer("busy");
  }
}

}  // namespace troupe
