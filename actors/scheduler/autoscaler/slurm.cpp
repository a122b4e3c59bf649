#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/process/bundle.hpp"
#include "actors/scheduler/autoscaler/remote_shells.hpp"
#include "messages/pools.pb.h"

namespace troupe {
namespace {

pb::SlurmParams params_of(const pb::Pool& pool) {
  pb::SlurmParams params;
  params.ParseFromString(pool.params());
  return params;
}

std::vector<std::string> request_flags(const pb::Resources& resources) {
  std::vector<std::string> flags{
      "--nodes=1", "--ntasks=1",
      fmt::format("--cpus-per-task={:.0f}", std::ceil(resources.cpus()))};
  if (resources.has_memory()) {
    flags.push_back(fmt::format("--mem={}M", (resources.memory() + (1 << 20) - 1) >> 20));
  }
  for (const auto& [type, devices] :
       {std::pair("gpu", resources.gpus()), {"tpu", resources.tpus()}}) {
    if (devices.count() > 0) {
      flags.push_back(fmt::format("--gres={}:{}{}{}", type, devices.kind(),
                                  devices.has_kind() ? ":" : "", devices.count()));
    }
  }
  return flags;
}

std::vector<std::string> worker_command(const MachineOrder& order, const pb::SlurmParams& params) {
  std::vector<std::string> words =
      order.worker_arguments(fmt::format("{}", fmt::join(order.listening.addresses(), ",")), true);
  words.insert(words.begin(), params.has_program() ? params.program() : own_program().string());
  return words;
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
class BatchProvider final : public Provider {
public:
  explicit BatchProvider(MachineOrder order)
      : order_(std::move(order)),
        params_(params_of(order_.pool)),
        version_(to_hex(sha256({script(), shell_line(submission())})).substr(0, 12)) {}

  Result<std::vector<Machine>> look() override {
    std::vector<Machine> machines;
    std::set<std::string> present;
    for (const std::string& line :
         split(TRY(run_tool({"squeue", "--all", "--noheader", "--user=" + user_name(),
                             "--name=" + order_.node_group, "--format=%i|%T|%L|%M|%k|%r|"},
                            order_.folder)),
               '\n')) {
      const std::vector<std::string> fields = split(line, '|');
      if (fields.size() < 6 || fields[1] == "COMPLETING") {
        continue;
      }
      // It would dial another address, or is of another size.
      if (fields[4] != version_) {
        TRY(run_tool({"scancel", fields[0]}, order_.folder));
        continue;
      }
      present.insert(fields[0]);
      machines.push_back(machine_from(fields));
    }
    for (const std::string& job : std::exchange(known_, present)) {
      if (!present.contains(job)) {
        machines.push_back(
            {name_of(job), "", Machine::State::ended,
             fmt::format("Slurm job {} ended\n{}", job, crash_report(name_of(job)))});
      }
    }
    return machines;
  }

  Result<> start(const std::string& /*place*/, unsigned count) override {
    TRY(make_folders(order_.records));
    std::vector<std::string> argv = submission();
    argv.push_back("--comment=" + version_);
    for (; count > 0; --count) {
      const std::string answer(last_line(TRY(run_tool(argv, order_.folder, script()))));
      known_.insert(answer.substr(0, answer.find(';')));
    }
    return {};
  }

  Result<> release(const std::string& name) override {
    known_.erase(job_of(name));
    TRY(run_tool({"scancel", job_of(name)}, order_.folder));
    return {};
  }

  Result<> release_all() override {
    TRY(run_tool({"scancel", "--user=" + user_name(), "--name=" + order_.node_group},
                 order_.folder));
    return {};
  }

  std::string crash_report(const std::string& name) override {
    constexpr std::uint64_t most = 1500;
    const Path log = order_.records / (job_of(name) + ".log");
    std::error_code missing;
    const std::uint64_t size = std::filesystem::file_size(log, missing);
    return missing ? fmt::format("  It left no {}; its node must share that folder.", log.string())
                   : indent(read_range(log, size - std::min(size, most), most).value_or(""));
  }

  [[nodiscard]] std::string describe(unsigned count) const override {
    return fmt::format("# {}:\n{} --comment={} <<'SCRIPT'\n{}SCRIPT\n", count_of(count, "time"),
                       shell_line(submission()), version_, script());
  }

private:
  [[nodiscard]] std::string name_of(const std::string& job) const {
    return order_.node_group + '-' + job;
  }
  static std::string job_of(const std::string& name) { return name.substr(name.rfind('-') + 1); }

  [[nodiscard]] Machine machine_from(const std::vector<std::string>& fields) const {
    Machine machine{name_of(fields[0])};
    if (const std::string& reason = fields[5]; fields[1] == "RUNNING") {
      machine.state = Machine::State::running;
      const auto left = seconds_in(fields[2]);
      // Even a short job gets half of its time to work in.
      machine.expiring = left && *left < params_.drain() && *left <= seconds_in(fields[3]);
    } else if ((reason.starts_with("Partition") && reason != "PartitionDown" &&
                reason != "PartitionInactive") ||
               reason.starts_with("Invalid") || reason.starts_with("BadConstraints") ||
               reason.find("PerJob") != std::string::npos) {
      // Others are reasons to wait, however long.
      machine.trouble = fmt::format("Slurm holds job {} for {}", fields[0], reason);
    } else if (reason != "None") {
      machine.delay = "Slurm's reason for waiting: " + reason;
    }
    return machine;
  }

  [[nodiscard]] std::vector<std::string> submission() const {
    std::vector<std::string> argv = sbatch_command(order_.pool);
    std::ranges::copy(request_flags(order_.resources), std::back_inserter(argv));
    argv.insert(argv.end(), params_.flags().begin(), params_.flags().end());
    // Last, since it finds its jobs and their logs by these.
    argv.insert(argv.end(),
                {"--job-name=" + order_.node_group, "--no-requeue",
                 fmt::format("--output={}/%j.log", replace_all(order_.records, "%", "%%"))});

    return argv;
  }

  [[nodiscard]] std::string script() const {
    return fmt::format("#!/bin/sh\nexec {} {} --name={}\"$SLURM_JOB_ID\"\n",
                       shell_line(worker_command(order_, params_)),
                       shell_word("--key-file=" + order_.listening.key_file()), name_of(""));
  }

  MachineOrder order_;
  pb::SlurmParams params_;
  std::string version_;
  std::set<std::string> known_;
};

/// A step of the allocation that this process is in, for each machine.
class StepProvider final : public Provider {
public:
  StepProvider(MachineOrder order, unsigned nodes)
      : order_(std::move(order)), params_(params_of(order_.pool)), load_(nodes) {}

  Result<std::vector<Machine>> look() override {
    std::vector<Machine> machines;
    std::ranges::fill(load_, 0);
    for (auto& [machine, status] : remote_shells_.look()) {
      load_.at(std::stoul(std::exchange(machine.place, ""))) +=
          machine.state == Machine::State::ended ? 0 : 1;
      machines.push_back(machine);
    }
    return machines;
  }

  Result<> start(const std::string& /*place*/, unsigned count) override {
    for (; count > 0; --count) {
      const auto emptiest = std::ranges::min_element(load_);
      const auto node = emptiest - load_.begin();
      const std::string name = fmt::format("{}-{}", order_.node_group, ++started_);
      TRY(remote_shells_.start(name, std::to_string(node), command(name, node)));
      ++*emptiest;
    }
    return {};
  }

  Result<> release(const std::string& name) override {
    remote_shells_.release(name);
    return {};
  }

  Result<> release_all() override {
    remote_shells_.release_all();
    return {};
  }

  std::string crash_report(const std::string& name) override {
    return remote_shells_.crash_report(name);
  }

  [[nodiscard]] std::string describe(unsigned count) const override {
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
    std::vector<std::string> argv = request_flags(order_.resources);
    argv.insert(argv.begin(), {"srun", "--exact", "--unbuffered", "--job-name=" + order_.node_group,
                               fmt::format("--relative={}", node)});
    // Otherwise the first step would take all of the allocation's.
    if (!order_.resources.has_memory()) {
      argv.emplace_back("--mem=0");
    }
    if (order_.resources.gpus().count() + order_.resources.tpus().count() == 0) {
      argv.emplace_back("--gres=none");
    }
    std::ranges::copy(worker_command(order_, params_), std::back_inserter(argv));
    argv.insert(argv.end(), {"--tethered", "--name=" + name});
    return argv;
  }

  MachineOrder order_;
  pb::SlurmParams params_;
  /// How many steps each of the allocation's nodes has.
  std::vector<unsigned> load_;
  unsigned started_ = 0;
  RemoteShells remote_shells_{order_};
};

}  // namespace

std::vector<std::string> sbatch_command(const pb::Pool& pool) {
  const pb::SlurmParams params = params_of(pool);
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

Result<std::unique_ptr<Provider>> make_slurm_provider(MachineOrder order) {
  // The allocation of `troupe run --batch` has room for the coordinator alone.
  if (environment_variable("SLURM_JOB_ID") && !environment_variable("TROUPE_BATCH")) {
    const double nodes =
        parse_number(environment_variable("SLURM_JOB_NUM_NODES").value_or("")).value_or(1);
    return std::make_unique<StepProvider>(std::move(order),
                                          static_cast<unsigned>(std::clamp(nodes, 1.0, 1e5)));
  }
  return std::make_unique<BatchProvider>(std::move(order));
}

}  // namespace troupe
