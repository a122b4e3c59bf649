#include "apps/cli/machine_commands.hpp"

#include <nlohmann/json.hpp>

#include "actors/base/files.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/process/bundle.hpp"
#include "actors/scheduler/autoscaler/node_group.hpp"
#include "apps/cli/embedded_run.hpp"

namespace troupe {
namespace {

Result<Address> address_for(const RunOptions& options, const pb::RunSpec& spec,
                            const Path& folder) {
  if (!options.listen.empty()) {
    return Address::parse(options.listen);
  }
  const double port = parse_number(trim(read_file(folder / "port", 100).value_or(""))).value_or(0);
  return Address{spec.traits().remote_machines() ? "::" : "127.0.0.1",
                 static_cast<std::uint16_t>(std::clamp(port, 0.0, 65535.0))};
}

/// The overrides may hold secrets, so they stay off the command line.
std::string coordinator_shell(const RunOptions& options) {
  std::vector<std::string> words{own_program()};
  words.insert(words.end(), options.words.begin(), options.words.end());
  std::vector<std::string> overrides = options.private_overrides;
  overrides.insert(overrides.end(), options.overrides.begin(), options.overrides.end());
  return fmt::format("exec {} --set-from=/dev/stdin \"$@\" -- {} <<'OVERRIDES'\n{}\nOVERRIDES\n",
                     shell_line(words), shell_word(options.file), nlohmann::json(overrides).dump());
}

/// The queue may run a job again with the same arguments. This drops them, which is to say --fresh,
/// once the run has a version that it does not have now.
std::string start_over_once(const Path& state, const std::string& name) {
  // The star is what the shell's pattern leaves when nothing matches.
  std::string present = " * ";
  for (const std::string& run : matching_files(state, name + "@*")) {
    present += run.substr(run.rfind('@') + 1) + ' ';
  }
  return fmt::format(R"(for run in {}*; do
  case {} in *" ${{run##*@}} "*) ;; *) set -- ;; esac
done
)",
                     shell_word((state / (name + '@')).string()), shell_word(present));
}

}  // namespace

Result<Endpoint> open_node_group_port(CoordinatorServer& server, const EndpointOptions& endpoint,
                                      const RunOptions& options, const pb::RunSpec& spec,
                                      const Path& folder) {
  const Address wanted = TRY(address_for(options, spec, folder));
  // A machine may have no IPv6, and another program may have taken the port meanwhile.
  const std::string any = wanted.is_wildcard() ? "0.0.0.0" : wanted.host;
  Result<Endpoint> opened = fail("");
  for (const Address& address :
       {wanted, Address{any, wanted.port}, Address{wanted.host, 0}, Address{any, 0}}) {
    opened = open_port(server, CoordinatorKind::node_group, {address.text(), options.advertise},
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

Result<std::string> describe_machines(const Registry& registry, const EndpointOptions& endpoint,
                                      const RunOptions& options, pb::RunSpec spec,
                                      const Path& folder) {
  Endpoint expected{TRY(address_for(options, spec, folder)),
                    std::filesystem::absolute(endpoint.key_file.empty() ? folder / "cluster.key"
                                                                        : Path(endpoint.key_file))};
  expected.address.port =
      expected.address.port == 0 ? Address::default_port : expected.address.port;
  if (!endpoint.coordinator.empty()) {
    expected = TRY(find_endpoint(endpoint));
  }
  spec.set_node_group("troupe-dry-run");
  const auto manager = TRY(registry.make<PoolManager>(spec.experiment().pool()));
  TRY(manager->prepare_machines(
      order_for(spec, TRY(listening_at(expected, options.advertise)),
                std::filesystem::absolute(folder) / (spec.experiment().name() + "@1"))));
  return manager->describe_machines(
      TRY(NodeGroupSize::of(spec, manager->machine_hosts().size())).max);
}

Result<int> submit_as_batch(Process& process, const RunOptions& options, const pb::RunSpec& spec,
                            const Path& folder) {
  const pb::Experiment& experiment = spec.experiment();
  if (!is_embedded(spec) || options.detach) {
    return bad_input("--batch does not go with --coordinator or --detach");
  }
  if (!options.text.value_or("").empty()) {
    return bad_input("--batch reads the experiment when its job starts, so it must be a file");
  }
  const Path state = std::filesystem::absolute(folder).lexically_normal();
  CoordinatorJob job{
      experiment.name(),
      (options.fresh ? start_over_once(state, experiment.name()) : "") + coordinator_shell(options),
      state / "coordinator.sh", state / "troupe.log"};
  const auto manager = TRY(process.registry().make<PoolManager>(experiment.pool()));
  TRY(manager->plan_coordinator_job(job));
  // Only the first coordinator starts over. Its successors resume.
  if (options.fresh) {
    job.submit.emplace_back("--fresh");
  }
  if (options.dry_run) {
    process.console().print_result({{"command", job.submit}, {"script", job.script}},
                                   fmt::format("# {}\n{}", shell_line(job.submit), job.script));
    return 0;
  }
  TRY(make_folders(state));
  TRY(replace_file(job.script_file, {job.script}, 0600));
  // The queue would create the log so that others could read it.
  TRY(open_private_log(job.log_file));
  MachineOrder here;
  here.folder = std::filesystem::current_path();
  const std::string answer(last_line(TRY(here.run(job.submit))));
  const std::string id = answer.substr(0, answer.find(';'));
  const std::string& pool = experiment.pool().type();
  process.console().print_result({{"name", job.name}, {"status", "queued"}, {pool + "_job", id}},
                                 fmt::format("The {} job {} will run {}, and writes to {}.\n", pool,
                                             id, job.name, job.log_file.string()));
  return 0;
}

}  // namespace troupe
