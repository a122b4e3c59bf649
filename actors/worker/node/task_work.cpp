#include "actors/worker/node/task_work.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "actors/base/command.hpp"
#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/resources.hpp"
#include "actors/base/text.hpp"

namespace troupe {

Berth::Berth(const Site& site) {
  program.limits() = {.cgroup = site.cgroup,
                      .node_descriptors = {site.lock.get(), site.lease.fd()}};
}

TaskWork::TaskWork(pb::StartTask plan, std::shared_ptr<const Site> site, bool shares_folder)
    : plan_(std::move(plan)),
      site_(std::move(site)),
      shares_folder_(shares_folder),
      place_(site_->work() /
             fmt::format("{:016x}-{}", fingerprint(plan_.id().run()), plan_.id().unit())),
      output_(plan_.id().run(), plan_.output(), place_),
      unfinished_(plan_.processes_size()) {
  for (int process = 0; process < plan_.processes_size(); ++process) {
    logs_.emplace_back(site_->work(), plan_.log_limit());
  }
}

void TaskWork::abandon() {
  abandon_.request();
  stop_.request();
}

Path TaskWork::output_folder() const {
  return shares_folder_ ? Path(plan_.run_folder()) / plan_.output() : output_.here();
}

std::vector<pb::Exit> TaskWork::run(std::size_t process, Berth& berth, const DepotCalls& depot) {
  std::call_once(staging_, [&] { staged_ = without_throwing([&] { return stage(depot); }); });
  const pb::ProcessPlan& plan = plan_.processes(static_cast<int>(process));
  std::vector<pb::Exit> exits(1);
  pb::Exit& exit = exits.front();
  exit.set_rank(plan.rank());
  exit.set_group(plan_.allocations(static_cast<int>(plan.allocation())).group());
  exit.set_auxiliary(plan.auxiliary());

  Spool& log = logs_[process];
  berth.workplace.print = [&log](std::string_view text) { log.add(text); };
  if (stop_.requested()) {
    exit.set_cause(pb::Exit::STOPPED);
  } else if (const Result<> started = staged_.and_then([&] { return start(plan, berth); });
             !started) {
    exit.set_cause(staged_ && berth.program.lease_ran_out() ? pb::Exit::LEASE_RAN_OUT
                                                            : pb::Exit::NOT_STARTED);
    exit.set_code(127);
    exit.set_detail(started.error().message);
  } else {
    exit.set_cause(supervise(berth.program));
    exit.set_code(berth.program.status().code);
    exit.set_signal(berth.program.status().signal);
    exit.set_program(berth.program.file());
    if (exit.cause() != pb::Exit::ENDED || !berth.program.status().succeeded()) {
      exit.set_detail(berth.program.last_words());
    }
  }
  berth.workplace.print = [](std::string_view) {};
  log.finish();
  if (--unfinished_ == 0 && !abandoned()) {
    if (const Result<> sent = without_throwing([&] { return collect(depot, log); }); !sent) {
      pb::Exit lost = exit;
      lost.set_cause(pb::Exit::OUTPUT_LOST);
      lost.set_detail(
          fmt::format("{}. It is in {} until that node restarts, or runs this job again",
                      sent.error().message, output_folder().string()));
      exits.push_back(std::move(lost));
    }
  }
  return exits;
}

Result<> TaskWork::stage(const DepotCalls& depot) {
  const bool has_files = !plan_.files().chunks().empty();
  if (has_files || !shares_folder_) {
    std::filesystem::remove_all(place_);
  }
  if (has_files) {
    TRY(unpack(plan_.files(), place_ / "files", ChunkStore(site_->chunks()), site_->cache_size,
               depot.fetch));
  }
  return shares_folder_ || plan_.id().attempt() == 1 ? make_folders(output_folder())
                                                     : output_.download(depot);
}

Result<> TaskWork::collect(const DepotCalls& depot, Spool& log) {
  if (!shares_folder_ && staged_) {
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
  if (!plan_.files().chunks().empty() || !shares_folder_) {
    std::error_code ignored;
    std::filesystem::remove_all(place_, ignored);
  }
  return {};
}

Result<> TaskWork::start(const pb::ProcessPlan& process, Berth& berth) {
  Placeholders values;
  for (const auto& [name, value] : plan_.placeholders()) {
    values.emplace(name, value);
  }
  values["output_dir"] = output_folder();

  Workplace& workplace = berth.workplace;
  workplace.folder = plan_.files().chunks().empty() ? Path(plan_.folder()) : place_ / "files";
  Environment& environment = workplace.environment;
  environment = plan_.environment().empty()
                    ? site_->environment
                    : Environment(plan_.environment().begin(), plan_.environment().end());
  set_variable(environment, "OMP_NUM_THREADS",
               std::to_string(std::max(1, static_cast<int>(process.cpus()))));
  set_variable(environment, "PWD", workplace.folder.string());
  // Or what Python prints would reach the log in blocks, and not at all if it is killed.
  set_variable(environment, "PYTHONUNBUFFERED", "1");
  for (const auto& [name, value] : process.env()) {
    set_variable(environment, name, fill_in(value, values));
  }
  for (const auto& [name, value] : process.facts()) {
    set_variable(environment, name, value);
  }
  set_variable(environment, "TROUPE_OUTPUT_DIR", values["output_dir"]);
  confine(environment, plan_.allocations(static_cast<int>(process.allocation())));

  std::vector<std::string> argv = argv_of(process.command(), values);
  if (!trim(plan_.setup()).empty()) {
    // Out of "$@", which a script that it sources would take for its own arguments.
    argv.insert(
        argv.begin(),
        {"bash", "-c",
         fmt::format("troupe_command=(\"$@\"); set -e --; {}\nexec \"${{troupe_command[@]}}\"",
                     plan_.setup()),
         "setup"});
  }
  berth.program.limits().memory = process.memory();
  return berth.program.start(argv);
}

pb::Exit::Cause TaskWork::supervise(Program& program) {
  const Instant deadline =
      plan_.has_time_limit() ? Clock::now() + from_seconds(plan_.time_limit()) : Instant::max();
  const Program::Event event = program.wait(deadline, stop_.fd());
  // One that has already ended by itself keeps its own result.
  if (event != Program::Event::exited && program.wait(Clock::now()) != Program::Event::exited) {
    program.terminate();
    program.wait(Clock::now() + from_seconds(plan_.grace()), abandon_.fd());
    program.stop();
    return event == Program::Event::timed_out ? pb::Exit::TIMED_OUT : pb::Exit::STOPPED;
  }
  if (program.status().succeeded()) {
    return pb::Exit::ENDED;
  }
  if (program.lease_ran_out()) {
    return pb::Exit::LEASE_RAN_OUT;
  }
  return program.out_of_memory() ? pb::Exit::OUT_OF_MEMORY : pb::Exit::ENDED;
}

}  // namespace troupe
