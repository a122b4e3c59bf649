#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/scheduler/autoscaler/pool_managers.hpp"
#include "actors/scheduler/autoscaler/remote_shells.hpp"
#include "messages/pools.pb.h"

namespace troupe {
namespace {

/// Slurm may send its signal up to a minute earlier than it is asked to.
constexpr int seconds_to_hand_over = 120;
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

std::vector<std::string> request_flags(const MachineOrder& order) {
  std::vector<std::string> flags{"--nodes=1", "--ntasks=1",
                                 fmt::format("--cpus-per-task={:.0f}", std::ceil(order.cpus))};
  if (order.memory) {
    flags.push_back(fmt::format("--mem={}M", (*order.memory + (1 << 20) - 1) >> 20));
  }
  for (const auto& [type, devices] : {std::pair("gpu", order.gpus), {"tpu", order.tpus}}) {
    if (devices.count > 0) {
      flags.push_back(fmt::format("--gres={}:{}{}{}", type, devices.kind,
                                  devices.kind.empty() ? "" : ":", devices.count));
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

/// squeue's `[DAYS-][HOURS:]MINUTES:SECONDS`, or nothing for UNLIMITED and its like.
std::optional<double> seconds_in(const std::string& text) {
  const std::size_t dash = text.find('-');
  double seconds = 0;
  for (const std::string& part : split(text.substr(dash + 1), ':')) {
    seconds = 60 * seconds + parse_number(part).value_or(NAN);
  }
  seconds +=
      dash == std::string::npos ? 0 : 86400 * parse_number(text.substr(0, dash)).value_or(NAN);
  return std::isnan(seconds) ? std::nullopt : std::optional(seconds);
}

/// A batch job for each machine, which outlives the coordinator.
class SlurmJobs final : public PoolManager {
public:
  explicit SlurmJobs(pb::SlurmParams params) : params_(std::move(params)) {}

  [[nodiscard]] PoolTraits pool_traits() const override { return slurm_traits; }
  Result<> plan_coordinator_job(CoordinatorJob& job) const override {
    return plan_job(params_, job);
  }

  Result<> prepare_machines(const MachineOrder& order) override {
    order_ = order;
    version_ = to_hex(sha256({script(), shell_line(submission())})).substr(0, 12);
    return {};
  }

  Result<std::vector<MachineStatus>> list_machines() override {
    std::vector<MachineStatus> machines;
    std::set<std::string> present;
    for (const std::string& line :
         split(TRY(order_.run({"squeue", "--all", "--noheader", "--user=" + user_name(),
                               "--name=" + order_.node_group, "--format=%i|%T|%L|%M|%k|%r|"})),
               '\n')) {
      const std::vector<std::string> fields = split(line, '|');
      if (fields.size() < 6 || fields[1] == "COMPLETING") {
        continue;
      }
      // A job from another script would dial an old address, or be of the wrong size.
      if (fields[4] != version_) {
        TRY(order_.run({"scancel", fields[0]}));
        continue;
      }
      present.insert(fields[0]);
      machines.push_back(machine_from(fields));
    }
    for (const std::string& job : std::exchange(known_, present)) {
      if (!present.contains(job)) {
        machines.push_back(
            {name_of(job), "", MachineStatus::State::ended,
             fmt::format("Slurm job {} ended\n{}", job, machine_output(name_of(job)))});
      }
    }
    return machines;
  }

  Result<> start_machines(const std::string& /*host*/, unsigned count) override {
    TRY(make_folders(order_.logs));
    std::vector<std::string> argv = submission();
    argv.push_back("--comment=" + version_);
    for (; count > 0; --count) {
      const std::string answer(last_line(TRY(order_.run(argv, script()))));
      known_.insert(answer.substr(0, answer.find(';')));
    }
    return {};
  }

  Result<> release_machine(const std::string& name) override {
    known_.erase(job_of(name));
    TRY(order_.run({"scancel", job_of(name)}));
    return {};
  }

  Result<> release_all_machines() override {
    TRY(order_.run({"scancel", "--user=" + user_name(), "--name=" + order_.node_group}));
    return {};
  }

  std::string machine_output(const std::string& name) override {
    constexpr std::uint64_t most = 1500;
    const Path log = order_.logs / (job_of(name) + ".log");
    std::error_code missing;
    const std::uint64_t size = std::filesystem::file_size(log, missing);
    return missing ? fmt::format("  It left no {}; its node must share that folder.", log.string())
                   : indent(read_range(log, size - std::min(size, most), most).value_or(""));
  }

  [[nodiscard]] std::string describe_machines(unsigned count) const override {
    return fmt::format("# {}:\n{} --comment={} <<'SCRIPT'\n{}SCRIPT\n", count_of(count, "time"),
                       shell_line(submission()), version_, script());
  }

private:
  [[nodiscard]] std::string name_of(const std::string& job) const {
    return order_.node_group + '-' + job;
  }
  static std::string job_of(const std::string& name) { return name.substr(name.rfind('-') + 1); }

  [[nodiscard]] MachineStatus machine_from(const std::vector<std::string>& fields) const {
    MachineStatus machine{name_of(fields[0])};
    if (const std::string& reason = fields[5]; fields[1] == "RUNNING") {
      machine.state = MachineStatus::State::running;
      const auto left = seconds_in(fields[2]);
      // Even a short job gets half of its time to work in.
      machine.expiring = left && *left < params_.drain() && *left <= seconds_in(fields[3]);
    } else if ((reason.starts_with("Partition") && reason != "PartitionDown" &&
                reason != "PartitionInactive") ||
               reason.starts_with("Invalid") || reason.starts_with("BadConstraints") ||
               reason.find("PerJob") != std::string::npos) {
      // These reasons never pass. All others are reasons to wait, however long.
      machine.trouble = fmt::format("Slurm holds job {} for {}", fields[0], reason);
    } else if (reason != "None") {
      machine.delay = "Slurm's reason for waiting: " + reason;
    }
    return machine;
  }

  [[nodiscard]] std::vector<std::string> submission() const {
    std::vector<std::string> argv = sbatch_command(params_);
    std::ranges::copy(request_flags(order_), std::back_inserter(argv));
    argv.insert(argv.end(), params_.flags().begin(), params_.flags().end());
    // These come after the user's flags, since the jobs and their logs are found by them.
    argv.insert(argv.end(),
                {"--job-name=" + order_.node_group, "--no-requeue",
                 fmt::format("--output={}/%j.log", replace_all(order_.logs, "%", "%%"))});

    return argv;
  }

  [[nodiscard]] std::string script() const {
    return fmt::format("#!/bin/sh\nexec {} {} --name={}\"$SLURM_JOB_ID\"\n",
                       shell_line(worker_command(order_, params_)),
                       shell_word("--key-file=" + order_.key_file.string()), name_of(""));
  }

  MachineOrder order_;
  pb::SlurmParams params_;
  /// A hash of the script and the flags, which each job has as its comment.
  std::string version_;
  std::set<std::string> known_;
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
    for (; count > 0; --count) {
      const auto emptiest = std::ranges::min_element(load_);
      const auto node = emptiest - load_.begin();
      const std::string name = fmt::format("{}-{}", order_.node_group, ++started_);
      TRY(start_shell(name, std::to_string(node), command(name, node)));
      ++*emptiest;
    }
    return {};
  }

  [[nodiscard]] std::string describe_machines(unsigned count) const override {
    std::string text;
    for (unsigned step = 0; step < count; ++step) {
      text += shell_line(command(fmt::format("{}-{}", order_.node_group, step + 1),
                                 step % std::ssize(load_))) +
              '\n';
    }
    return text;
  }

private:
  [[nodiscard]] std::vector<std::string> command(const std::string& name,
                                                 std::ptrdiff_t node) const {
    std::vector<std::string> argv = request_flags(order_);
    argv.insert(argv.begin(), {"srun", "--exact", "--unbuffered", "--job-name=" + order_.node_group,
                               fmt::format("--relative={}", node)});
    // Otherwise the first step would take all of the allocation's memory and devices.
    if (!order_.memory) {
      argv.emplace_back("--mem=0");
    }
    if (order_.gpus.count + order_.tpus.count == 0) {
      argv.emplace_back("--gres=none");
    }
    std::ranges::copy(worker_command(order_, params_), std::back_inserter(argv));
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
        if (!environment_variable("SLURM_JOB_ID") || environment_variable("TROUPE_BATCH")) {
          return std::make_unique<SlurmJobs>(params);
        }
        const double nodes =
            parse_number(environment_variable("SLURM_JOB_NUM_NODES").value_or("")).value_or(1);
        return std::make_unique<SlurmSteps>(params,
                                            static_cast<unsigned>(std::clamp(nodes, 1.0, 1e5)));
      });
}

}  // namespace troupe
