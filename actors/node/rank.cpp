#include "actors/node/rank.hpp"

#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include <poll.h>
#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/bundle.hpp"
#include "actors/process/crash_handler.hpp"
#include "actors/process/process_tree.hpp"
#include "actors/process/service_process.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

/// A prompt or a progress bar has no end of line to wait for.
constexpr Duration unfinished_line_delay = 50ms;

/// Whoever signals all of a node's processes takes no longer than this over it.
constexpr Duration signal_skew = 500ms;

/// Slurm signals the deepest process first, so a program can end before its node hears of anything.
bool may_precede_its_node(const ExitStatus& status) {
  static const bool under_slurm = environment_variable("SLURM_JOB_ID").has_value();
  return under_slurm || status.signal == SIGTERM || status.code == 128 + SIGTERM;
}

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

ProcessSlot::ProcessSlot(const NodeDirectory& directory) {
  program.limits() = {.cgroup = directory.cgroup,
                      .node_descriptors = {directory.lock.get(), directory.lease.fd()}};
  if (directory.launch) {
    program.read_from(STDIN_FILENO);
  }
}

Rank::Rank(const AssignmentShared& assignment, int process, ProcessSlot& slot, Spool& log,
           Spool& reports, const ArtifactCalls& saves)
    : assignment_(assignment),
      index_(process),
      plan_(assignment.plan.processes(process)),
      slot_(slot),
      log_(log),
      saves_(saves),
      error_file_(assignment.directory.work() /
                  fmt::format("error-{}-{}.json", assignment.plan.id().token(), process)),
      metrics_(assignment.plan, process, assignment.notes, reports) {
  slot_.program.on_output = [this](int stream, std::string_view text) {
    take_output(stream, text);
  };
  if (assignment.checkpoints != nullptr) {
    slot_.program.on_start = [this](pid_t pid) {
      assignment_.checkpoints->note_start(index_, pid);
    };
  }
}

Rank::~Rank() {
  slot_.program.on_output = nullptr;
  slot_.program.on_start = nullptr;
}

void Rank::run(pb::Exit& exit) {
  Program& program = slot_.program;
  const Instant began = Clock::now();
  metrics_.begin(assignment_.stage.folder, assignment_.stage.values);
  if (const Result<> started = start(); !started) {
    // Only `launch` has a console, whose folder its user names.
    const bool users_fault =
        program.command_failed() || (assignment_.directory.launch && !console_);
    exit.set_cause(users_fault ? pb::Exit::NOT_STARTED : pb::Exit::NOT_STAGED);
    if (program.lease_ran_out()) {
      exit.set_cause(pb::Exit::LEASE_RAN_OUT);
    }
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
  if (!failed_to_serve_.empty() && exit.cause() == pb::Exit::ENDED) {
    exit.set_cause(pb::Exit::NOT_STAGED);
    exit.set_detail(failed_to_serve_);
    return;
  }
  if (exit.cause() == pb::Exit::NODE_FAULT) {
    exit.set_detail("its keeper was killed");
    return;
  }
  exit.set_detail(program.crash_report());
  exit.set_culprit(culprit_in(crash_note_));
  words_.explain(exit, error_file_);
  if (error_file_.parent_path() == assignment_.directory.work()) {
    ::unlink(error_file_.c_str());
  }
  const std::string& words = exit.detail();
  exit.set_lost_a_peer(assignment_.stage.framework->lost_a_peer(words));
  exit.set_node_error(
      assignment_.stage.framework->blames_the_node(words) ||
      std::ranges::any_of(assignment_.plan.job().node_errors(), [&](const std::string& sign) {
        return words.find(sign) != std::string::npos;
      }));
  if (!assignment_.stage.shared_checkpoint_dir.empty() && stumbles_on_a_mount(words)) {
    exit.set_detail(words +
                    "\nEach trial's checkpoint_dir is a mount of its own. To rename into it or to "
                    "delete it, put it below {output_dir}, or use `files`.");
  } else if (!is_ranked(assignment_.plan, *assignment_.stage.framework) && asks_for_a_rank(words)) {
    exit.set_detail(words +
                    "\nA job of one process gets RANK and its kin only with `framework: pytorch`.");
  }
}

Result<> Rank::start() {
  slot_.program.limits().memory = plan_.memory();
  slot_.program.limits().needs_contact = assignment_.plan.elastic();
  if (assignment_.plan.has_service()) {
    // A built-in objective needs no files, so the experiment's folder need not be on this machine.
    const Path& folder = assignment_.stage.folder;
    slot_.workplace.folder = path_exists(folder) ? folder : assignment_.directory.work();
    slot_.workplace.environment = assignment_.directory.environment;
    add_passed_variables(slot_.workplace.environment, assignment_.plan);
    slot_.program.surroundings = {};
    crash_note_ = TRY(start_service_process(slot_.program, assignment_.stage.service));
    return {};
  }
  if (assignment_.directory.launch && !assignment_.plan.id().check()) {
    console_ = TRY(RankConsole::open(*assignment_.directory.launch, assignment_.plan, plan_,
                                     assignment_.stop));
    if (!console_->folder().empty()) {
      error_file_ = console_->folder() / "error.json";
      ::unlink(error_file_.c_str());
    }
  }
  RankCommand command =
      command_for({assignment_.plan, plan_, assignment_.stage.rendezvous, error_file_},
                  assignment_.stage, assignment_.directory, TRY(slot_.channel.open()));
  slot_.workplace.folder = assignment_.stage.folder;
  slot_.workplace.environment = std::move(command.environment);
  const Path& shared = assignment_.stage.shared_checkpoint_dir;
  slot_.program.surroundings = {{terminal_for(STDOUT_FILENO), terminal_for(STDERR_FILENO)},
                                shared.empty() ? "" : assignment_.stage.checkpoint_dir,
                                shared};
  return slot_.program.start(command.argv, {}, command.spare ? &*command.spare : nullptr);
}

std::optional<winsize> Rank::terminal_for(int stream) const {
  if (const auto own = console_ ? console_->terminal(stream) : std::nullopt) {
    return own;
  }
  const pb::Terminal& followed = assignment_.plan.terminal();
  if (stream == STDOUT_FILENO ? followed.on_stdout() : followed.on_stderr()) {
    return winsize{static_cast<std::uint16_t>(followed.rows()),
                   static_cast<std::uint16_t>(followed.columns()), 0, 0};
  }
  // Rich's progress bars print nothing to a pipe until they are done, which looks like a hang.
  const bool is_watched = stream == STDOUT_FILENO && assignment_.plan.job().has_hang_timeout();
  return is_watched ? std::optional(winsize{24, 120, 0, 0}) : std::nullopt;
}

pb::Exit::Cause Rank::supervise(pb::Exit& exit) {
  Program& program = slot_.program;
  const pb::Job& job = assignment_.plan.job();
  const Instant deadline =
      job.has_time_limit() ? Clock::now() + from_seconds(job.time_limit()) : Instant::max();
  const Program::Event event = attend(deadline, assignment_.stop);
  // One that has already ended by itself keeps its own result.
  if (event != Program::Event::exited && program.wait(Clock::now()) != Program::Event::exited) {
    const auto cause =
        event == Program::Event::timed_out ? pb::Exit::TIMED_OUT : assignment_.stop_cause.load();
    const int signal =
        assignment_.directory.launch ? assignment_.directory.launch->signal.load() : SIGTERM;
    exit.set_frozen(cause == pb::Exit::HUNG && is_frozen(program.pid()));
    words_.note_stop();
    take_messages();
    metrics_.stop_reading();
    if (assignment_.checkpoints != nullptr) {
      assignment_.checkpoints->note_stop();
    }
    if (assignment_.plan.has_service()) {
      // Not its tree: a worker would take what a stopped objective prints for a reward.
      ::kill(program.pid(), SIGTERM);
      ::kill(program.pid(), SIGCONT);
    } else {
      // Python's fault handler answers SIGABRT with the stacks of all threads.
      program.terminate(cause == pb::Exit::HUNG ? SIGABRT : signal);
    }
    attend(Clock::now() + from_seconds(job.grace() + (cause == pb::Exit::HUNG ? 1 : 0)),
           assignment_.abandon);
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
  if (program.keeper_lost()) {
    return pb::Exit::NODE_FAULT;
  }
  if (may_precede_its_node(program.status())) {
    wait_for(assignment_.stop.fd(), POLLIN, Clock::now() + signal_skew);
  }
  if (assignment_.stop.requested() && assignment_.stop_cause == pb::Exit::NODE_LEFT) {
    return pb::Exit::NODE_LEFT;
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
        slot_.program.wait(std::min({deadline, look_again, metrics_.next_poll()}),
                           interruption.fd(), slot_.channel.fd());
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
  if (stream == STDERR_FILENO && words_.hear(text) && assignment_.checkpoints != nullptr) {
    assignment_.checkpoints->note_exception();
  }
  // What the process sent before it printed this decides how it is read.
  if (!assignment_.plan.metrics().empty()) {
    take_messages();
  }
  metrics_.hear(stream, text);
  if (console_) {
    console_->print(stream, text);
    flush_at_ = console_->holds_back() ? std::min(flush_at_, Clock::now() + unfinished_line_delay)
                                       : Instant::max();
  }
  if (assignment_.plan.job().has_hang_timeout()) {
    assignment_.notes.change([&](pb::AssignmentState& state) {
      pb::RankState& rank = *state.mutable_ranks(index_);
      rank.set_bytes_printed(rank.bytes_printed() + text.size());
    });
  }
}

// ---- The Python package

void Rank::take_messages() {
  for (const auto& [message, sender] : slot_.channel.receive()) {
    try {
      if (message.contains("metrics")) {
        words_.note_progress();
        metrics_.take_report(message);
      } else if (message.contains("imported")) {
        metrics_.expect_reports();
      } else if (message.contains("function")) {
        serve_function(*sender);
      } else if (message.contains("cluster")) {
        sender->send(describe_cluster());
      } else {
        take_checkpoint(message, *sender);
      }
    } catch (const nlohmann::json::exception&) {
      assignment_.notes.warn("a message on TROUPE_CHANNEL was not understood");
    }
  }
}

nlohmann::json Rank::describe_cluster() const {
  nlohmann::json cluster{{"cpus", plan_.cpus()}, {"program", to_hex(own_program().string())}};
  // Only the runs of a standing coordinator have a user's name in their ids.
  if (contains(assignment_.plan.id().run(), '/')) {
    const pb::Route& route = assignment_.stage.service.route();
    cluster["route"] = {
        {"address", route.address()}, {"key", to_hex(route.key())}, {"folder", route.folder()}};
  }
  return cluster;
}

void Rank::serve_function(const PythonChannel& sender) {
  const pb::StartAssignment& plan = assignment_.plan;
  const Result<> served = without_throwing([&]() -> Result<> {
    const Fd pickled = TRY(memory_file(
        "function", plan.function_file().empty()
                        ? ""
                        : TRY(read_whole(saves_, plan.id().run(),
                                         Path(plugins_folder) / plan.function_file()))));
    sender.send({{"scratch", to_hex(TRY(slot_.program.scratch_folder()).string())},
                 {"in_a_copy", !plan.files().chunks().empty()},
                 {"reuse", plan.job().reuse_process()}},
                std::array{pickled.get()});
    return {};
  });
  if (!served) {
    failed_to_serve_ = served.error().message;
    sender.send({{"error", failed_to_serve_}});
  }
}

void Rank::take_checkpoint(const nlohmann::json& message, const PythonChannel& sender) {
  if (message.contains("fetch")) {
    const auto& fetch = assignment_.stage.fetch_all_parts;
    const Result<> fetched = fetch ? without_throwing(fetch) : Result<>();
    sender.send(fetched ? nlohmann::json::object()
                        : nlohmann::json{{"error", fetched.error().message}});
    return;
  }
  if (!writer_) {
    writer_.emplace(assignment_.plan, index_, saves_, assignment_.notes);
  }
  if (!message.contains("claim")) {
    const nlohmann::json& told = message.at("part");
    pb::SavedState part;
    part.set_step(told.at("step"));
    part.set_parts(told.at("parts"));
    writer_->write(told.at("buffer"), told.at("size"), std::move(part));
  } else if (const auto claimed = writer_->claim(); !claimed) {
    sender.send({{"error", claimed.error().message}});
  } else if (const std::optional<CheckpointWriter::Buffer>& buffer = *claimed) {
    sender.send({{"buffer", buffer->index}}, std::array{buffer->fd});
  } else {
    sender.send({{"busy", true}});
  }
}

}  // namespace troupe
