#include "actors/worker/node/task_work.hpp"

#include <unistd.h>

#include <algorithm>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/run_record.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/bundle.hpp"
#include "actors/runtime/links/sockets.hpp"

namespace troupe {
namespace {

bool is_loopback(const std::string& host) { return host.empty() || Address{host}.is_loopback(); }

}  // namespace

TaskWork::TaskWork(pb::StartTask plan, std::shared_ptr<const Site> site, Whereabouts where,
                   const Registry& registry, std::function<void()> wake_runner, Employ employ)
    : plan_(std::move(plan)),
      site_(std::move(site)),
      where_(std::move(where)),
      registry_(registry),
      employ_(std::move(employ)),
      place_(site_->work() /
             fmt::format("{:016x}-{}", fingerprint(plan_.id().run()), plan_.id().unit())),
      output_(plan_.id().run(), plan_.output(), place_),
      notes_(initial_state(plan_), std::move(wake_runner)),
      unfinished_(plan_.processes_size()) {
  for (int process = 0; process < plan_.processes_size(); ++process) {
    logs_.emplace_back(site_->work(), plan_.job().log_limit());
  }
}

void TaskWork::start(int process, DepotCalls depot, std::function<void()> on_end) {
  employ_(
      plan_.job().warm_spares() ? fmt::format("{} {}", plan_.id().run(), process) : "",
      [self = shared_from_this(), process, depot = std::move(depot)](Berth& berth) {
        std::ignore =
            without_throwing([&] { return self->run(process, berth, depot), Result<>(); });
      },
      std::move(on_end));
}

void TaskWork::meet(const pb::Meeting& meeting) {
  const std::scoped_lock lock(mutex_);
  meeting_ = meeting;
  met_or_stopped_.notify_all();
}

void TaskWork::stop(pb::Exit::Cause cause) {
  const std::scoped_lock lock(mutex_);
  if (!stop_.requested()) {
    stop_cause_ = cause;
    stop_.request();
    met_or_stopped_.notify_all();
  }
}

void TaskWork::abandon() {
  abandon_.request();
  stop(pb::Exit::STOPPED);
}

Path TaskWork::output_folder() const {
  return where_.shares_folder ? Path(plan_.run_folder()) / plan_.output() : output_.here();
}

void TaskWork::run(int process, Berth& berth, const DepotCalls& depot) {
  DepotCalls saves = where_.shares_folder ? depot_at(plan_.run_folder()) : depot;
  saves.write = [this, write = saves.write](const pb::WriteFiles& request) {
    return abandoned() ? fail("it was stopped") : write(request);
  };
  std::call_once(staging_,
                 [&] { staged_ = without_throwing([&] { return stage(depot, saves); }); });
  const pb::ProcessPlan& plan = plan_.processes(process);
  pb::Exit exit;
  exit.set_rank(plan.rank());
  exit.set_group(plan_.allocations(static_cast<int>(plan.allocation())).group());
  exit.set_auxiliary(plan.auxiliary());

  Spool& log = logs_[process];
  {
    const TaskShared shared{plan_, *site_, stage_, notes_, stop_, abandon_, stop_cause_, mirror_};
    Rank rank(shared, process, berth, log, saves);
    const Result<> ran = stop_.requested() ? Result<>() : staged_.and_then([&] {
      return without_throwing([&] { return rank.run(exit), Result<>(); });
    });
    if (!ran) {
      berth.program.stop();
      exit.set_cause(ran.error().fault == Fault::rejected ? pb::Exit::CANNOT_START
                                                          : pb::Exit::NOT_STARTED);
      exit.set_code(127);
      exit.set_detail(ran.error().message);
    } else if (exit.program().empty() && succeeded(exit)) {
      exit.set_cause(stop_cause_);
    }
    note_exit(exit);
    // The other ranks need not wait until its files have been sent.
    if (!succeeded(exit) && (rank.has_checkpoints() || mirror_ || !where_.shares_folder)) {
      notes_.hurry();
    }
  }
  log.finish();
  if (--unfinished_ > 0) {
    return;
  }
  stage_.edits.undo();
  if (mirror_) {
    mirror_->finish();
  }
  if (const Result<> sent =
          abandoned() ? Result<>() : without_throwing([&] { return collect(depot, log); });
      !sent) {
    exit.set_cause(pb::Exit::OUTPUT_LOST);
    exit.set_detail(fmt::format("{}. It is in {} until that node restarts, or runs this job again",
                                sent.error().message, output_folder().string()));
    notes_.change([&](pb::TaskState& state) { *state.add_exits() = exit; });
  }
}

void TaskWork::note_exit(const pb::Exit& exit) {
  // One that was asked to stop and then exited by itself has finished its files.
  const bool crashed = exit.signal() != 0 || (exit.raised() && exit.code() != 0) ||
                       (exit.cause() == pb::Exit::ENDED && exit.code() != 0);
  if (mirror_ && crashed) {
    mirror_->note_crash(exit.at(), wall_time());
  }
  notes_.change([&](pb::TaskState& state) {
    *state.add_exits() = exit;
    state.set_working(state.working() - (exit.auxiliary() ? 0 : 1));
  });
}

Result<> TaskWork::stage(const DepotCalls& depot, const DepotCalls& saves) {
  stage_.framework = TRY(framework_of(plan_.job(), registry_));
  const bool has_files = !plan_.files().chunks().empty();
  if (has_files || !where_.shares_folder) {
    std::filesystem::remove_all(place_);
  }
  if (has_files) {
    TRY(unpack(plan_.files(), place_ / "files", ChunkStore(site_->chunks()), site_->cache_size,
               depot.fetch));
  }
  TRY(where_.shares_folder || plan_.id().attempt() == 1 ? make_folders(output_folder())
                                                        : output_.download(depot));
  const Path named = site_->launch ? site_->launch->folder : Path(plan_.folder());
  stage_.folder = has_files ? place_ / "files" : named;
  add_values(plan_.trial(), plan_.absent(), stage_.values, stage_.lists);
  stage_.values["output_dir"] = output_folder();
  if (const pb::Command& command = plan_.processes(0).command();
      !command.argv().empty() && command.argv(0) == "{troupe}") {
    stage_.values["troupe"] = own_program();
  }
  if (!plan_.trial().edits().empty()) {
    TRY(stage_.edits.apply(plan_.trial(), words_of(plan_, plan_.processes(0), stage_, *site_),
                           stage_.folder, output_folder()));
  }
  if (!plan_.id().check()) {
    TRY(restore(depot, saves));
  }
  TRY(take_seat());
  if (mirror_) {
    mirror_->start();
  }
  return {};
}

Result<> TaskWork::restore(const DepotCalls& depot, const DepotCalls& saves) {
  if (plan_.has_checkpoint()) {
    stage_.checkpoint =
        TRY(restore_checkpoint(plan_, where_.shares_folder ? Path(plan_.run_folder()) : place_,
                               !where_.shares_folder, saves));
  }
  if (!plan_.job().has_checkpoint_dir()) {
    return {};
  }
  // With no slash at the end.
  stage_.checkpoint_dir =
      (stage_.folder / fill_in(plan_.job().checkpoint_dir(), stage_.values) / "")
          .lexically_normal()
          .parent_path();
  return mirror_.emplace(plan_, stage_.checkpoint_dir, saves, depot, notes_).restore();
}

Result<> TaskWork::take_seat() {
  pb::Seat seat;
  seat.set_address(where_.address);
  // Held until the others are ready, so that nothing else is given them meanwhile.
  std::vector<Fd> held;
  const bool first_round = plan_.nodes() == 1 && plan_.id().attempt() == 1;
  for (const pb::ProcessPlan& process : plan_.processes()) {
    seat.add_ranks(process.rank());
    if (process.rank() == 0 || stage_.framework->all_listen()) {
      auto [socket, port] = TRY(
          reserve_port(static_cast<std::uint16_t>(first_round ? plan_.launch().master_port() : 0)));
      held.push_back(std::move(socket));
      seat.add_ports(port);
    }
  }
  // For a master that is apart from rank 0's own endpoint.
  if (stage_.framework->all_listen() && plan_.node_rank() == 0) {
    auto [socket, port] = TRY(reserve_port(0));
    held.push_back(std::move(socket));
    seat.add_ports(port);
  }
  if (plan_.nodes() == 1) {
    (*stage_.meeting.add_seats() = seat).set_address("127.0.0.1");
    return {};
  }
  notes_.change([&](pb::TaskState& state) { *state.mutable_seat() = seat; });
  notes_.hurry();
  std::unique_lock lock(mutex_);
  met_or_stopped_.wait(lock, [this] { return meeting_ || stop_.requested(); });
  stage_.meeting = meeting_.value_or(pb::Meeting());
  // A node on the coordinator's machine is wherever the coordinator is.
  for (pb::Seat& other : *stage_.meeting.mutable_seats()) {
    if (is_loopback(other.address()) && !is_loopback(where_.coordinator_address)) {
      other.set_address(where_.coordinator_address);
    } else if (other.address().empty()) {
      other.set_address("127.0.0.1");
    }
  }
  return {};
}

Result<> TaskWork::collect(const DepotCalls& depot, Spool& log) {
  if (!where_.shares_folder && staged_) {
    for (const std::string& name : TRY(output_.upload(depot))) {
      log.add(fmt::format(
          "[troupe: {} is not sent back; it leads out of the output folder, or is no file]\n",
          quote(name)));
    }
    log.finish();
  } else if (plan_.id().parts() == 1) {
    // A large sweep should not leave a great many empty folders.
    ::rmdir(output_folder().c_str());
  }
  if (!plan_.files().chunks().empty() || !where_.shares_folder) {
    std::error_code ignored;
    std::filesystem::remove_all(place_, ignored);
  }
  return {};
}

}  // namespace troupe
