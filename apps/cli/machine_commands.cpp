#include "apps/cli/machine_commands.hpp"

#include <nlohmann/json.hpp>

#include "actors/base/text.hpp"
#include "actors/process/bundle.hpp"
#include "actors/scheduler/autoscaler/node_group.hpp"
#include "apps/cli/embedded_run.hpp"
#include "messages/pools.pb.h"

namespace troupe {
namespace {

/// Slurm may send the signal a minute sooner than this before the end.
constexpr int seconds_to_hand_over = 120;

Result<Address> address_for(const RunOptions& options, const pb::Pool& pool, const Path& folder) {
  if (!options.listen.empty()) {
    return Address::parse(options.listen);
  }
  pb::SshParams ssh;
  const bool tunnel = pool.type() == "ssh" && ssh.ParseFromString(pool.params()) && ssh.tunnel();
  const double port = parse_number(trim(read_file(folder / "port", 100).value_or(""))).value_or(0);
  return Address{tunnel ? "127.0.0.1" : "::",
                 static_cast<std::uint16_t>(std::clamp(port, 0.0, 65535.0))};
}

std::string batch_script(const RunOptions& options, const std::vector<std::string>& sbatch,
                         const Path& script) {
  std::vector<std::string> words{own_program()};
  words.insert(words.end(), options.words.begin(), options.words.end());
  std::vector<std::string> overrides = options.private_overrides;
  overrides.insert(overrides.end(), options.overrides.begin(), options.overrides.end());
  return fmt::format(R"(#!/bin/sh
# Runs the coordinator. Shortly before the time limit, it saves and submits its own successor.
export TROUPE_BATCH=1
{} --set-from=/dev/stdin "$@" -- {} <<'OVERRIDES' &
{}
OVERRIDES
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
                     shell_line(words), shell_word(options.file), nlohmann::json(overrides).dump(),
                     shell_line(sbatch), shell_word(script.string()));
}

}  // namespace

Result<Endpoint> open_node_group_port(Host& host, const EndpointOptions& endpoint,
                                      const RunOptions& options, const pb::RunSpec& spec,
                                      const Path& folder) {
  const Address wanted = TRY(address_for(options, spec.experiment().pool(), folder));
  // A machine may have no IPv6, and another program may have taken the port meanwhile.
  const std::string any = wanted.is_wildcard() ? "0.0.0.0" : wanted.host;
  Result<Endpoint> opened = fail("");
  for (const Address& address :
       {wanted, Address{any, wanted.port}, Address{wanted.host, 0}, Address{any, 0}}) {
    opened = open_port(host, CoordinatorKind::node_group, {address.text(), options.advertise},
                       folder, endpoint.key_file);
    if (opened || !options.listen.empty()) {
      break;
    }
  }
  if (opened) {
    TRY(replace_file(folder / "port", {std::to_string(opened->address.port), "\n"}));
  }
  return opened;
}

Result<std::string> describe_machines(const EndpointOptions& endpoint, const RunOptions& options,
                                      pb::RunSpec spec, const Path& folder) {
  Endpoint expected{TRY(address_for(options, spec.experiment().pool(), folder)),
                    std::filesystem::absolute(endpoint.key_file.empty() ? folder / "cluster.key"
                                                                        : Path(endpoint.key_file))};
  expected.address.port =
      expected.address.port == 0 ? Address::default_port : expected.address.port;
  if (!endpoint.coordinator.empty()) {
    expected = TRY(find_endpoint(endpoint));
  }
  spec.set_node_group("troupe-dry-run");
  const auto provider = TRY(make_provider(
      MachineOrder::of(spec, TRY(listening_at(expected, options.advertise)),
                       std::filesystem::absolute(folder) / (spec.experiment().name() + "@1"))));
  return provider->describe(TRY(NodeGroupSize::of(spec, provider->hosts().size())).max);
}

Result<int> submit_as_batch(Process& process, const RunOptions& options, const pb::RunSpec& spec,
                            const Path& folder) {
  const pb::Experiment& experiment = spec.experiment();
  if (experiment.pool().type() != "slurm" || !spec.user().empty() || options.detach) {
    return bad_input("--batch is for the `slurm` pool, without --coordinator or --detach");
  }
  if (!options.text.value_or("").empty()) {
    return bad_input("--batch reads the experiment when its job starts, so it must be a file");
  }
  const Path place = std::filesystem::absolute(folder).lexically_normal();
  const Path script = place / "coordinator.sh";
  const Path log = place / "troupe.log";
  pb::SlurmParams params;
  params.ParseFromString(experiment.pool().params());
  std::vector<std::string> sbatch = sbatch_command(experiment.pool());
  sbatch.insert(sbatch.end(), {"--nodes=1", "--ntasks=1", "--job-name=" + experiment.name(),
                               "--open-mode=append", "--output=" + replace_all(log, "%", "%%"),
                               fmt::format("--signal=B:USR1@{}", seconds_to_hand_over)});
  if (params.has_time_limit() && params.time_limit() < 3 * seconds_to_hand_over) {
    return bad_input("--batch needs a time_limit of at least {}",
                     format_seconds(3 * seconds_to_hand_over));
  }
  const std::string text = batch_script(options, sbatch, script);
  sbatch.push_back(script);
  // Only the first of the line starts over.
  if (options.fresh) {
    sbatch.emplace_back("--fresh");
  }
  if (options.dry_run) {
    process.console().print_result({{"command", sbatch}, {"script", text}},
                                   fmt::format("# {}\n{}", shell_line(sbatch), text));
    return 0;
  }
  TRY(make_folders(place));
  TRY(replace_file(script, {text}, 0600));
  // Before Slurm does, which would let others read it.
  TRY(open_private_log(log));
  const std::string answer(last_line(TRY(run_tool(sbatch, std::filesystem::current_path()))));
  const std::string job = answer.substr(0, answer.find(';'));
  process.console().print_result(
      {{"name", experiment.name()}, {"status", "queued"}, {"slurm_job", job}},
      fmt::format("Slurm job {} will run {}, and writes to {}.\n", job, experiment.name(),
                  log.string()));
  return 0;
}

}  // namespace troupe
