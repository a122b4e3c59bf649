#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "actors/base/files.hpp"
#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/scheduler/autoscaler/pool_managers.hpp"
#include "actors/scheduler/autoscaler/remote_shells.hpp"
#include "actors/scheduler/autoscaler/slurm_text.hpp"
#include "messages/pools.pb.h"

namespace troupe {
namespace {

/// Slurm may send its signal up to a minute earlier than it is asked to.
constexpr int seconds_to_hand_over = 120;
/// Slurm's default for KillWait, the time between its SIGTERM and its SIGKILL.
constexpr double usual_kill_wait = 30;
/// The manual of squeue asks programs to call it as seldom as they can.
constexpr double most_seconds_between_listings = 120;
/// One call submits for no longer than this, so that the end of the run does not wait behind it.
constexpr Duration submitting_time = 3s;
constexpr PoolTraits slurm_traits{.nodes = PoolTraits::Nodes::machines, .remote = true};

std::vector<std::string> sbatch_command(const pb::SlurmParams& params) {
  std::vector<std::string> argv{"sbatch", "--parsable"};
  if (params.has_partition()) {
    argv.push_back("--partition=" + params.partition());
  }
  if (params.has_account()) {
    argv.push_back("--account=" + params.account());
  }
  if (params.has_time_limit()) {
    argv.push_back(fmt::format("--time={:.0f}", std::ceil(params.time_limit() / 60)));
  }
  return argv;
}

/// One of Slurm's commands, for those clusters or else for this one.
std::vector<std::string> on_clusters(const std::string& clusters, std::vector<std::string> argv) {
  if (!clusters.empty()) {
    argv.insert(argv.begin() + 1, "--clusters=" + clusters);
  }
  return argv;
}

/// The order, with its kind of device as the nodes that `sinfo` lists spell it.
Result<MachineOrder> respelled(MachineOrder order, std::vector<std::string> sinfo) {
  const bool gpus = order.gpus.count > 0;
  if (MachineOrder::Devices& devices = gpus ? order.gpus : order.tpus; !devices.kind.empty()) {
    sinfo.insert(sinfo.end(), {"--noheader", "--format=%G"});
    devices.spelling =
        TRY(find_gres_type(order.run(sinfo).value_or(""), gpus ? "gpu" : "tpu", devices.spelling));
  }
  return order;
}

std::vector<std::string> request_flags(const MachineOrder& order) {
  std::vector<std::string> flags{"--nodes=1", "--ntasks=1",
                                 fmt::format("--cpus-per-task={:.0f}", std::ceil(order.cpus))};
  if (order.memory) {
    flags.push_back(fmt::format("--mem={}M", (*order.memory + (1 << 20) - 1) >> 20));
  }
  for (const auto& [type, devices] : {std::pair("gpu", order.gpus), {"tpu", order.tpus}}) {
    if (devices.count > 0) {
      flags.push_back(fmt::format("--gres={}:{}{}{}", type, devices.spelling,
                                  devices.spelling.empty() ? "" : ":", devices.count));
    }
  }
  return flags;
}

std::vector<std::string> worker_command(const MachineOrder& order, const pb::SlurmParams& params) {
  std::vector<std::string> words = order.worker_arguments(order.addresses, true);
  words.insert(words.begin(), params.has_program() ? params.program() : order.program.string());
  return words;
}

Result<> plan_job(const pb::SlurmParams& params, CoordinatorJob& job) {
  if (params.has_time_limit() && params.time_limit() < 3 * seconds_to_hand_over) {
    return bad_input("--batch needs a time_limit of at least {}",
                     format_seconds(3 * seconds_to_hand_over));
  }
  job.submit = sbatch_command(params);
  job.submit.insert(job.submit.end(),
                    {"--nodes=1", "--ntasks=1", "--job-name=" + job.name, "--open-mode=append",
                     "--output=" + replace_all(job.log_file, "%", "%%"),
                     fmt::format("--signal=B:USR1@{}", seconds_to_hand_over)});
  job.script = fmt::format(R"(#!/bin/sh
# Runs the coordinator. Shortly before the time limit, it saves and submits its own successor.
export TROUPE_BATCH=1
{{
{}}} &
coordinator=$!
hand_over() {{
  for pause in 5 10 20 0; do
    {} --dependency="afterany:$SLURM_JOB_ID" {} && kill $coordinator && return
    sleep $pause
  done
}}
trap hand_over USR1
trap 'kill $coordinator' TERM
while wait $coordinator; status=$?; kill -0 $coordinator 2>/dev/null; do :; done
exit $status
)",
                           job.shell, shell_line(job.submit), shell_word(job.script_file.string()));
  job.submit.push_back(job.script_file);
  return {};
}

/// A batch job for each machine, which outlives the coordinator.
class SlurmJobs final : public PoolManager {
public:
  explicit SlurmJobs(pb::SlurmParams params)
      : params_(std::move(params)),
        flags_(params_.flags().begin(), params_.flags().end()),
        clusters_(
            option_in(flags_, {"--clusters", "--cluster", "-M"})
                .value_or(environment_variable("SLURM_CLUSTERS")
                              .value_or(environment_variable("SBATCH_CLUSTERS").value_or("")))) {}

  [[nodiscard]] PoolTraits pool_traits() const override { return slurm_traits; }
  Result<> plan_coordinator_job(CoordinatorJob& job) const override {
    return plan_job(params_, job);
  }

  Result<> prepare_machines(const MachineOrder& order) override {
    order_ = order;
    return {};
  }

  Result<std::vector<MachineStatus>> list_machines() override {
    if (!has_checked_version_) {
      TRY(cancel_other_versions());
      has_checked_version_ = true;
    }
    const std::vector<SlurmJob> queue = TRY(users_jobs());
    std::vector<MachineStatus> machines;
    const std::map<std::string, SlurmJob> before = std::exchange(jobs_, {});
    for (const SlurmJob& job : queue) {
      // A job stays known if it is renamed.
      if (job.state != "COMPLETING" &&
          (job.name == order_.node_group || before.contains(name_of(job)))) {
        jobs_[name_of(job)] = job;
        machines.push_back(machine_from(job));
      }
    }
    for (const auto& [name, job] : before) {
      if (!jobs_.contains(name)) {
        machines.push_back({name, "", MachineStatus::State::ended,
                            fmt::format("Slurm job {} ended\n{}", job.id, output_of(job))});
      }
    }
    return machines;
  }

  [[nodiscard]] double seconds_between_listings() const override {
    double seconds = most_seconds_between_listings;
    for (const auto& [name, job] : jobs_) {
      if (const double left = seconds_until_drain(job); left > 0) {
        seconds = std::min(seconds, left + 1);
      }
    }
    return seconds;
  }

  Result<> start_machines(const std::string& /*host*/, unsigned count) override {
    TRY(make_folders(order_.logs));
    const std::vector<std::string> argv = submission(TRY(respelled(order_, sinfo())));
    for (const Instant end = Clock::now() + submitting_time; count > 0 && Clock::now() < end;
         --count) {
      const Result<std::string> answer = order_.run(argv, script());
      if (!answer) {
        return Failure(judge_refusal(answer.error()));
      }
      TRY(note_submitted(*answer));
    }
    return {};
  }

  Result<> release_machine(const std::string& name) override {
    if (const auto job = jobs_.find(name); job != jobs_.end()) {
      TRY(cancel(job->second));
      jobs_.erase(job);
    }
    return {};
  }

  Result<> release_all_machines() override {
    TRY(cancel_by_name(clusters_));
    for (const auto& [name, job] : jobs_) {
      if (job.name != order_.node_group) {
        TRY(cancel(job));
      }
    }
    return {};
  }

  std::string machine_output(const std::string& name) override {
    return jobs_.contains(name) ? output_of(jobs_.at(name)) : "";
  }

  [[nodiscard]] std::string describe_machines(unsigned count) const override {
    return fmt::format("# {}:\n{} <<'SCRIPT'\n{}SCRIPT\n", count_of(count, "time"),
                       shell_line(submission(respelled(order_, sinfo()).value_or(order_))),
                       script());
  }

private:
  /// Each cluster numbers its jobs by itself.
  [[nodiscard]] std::string name_of(const SlurmJob& job) const {
    return order_.node_group + '-' + job.id + (clusters_.empty() ? "" : '.' + job.cluster);
  }

  [[nodiscard]] Result<std::vector<SlurmJob>> users_jobs() const {
    return read_squeue(TRY(order_.run(
        on_clusters(clusters_, {"squeue", "--all", "--user=" + user_name(), squeue_format}))));
  }

  Result<> cancel(const SlurmJob& job) const {
    TRY(order_.run(on_clusters(job.cluster, {"scancel", job.id})));
    return {};
  }

  Result<> cancel_by_name(const std::string& clusters) const {
    TRY(order_.run(on_clusters(
        clusters, {"scancel", "--user=" + user_name(), "--name=" + order_.node_group})));
    return {};
  }

  /// Jobs from another script would dial an old address, or be of the wrong size. What they were
  /// made from is noted beside their logs, since users and sites rewrite the fields of a job.
  Result<> cancel_other_versions() const {
    const Path file = order_.logs / "version";
    const std::string version =
        to_hex(sha256({script(), shell_line(submission(order_))})) + ' ' + clusters_;
    const std::string earlier = read_file(file, 4096).value_or("");
    if (earlier == version) {
      return {};
    }
    if (path_exists(order_.logs)) {
      const std::string clusters = earlier.substr(earlier.find(' ') + 1);
      // A cluster that is no longer named may have been left because it does not answer.
      if (clusters != clusters_) {
        std::ignore = cancel_by_name(clusters);
      }
      TRY(cancel_by_name(clusters_));
    }
    TRY(make_folders(order_.logs));
    return replace_file(file, {version});
  }

  /// sbatch prints `ID`, or `ID;CLUSTER`.
  Result<> note_submitted(const std::string& answer) {
    std::vector<std::string> fields = split(last_line(answer), ';');
    fields.resize(2);
    const SlurmJob job{.id = fields[0], .cluster = fields[1], .name = order_.node_group};
    if (clusters_.empty() && !job.cluster.empty()) {
      TRY(cancel(job));
      return bad_input(
          "sbatch sends jobs to the cluster {0}; add --clusters={0} to the pool's flags",
          job.cluster);
    }
    jobs_[name_of(job)] = job;
    refused_alone_ = false;
    return {};
  }

  /// A limit on submitted jobs passes as others end, unless the run alone needs more than it
  /// allows.
  Error judge_refusal(Error error) {
    if (!contains(error.message, "SubmitJob")) {
      return error;
    }
    bool alone =
        jobs_.size() < order_.needed && !contains_any(error.message, {"Grp", "PerAccount"});
    if (alone) {
      const auto queue = users_jobs();
      alone =
          queue && std::ranges::all_of(*queue, [this](const SlurmJob& job) {
            return jobs_.contains(name_of(job)) || job.id == environment_variable("SLURM_JOB_ID");
          });
    }
    // Another job may have ended since the refusal, so it takes two to be sure.
    error.fault =
        std::exchange(refused_alone_, alone) && alone ? Fault::bad_input : Fault::rejected;
    return error;
  }

  /// Even a short job gets half of its time to work in.
  [[nodiscard]] double seconds_until_drain(const SlurmJob& job) const {
    return job.state == "RUNNING" ? std::max(job.seconds_left - params_.drain(),
                                             (job.seconds_left - job.seconds_used) / 2)
                                  : INFINITY;
  }

  [[nodiscard]] MachineStatus machine_from(const SlurmJob& job) const {
    MachineStatus machine{name_of(job)};
    if (job.state == "RUNNING" && job.reason != "Prolog") {
      machine.state = MachineStatus::State::running;
      machine.expiring = seconds_until_drain(job) <= 0;
    } else if (const Hold hold = judge_hold(job); hold != Hold::passes) {
      machine.trouble = fmt::format("Slurm holds job {} for: {}", job.id, job.reason);
      machine.hopeless = hold == Hold::never_passes;
    } else if (job.reason != "None") {
      machine.delay = "Slurm's reason for waiting: " + job.reason;
    }
    return machine;
  }

  [[nodiscard]] std::string output_of(const SlurmJob& job) const {
    constexpr std::uint64_t most = 1500;
    const Path log = order_.logs / (job.id + ".log");
    std::error_code missing;
    const std::uint64_t size = std::filesystem::file_size(log, missing);
    return missing ? fmt::format("  It left no {}; its node must share that folder.", log.string())
                   : indent(read_range(log, size - std::min(size, most), most).value_or(""));
  }

  [[nodiscard]] std::vector<std::string> sinfo() const {
    const std::string partition =
        option_in(flags_, {"--partition", "-p"}).value_or(params_.partition());
    return on_clusters(clusters_,
                       {"sinfo", partition.empty() ? "--all" : "--partition=" + partition});
  }

  [[nodiscard]] std::vector<std::string> submission(const MachineOrder& order) const {
    std::vector<std::string> argv = sbatch_command(params_);
    std::ranges::copy(request_flags(order), std::back_inserter(argv));
    // A worker that is told to stop only at its time limit would be killed within its grace.
    if (order.grace > usual_kill_wait &&
        params_.time_limit() > 2 * (order.grace + seconds_to_hand_over)) {
      argv.push_back(fmt::format("--signal=B:TERM@{:.0f}", std::ceil(order.grace)));
    }
    argv.insert(argv.end(), flags_.begin(), flags_.end());
    // These come after the user's flags, since the jobs and their logs are found by them.
    argv.insert(argv.end(),
                {"--job-name=" + order.node_group, "--no-requeue",
                 fmt::format("--output={}/%j.log", replace_all(order.logs, "%", "%%"))});
    return argv;
  }

  [[nodiscard]] std::string script() const {
    return fmt::format("#!/bin/sh\nexec {} {} --name=\"{}\"\n",
                       shell_line(worker_command(order_, params_)),
                       shell_word("--key-file=" + order_.key_file.string()),
                       name_of({.id = "$SLURM_JOB_ID", .cluster = "$SLURM_CLUSTER_NAME"}));
  }

  MachineOrder order_;
  pb::SlurmParams params_;
  std::vector<std::string> flags_;
  /// Where sbatch sends the jobs. Empty: to this cluster.
  std::string clusters_;
  /// By their machines' names.
  std::map<std::string, SlurmJob> jobs_;
  bool has_checked_version_ = false;
  /// The last submission passed a limit that the run's own jobs were enough to fill.
  bool refused_alone_ = false;
};

/// A step of the allocation that this process is in, for each machine.
class SlurmSteps final : public RemoteShells {
public:
  SlurmSteps(pb::SlurmParams params, unsigned nodes) : params_(std::move(params)), load_(nodes) {}

  [[nodiscard]] PoolTraits pool_traits() const override { return slurm_traits; }
  Result<> plan_coordinator_job(CoordinatorJob& job) const override {
    return plan_job(params_, job);
  }

  Result<std::vector<MachineStatus>> list_machines() override {
    std::vector<MachineStatus> machines = TRY(RemoteShells::list_machines());
    std::ranges::fill(load_, 0);
    for (MachineStatus& machine : machines) {
      load_.at(std::stoul(std::exchange(machine.host, ""))) +=
          machine.state == MachineStatus::State::ended ? 0 : 1;
    }
    return machines;
  }

  Result<> start_machines(const std::string& /*host*/, unsigned count) override {
    order_ = TRY(respelled(order_, sinfo()));
    for (; count > 0; --count) {
      const auto emptiest = std::ranges::min_element(load_);
      const auto node = emptiest - load_.begin();
      const std::string name = fmt::format("{}-{}", order_.node_group, ++started_);
      TRY(start_shell(name, std::to_string(node), command(order_, name, node)));
      ++*emptiest;
    }
    return {};
  }

  [[nodiscard]] std::vector<std::string> machine_warnings() const override {
    const auto differs = [](const std::string& choices, const char* variable) {
      return !choices.empty() &&
             std::ranges::count(split(choices, ','), environment_variable(variable).value_or("")) ==
                 0;
    };
    std::vector<std::string> ignored;
    for (const auto& [key, is_ignored] :
         {std::pair("partition", differs(params_.partition(), "SLURM_JOB_PARTITION")),
          {"account", differs(params_.account(), "SLURM_JOB_ACCOUNT")},
          {"time_limit", params_.has_time_limit()},
          {"flags", !params_.flags().empty()}}) {
      if (is_ignored) {
        ignored.emplace_back(key);
      }
    }
    if (ignored.empty()) {
      return {};
    }
    return {fmt::format(
        "inside Slurm job {}, machines are steps of that job, which ignore the pool's {}; set "
        "pool.params.steps to false to submit jobs of their own",
        environment_variable("SLURM_JOB_ID").value_or(""), fmt::join(ignored, ", "))};
  }

  [[nodiscard]] std::string describe_machines(unsigned count) const override {
    const MachineOrder order = respelled(order_, sinfo()).value_or(order_);
    std::string text;
    for (const std::string& warning : machine_warnings()) {
      text += "# " + warning + '\n';
    }
    for (unsigned step = 0; step < count; ++step) {
      text += shell_line(command(order, fmt::format("{}-{}", order.node_group, step + 1),
                                 step % std::ssize(load_))) +
              '\n';
    }
    return text;
  }

private:
  static std::vector<std::string> sinfo() {
    return {"sinfo", "--all", "--nodes=" + environment_variable("SLURM_JOB_NODELIST").value_or("")};
  }

  [[nodiscard]] std::vector<std::string> command(const MachineOrder& order, const std::string& name,
                                                 std::ptrdiff_t node) const {
    std::vector<std::string> argv = request_flags(order);
    argv.insert(argv.begin(), {"srun", "--exact", "--unbuffered", "--job-name=" + order.node_group,
                               fmt::format("--relative={}", node)});
    // Otherwise the first step would take all of the allocation's memory and devices.
    if (!order.memory) {
      argv.emplace_back("--mem=0");
    }
    if (order.gpus.count + order.tpus.count == 0) {
      argv.emplace_back("--gres=none");
    }
    std::ranges::copy(worker_command(order, params_), std::back_inserter(argv));
    argv.insert(argv.end(), {"--tethered", "--name=" + name});
    return argv;
  }

  pb::SlurmParams params_;
  /// How many steps each of the allocation's nodes has.
  std::vector<unsigned> load_;
  unsigned started_ = 0;
};

}  // namespace

void register_slurm(Registry& registry) {
  registry.add<PoolManager, pb::SlurmParams>(
      "slurm", [](const pb::SlurmParams& params) -> std::unique_ptr<PoolManager> {
        // The allocation of `troupe run --batch` has room for the coordinator alone.
        if (!environment_variable("SLURM_JOB_ID") || environment_variable("TROUPE_BATCH") ||
            !params.steps()) {
          return std::make_unique<SlurmJobs>(params);
        }
        const double nodes =
            parse_number(environment_variable("SLURM_JOB_NUM_NODES").value_or("")).value_or(1);
        return std::make_unique<SlurmSteps>(params,
                                            static_cast<unsigned>(std::clamp(nodes, 1.0, 1e5)));
      });
}

}  // namespace troupe
