#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <csignal>
#include <thread>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "apps/cli/commands.hpp"

namespace troupe {
namespace {

/// The key comes first on stdin, up to a NUL. The end of stdin then stops the worker.
Result<ClusterKey> take_remote_shell(Inbox& inbox) {
  std::string text;
  for (char c = 0; text.size() < 4096 && ::read(STDIN_FILENO, &c, 1) == 1 && c != '\0';) {
    text += c;
  }
  // This tells the pool that the worker has started, whatever ssh or srun have printed.
  write_all(STDOUT_FILENO, std::string(1, '\0'));
  std::thread([&inbox] {
    for (char ignored = 0; ::read(STDIN_FILENO, &ignored, 1) > 0;) {
    }
    inbox.push(Signal{SIGTERM});
  }).detach();
  return ClusterKey::of(text, "stdin");
}

class WorkerCommand {
public:
  WorkerCommand(Process& process, CoordinatorClient& client, WorkerNode& node,
                const EndpointOptions& endpoint, const WorkerOptions& options, pb::NodeInfo info)
      : process_(process),
        client_(client),
        node_(node),
        endpoint_(endpoint),
        options_(options),
        info_(std::move(info)) {}

  Result<int> run(std::optional<double> patience) {
    if (options_.tethered) {
      key_ = TRY(take_remote_shell(process_.inbox()));
    }
    for (;;) {
      const Instant lost = Clock::now();
      bool waited_enough = false;
      auto signal = keep_trying(
          process_.inbox(), [this] { return reach().and_then([this] { return node_.join(); }); },
          [&](const Error& error) {
            waited_enough = patience && Clock::now() - lost > from_seconds(*patience);
            // A key that was given and never worked is a mistake. Anything else may mend itself.
            return waited_enough || (error.fault == Fault::rejected && !has_joined_ &&
                                     (key_ || !endpoint_.key_file.empty()));
          });
      if (!signal && waited_enough) {
        // Not a failure, or Kubernetes would start it again.
        spdlog::warn("giving up: {}", signal.error().message);
        return 0;
      }
      if (!signal) {
        // Its status tells systemd that starting it again would not help.
        return bad_input("{}", signal.error().message);
      }
      const std::optional<Signal> before_joining = *signal;
      if (const std::optional<Signal> stop = before_joining ? before_joining : work()) {
        return exit_status_for(*stop);
      }
      spdlog::warn("lost the coordinator");
    }
  }

private:
  /// --coordinator may list several addresses of one coordinator. The one that worked is tried
  /// first.
  Result<> reach() {
    std::vector<std::string> addresses = split(endpoint_.coordinator, ',');
    addresses.resize(std::max<std::size_t>(1, addresses.size()));
    Error all{Fault::rejected, ""};
    for (std::size_t tried = 0; tried < addresses.size(); ++tried, ++next_address_) {
      const std::string& address = addresses[next_address_ % addresses.size()];
      const Result<> linked = key_ ? client_.connect(TRY(Address::parse(address)), *key_)
                                   : connect(client_, {address, endpoint_.key_file});
      if (linked) {
        return {};
      }
      all.fault = linked.error().fault == Fault::rejected ? all.fault : linked.error().fault;
      all.message += (all.message.empty() ? "" : "; ") + linked.error().message;
    }
    return Failure(all);
  }

  std::optional<Signal> work() {
    spdlog::info("joined the coordinator as {}, with {} CPUs", info_.name(), info_.cpus());
    if (!std::exchange(has_joined_, true)) {
      process_.console().print_result({{"name", info_.name()}, {"cpus", info_.cpus()}}, "");
    }
    return wait_for_the_end(process_.inbox());
  }

  Process& process_;
  CoordinatorClient& client_;
  WorkerNode& node_;
  const EndpointOptions& endpoint_;
  const WorkerOptions& options_;
  pb::NodeInfo info_;
  std::optional<ClusterKey> key_;
  std::size_t next_address_ = 0;
  bool has_joined_ = false;
};

}  // namespace

Result<int> run_worker(Process& process, const EndpointOptions& endpoint,
                       const WorkerOptions& options) {
  log_as_service();
  pb::NodeInfo info = TRY(describe_this_node(options));
  for (const std::string& address : split(endpoint.coordinator, ',')) {
    TRY(Address::parse(address));
  }
  const double cache_size = parse_bytes(options.cache_size).value_or(-1);
  if (cache_size < 0 || cache_size > 1e18) {
    return bad_input("--cache-size must be a size such as 10GiB, not {}",
                     quote(options.cache_size));
  }
  const std::optional<double> patience = parse_seconds(options.patience);
  if (!options.patience.empty() && (!patience || !std::isfinite(*patience) || *patience > 1e9)) {
    return bad_input("--patience must be a time such as 2m, not {}", quote(options.patience));
  }
  Path folder = options.folder;
  if (!options.node_group.empty()) {
    info.set_node_group(options.node_group);
    if (const auto index = environment_variable("JOB_COMPLETION_INDEX");
        index && options.name.empty()) {
      info.set_name(options.node_group + '-' + *index);
    }
  }
  if (options.tethered || options.foreground) {
    // Its successor there proves it dead, so that its jobs need not wait for their lease.
    folder = default_worker_folder("tethered", "tethered");
  } else if (!options.node_group.empty()) {
    // The machine is only borrowed, so nothing stays on it.
    // Where it can, it takes the same path as on the other machines.
    std::string made =
        fmt::format("{}/troupe-{}", environment_variable("TMPDIR").value_or("/tmp"), ::getuid());
    if (::mkdir(made.c_str(), 0700) != 0 && ::mkdtemp(made.append("-XXXXXX").data()) == nullptr) {
      return system_failure("cannot create " + made);
    }
    process.remove_at_exit(folder = made);
  }
  CoordinatorClient& client = *TRY(process.start());
  WorkerNode& node = *TRY(process.become_node(
      info, folder.empty() ? default_worker_folder("worker", info.name()) : folder,
      static_cast<std::uint64_t>(cache_size)));
  node.set_address(options.address);
  return WorkerCommand(process, client, node, endpoint, options, info).run(patience);
}

}  // namespace troupe
