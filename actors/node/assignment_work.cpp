#include "actors/node/assignment_work.hpp"

#include <unistd.h>

#include <algorithm>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/metric_path.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/net/sockets.hpp"
#include "actors/node/crash_report.hpp"
#include "actors/objects/object_server.hpp"
#include "actors/process/bundle.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/files/publication.hpp"

namespace troupe {
namespace {

constexpr Duration longest_retry_delay = 30s;
/// Beyond the job's grace, for the other nodes' processes to end.
constexpr Duration others_patience = 2s;

/// Marks a failure as Troupe's own, unless it is known that no other try would do better.
template <class T>
Result<T> as_own_work(Result<T> result) {
  if (!result && result.error().fault == Fault::failed) {
    result.error().fault = Fault::lost;
  }
  return result;
}

pb::Exit::Cause cause_of_failed_staging(const Error& error) {
  if (error.fault == Fault::lost || error.fault == Fault::unreachable) {
    return pb::Exit::NOT_STAGED;
  }
  return error.fault == Fault::rejected ? pb::Exit::CANNOT_START : pb::Exit::NOT_STARTED;
}

bool is_loopback(const std::string& host) { return host.empty() || Address{host}.is_loopback(); }

}  // namespace

AssignmentWork::AssignmentWork(pb::StartAssignment plan, std::shared_ptr<NodeUpkeep> upkeep,
                               NodeAddresses where, const Registry& registry,
                               std::function<void()> wake_agent, Employ employ)
    : plan_(std::move(plan)),
      upkeep_(std::move(upkeep)),
      directory_(upkeep_->directory()),
      where_(std::move(where)),
      registry_(registry),
      employ_(std::move(employ)),
      notes_(initial_state(plan_), std::move(wake_agent)),
      folders_(plan_, *upkeep_, notes_, [this](const auto& store) { return until_stored(store); }),
      unfinished_(plan_.processes_size()) {
  for (int process = 0; process < plan_.processes_size(); ++process) {
    logs_.emplace_back(directory_.work(), plan_.job().log_limit());
    reports_.emplace_back(directory_.work(), 0);
  }
}

void AssignmentWork::start(int process, ArtifactCalls artifacts, std::function<void()> on_end) {
  employ_(
      plan_.job().warm_spares() || plan_.job().has_function()
          ? fmt::format("{} {}", plan_.id().run(), process)
          : "",
      [self = shared_from_this(), process, artifacts = std::move(artifacts)](ProcessSlot& slot) {
        std::ignore =
            without_throwing([&] { return self->run(process, slot, artifacts), Result<>(); });
      },
      std::move(on_end));
}

void AssignmentWork::meet(const pb::Rendezvous& rendezvous) {
  const std::scoped_lock lock(mutex_);
  rendezvous_ = rendezvous;
  changed_.notify_all();
}

void AssignmentWork::take(const pb::MirrorSteps& steps) {
  const std::scoped_lock lock(mutex_);
  if (mirror_) {
    mirror_->take(steps);
  }
}

void AssignmentWork::stop_waiting() {
  const std::scoped_lock lock(mutex_);
  waits_no_more_ = waits_no_more_.value_or(Clock::now());
  changed_.notify_all();
}

void AssignmentWork::stop(pb::Exit::Cause cause) {
  const std::scoped_lock lock(mutex_);
  if (!stop_.requested()) {
    stop_cause_ = cause;
    stop_.request();
    changed_.notify_all();
  }
}

void AssignmentWork::abandon() {
  abandon_.request();
  stop_waiting();
  stop(pb::Exit::STOPPED);
}

void AssignmentWork::run(int process, ProcessSlot& slot, const ArtifactCalls& artifacts) {
  std::call_once(locating_, [this] { folders_.locate(where_); });
  ArtifactCalls saves = folders_.shares_run_folder() ? artifacts_at(plan_.run_folder()) : artifacts;
  saves.write = [this, write = saves.write](const pb::WriteFiles& request) {
    return abandoned() ? fail("it was stopped") : write(request);
  };
  std::call_once(staging_,
                 [&] { staged_ = without_throwing([&] { return stage(artifacts, saves); }); });
  const pb::ProcessPlan& plan = plan_.processes(process);
  pb::Exit exit;
  exit.set_rank(plan.rank());
  exit.set_group(plan_.allocations(static_cast<int>(plan.allocation())).group());
  exit.set_auxiliary(plan.auxiliary());

  Spool& log = logs_[process];
  {
    const AssignmentShared shared{
        plan_, directory_, stage_,      notes_,
        stop_, abandon_,   stop_cause_, staged_ && mirror_ ? &mirror_->watcher() : nullptr};
    Rank rank(shared, process, slot, log, reports_[process], saves);
    const Result<> ran = stop_.requested() ? Result<>() : staged_.and_then([&] {
      return without_throwing([&] { return rank.run(exit), Result<>(); });
    });
    if (!ran) {
      slot.program.stop();
      exit.set_cause(cause_of_failed_staging(ran.error()));
      exit.set_code(127);
      exit.set_detail(ran.error().message);
    } else if (exit.program().empty() && succeeded(exit)) {
      exit.set_cause(stop_cause_);
    }
    check_for_node_fault(exit);
    if (shared.checkpoints != nullptr) {
      shared.checkpoints->note_exit(process, exit);
    }
    note_exit(exit);
    // The other ranks need not wait until its files have been sent.
    if (!succeeded(exit) && (rank.has_checkpoints() || mirror_ || folders_.are_private())) {
      notes_.hurry();
    }
  }
  log.finish();
  if (--unfinished_ == 0) {
    finish(artifacts, saves, log, std::move(exit));
  }
}

void AssignmentWork::finish(const ArtifactCalls& artifacts, const ArtifactCalls& saves, Spool& log,
                            pb::Exit exit) {
  stage_.edits.undo();
  if (mirror_) {
    finish_checkpoints(artifacts, saves);
  }
  using Ending = AssignmentFolders::Ending;
  const Ending ending = disk_failed_   ? Ending::disk_failed
                        : interrupted_ ? Ending::interrupted
                                       : Ending::succeeded;
  if (const Result<> sent = abandoned() ? Result<>() : without_throwing([&] {
        return folders_.send_back(ending, artifacts, saves, log);
      });
      !sent) {
    exit.set_cause(pb::Exit::OUTPUT_LOST);
    exit.set_detail(fmt::format("{}. The node keeps it in {}, and tries again every minute",
                                sent.error().message, folders_.place().string()));
    notes_.change([&](pb::AssignmentState& state) { *state.add_exits() = exit; });
  }
  folders_.release();
}

void AssignmentWork::check_for_node_fault(pb::Exit& exit) {
  const bool works_here = folders_.are_filled() && folders_.are_private();
  if (exit.cause() == pb::Exit::NOT_STARTED && !upkeep_->check_health(true).trouble().empty()) {
    exit.set_cause(pb::Exit::NOT_STAGED);
  } else if (exit.cause() == pb::Exit::ENDED && works_here && !has_record(folders_.place())) {
    // Even a success is lost then, as its output is.
    exit.set_cause(pb::Exit::NODE_FAULT);
    exit.set_detail(fmt::format("its folder {} was deleted", folders_.place().string()));
  } else if (exit.cause() == pb::Exit::ENDED && works_here && !succeeded(exit)) {
    // A program may delete the file that filled the disk before it exits.
    const Result<> writable = upkeep_->try_writing();
    if (!writable || tells_of_full_disk(exit.detail(), folders_.place())) {
      exit.set_cause(pb::Exit::NODE_FAULT);
      exit.set_node_error(true);
      exit.set_detail(writable || upkeep_->is_full()
                          ? fmt::format("the disk with {} was full{}{}", folders_.place().string(),
                                        exit.detail().empty() ? "" : "\n", exit.detail())
                          : writable.error().message);
      disk_failed_ = true;
    }
  }
}

void AssignmentWork::note_exit(const pb::Exit& exit) {
  {
    const std::scoped_lock lock(mutex_);
    interrupted_ |= !succeeded(exit) && !exit.auxiliary();
    cut_off_ |= exit.cause() == pb::Exit::LEASE_RAN_OUT;
  }
  notes_.change([&](pb::AssignmentState& state) {
    *state.add_exits() = exit;
    state.set_working(state.working() - (exit.auxiliary() ? 0 : 1));
  });
}

// ---- Before the processes start

Result<> AssignmentWork::stage(const ArtifactCalls& artifacts, const ArtifactCalls& saves) {
  folders_.take();
  stage_.framework = TRY(framework_of(plan_.job(), registry_));
  const Path named = directory_.launch ? directory_.launch->folder : Path(plan_.folder());
  stage_.folder = folders_.has_files() ? working_folder_in(folders_.place()) : named;
  add_values(plan_.trial(), plan_.absent(), stage_.values, stage_.lists);
  stage_.values["output_dir"] = folders_.output();
  if (stop_.fd() < 0 || abandon_.fd() < 0) {
    return fail(Fault::lost, "the node has run out of descriptors");
  }
  TRY(as_own_work(without_throwing([&] { return folders_.fill(stage_, artifacts, saves); })));
  if (plan_.has_service()) {
    return as_own_work(prepare_service(saves));
  }
  TRY(as_own_work(directory_.unpack_python()));
  *stage_.service.mutable_route() = where_.route;
  if (const pb::Command& command = plan_.processes(0).command();
      !command.argv().empty() && command.argv(0) == "{troupe}") {
    stage_.values["troupe"] = own_program();
  }
  if (!plan_.trial().edits().empty()) {
    TRY(stage_.edits.apply(plan_.trial(), words_of(plan_, plan_.processes(0), stage_, directory_),
                           stage_.folder, folders_.output()));
  }
  if (!plan_.id().check()) {
    TRY(restore(artifacts, saves));
  }
  TRY(as_own_work(take_endpoint()));
  if (mirror_) {
    mirror_->start(stage_.rendezvous);
  }
  return {};
}

Result<> AssignmentWork::prepare_service(const ArtifactCalls& saves) {
  pb::ProcessSetup& setup = stage_.service = plan_.service();
  *setup.mutable_route() = where_.route;
  *setup.mutable_allocation() = plan_.allocations(0);
  *setup.mutable_environment() = plan_.environment();
  setup.set_folder(stage_.folder);
  setup.set_output_folder(folders_.output());
  setup.set_address(where_.address);
  if (const pb::RunSpec& spec = setup.run().spec();
      spec.experiment().has_actor() || !spec.plugins().empty()) {
    setup.set_object_store(TRY(start_object_server(directory_.work())));
  }
  for (const pb::FileDigest& file : setup.run().spec().plugins()) {
    pb::Plugin& plugin = *setup.add_plugins();
    plugin.set_name(file.path());
    plugin.set_origin(Path(plan_.folder()) / file.path());
    plugin.set_library(
        TRY(read_whole(saves, plan_.id().run(), Path(plugins_folder) / file.sha256())));
  }
  return {};
}

Result<> AssignmentWork::restore(const ArtifactCalls& artifacts, const ArtifactCalls& saves) {
  if (plan_.has_checkpoint() && folders_.shares_run_folder()) {
    stage_.checkpoint = TRY(restore_checkpoint(plan_, plan_.run_folder(), Fetch::none, saves));
  } else if (plan_.has_checkpoint()) {
    stage_.checkpoint =
        TRY(as_own_work(restore_checkpoint(plan_, folders_.place(), Fetch::ours, saves)));
    stage_.fetch_all_parts = [this, saves] {
      return restore_checkpoint(plan_, folders_.place(), Fetch::all, saves).map([](const Path&) {});
    };
  }
  if (!plan_.job().has_checkpoint_dir()) {
    return {};
  }
  Path& folder = stage_.checkpoint_dir = folders_.named_checkpoint_folder(stage_);
  if (plan_.has_trial() && !is_within(folders_.place(), folder) &&
      !is_within(folders_.output(), folder)) {
    TRY(make_folders(folder));
    stage_.shared_checkpoint_dir = std::exchange(folder, own_checkpoint_folder(plan_, folder));
    TRY(make_folders(folder));
    if (version_of(stage_.shared_checkpoint_dir).value_or(pb::FileEntry()).owner_only()) {
      make_private(folder);
    }
    redirect_metric_files();
  }
  // Nothing beside the output folder is sent back.
  const Path aside =
      folder == folders_.output() ? folder / aside_name : Path(folder.string() + aside_name);
  pb::Delivery own;
  JobId::of(plan_.id()).write_to(own);
  own.set_attempt(plan_.id().attempt());
  own.set_node_rank(plan_.node_rank());
  TRY(as_own_work(make_folders(directory_.last_saves())));
  auto mirror = std::make_unique<CheckpointMirror>(
      plan_, CheckpointFolder(folder, aside, notes_),
      CheckpointMirror::Setup{
          saves, artifacts,
          folders_.shares_run_folder() ? saves.folder / scratch_path(own)
                                       : folders_.place() / "saves",
          directory_.last_saves() /
              fmt::format("{:016x}-{}", fingerprint(plan_.run_folder()), JobId::of(own).name())},
      notes_);
  TRY(mirror->restore());
  const std::scoped_lock lock(mutex_);
  mirror_ = std::move(mirror);
  return {};
}

/// The node is outside the trial's mount namespace, and so must look in the trial's own folder.
void AssignmentWork::redirect_metric_files() {
  for (pb::Metric& metric : *plan_.mutable_metrics()) {
    if (const auto rest = metric_file_in_checkpoints(metric, plan_.job())) {
      stage_.values["troupe.own_checkpoints"] = stage_.checkpoint_dir;
      metric.set_file("{troupe.own_checkpoints}/" + *rest);
    }
  }
}

Result<> AssignmentWork::take_endpoint() {
  pb::Endpoint endpoint;
  endpoint.set_address(where_.address);
  endpoint.set_checkpoint_folder(mirror_ ? mirror_->folder().identity() : "");
  // Held until the others are ready, so that nothing else is given them meanwhile.
  std::vector<Fd> held;
  const bool first_round = plan_.nodes() == 1 && plan_.id().attempt() == 1;
  for (const pb::ProcessPlan& process : plan_.processes()) {
    endpoint.add_ranks(process.rank());
    if (process.rank() == 0 || stage_.framework->all_listen()) {
      auto [socket, port] = TRY(
          reserve_port(static_cast<std::uint16_t>(first_round ? plan_.launch().master_port() : 0)));
      held.push_back(std::move(socket));
      endpoint.add_ports(port);
    }
  }
  // For a master that is apart from rank 0's own endpoint.
  if (stage_.framework->all_listen() && plan_.node_rank() == 0) {
    auto [socket, port] = TRY(reserve_port(0));
    held.push_back(std::move(socket));
    endpoint.add_ports(port);
  }
  if (plan_.nodes() == 1) {
    (*stage_.rendezvous.add_endpoints() = endpoint).set_address("127.0.0.1");
    return {};
  }
  notes_.change([&](pb::AssignmentState& state) { *state.mutable_endpoint() = endpoint; });
  notes_.hurry();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return rendezvous_ || stop_.requested(); });
  stage_.rendezvous = rendezvous_.value_or(pb::Rendezvous());
  // A node on the coordinator's machine is wherever the coordinator is.
  for (pb::Endpoint& other : *stage_.rendezvous.mutable_endpoints()) {
    if (is_loopback(other.address()) && !is_loopback(where_.coordinator_address)) {
      other.set_address(where_.coordinator_address);
    } else if (other.address().empty()) {
      other.set_address("127.0.0.1");
    }
  }
  return {};
}

// ---- After they have ended

Result<> AssignmentWork::until_stored(const std::function<Result<>()>& store) {
  for (Duration delay = 500ms;; delay = std::min(2 * delay, longest_retry_delay)) {
    Result<> stored = store();
    std::unique_lock lock(mutex_);
    if (stored || stored.error().fault == Fault::rejected || waits_no_more_) {
      return stored;
    }
    notes_.warn("files wait to be stored", stored.error().message);
    changed_.wait_for(lock, delay, [this] { return waits_no_more_.has_value(); });
  }
}

void AssignmentWork::finish_checkpoints(const ArtifactCalls& artifacts,
                                        const ArtifactCalls& saves) {
  const auto gives_up = [this] {
    const std::scoped_lock lock(mutex_);
    return abandoned() ||
           (waits_no_more_ &&
            Clock::now() > *waits_no_more_ + from_seconds(plan_.job().grace()) + others_patience);
  };
  const Result<> done = without_throwing([&]() -> Result<> {
    if (const std::optional<OutgoingPart> part = mirror_->finish(gives_up)) {
      TRY(until_stored([&] { return deliver(*part, saves, artifacts); }));
    }
    if (interrupted_ && plan_.nodes() == 1 && !folders_.shares_run_folder() &&
        is_within(working_folder_in(folders_.place()), stage_.checkpoint_dir) && !abandoned()) {
      mirror_->delete_what_is_stored();
    }
    // Once it has been cut off, the folder may belong to the next attempt.
    return abandoned() ? Result<>() : mirror_->tidy_up(interrupted_ && !cut_off_);
  });
  if (!done) {
    notes_.warn("the last save in checkpoint_dir was not copied", done.error().message);
  }
  std::unique_lock lock(mutex_);
  std::unique_ptr<CheckpointMirror> ended = std::move(mirror_);
  lock.unlock();
  ended.reset();
  if (!stage_.shared_checkpoint_dir.empty()) {
    ::rmdir(stage_.checkpoint_dir.c_str());
  }
}

}  // namespace troupe
