#include "apps/cli/endpoint.hpp"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <sstream>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/bundle.hpp"

namespace troupe {
namespace {

constexpr Duration first_pause = 50ms;
constexpr Duration longest_pause = 2s;

Address reachable(Address address) {
  if (address.is_wildcard()) {
    address.host = host_name();
  }
  return address;
}

Path state_folder() {
  const std::string home = environment_variable("HOME").value_or(".");
  return Path(environment_variable("XDG_STATE_HOME").value_or(home + "/.local/state")) / "troupe";
}

/// Three lines: the address, the process id and the key's path. Named for the host, as machines
/// may share a home.
Path note_file(CoordinatorKind kind) {
  return state_folder() / fmt::format("{}-on-{}",
                                      kind == CoordinatorKind::standing ? "coordinator" : "run",
                                      host_name());
}

Result<> leave_note(CoordinatorKind kind, Endpoint endpoint) {
  if (endpoint.address.is_wildcard()) {
    endpoint.address.host = endpoint.address.host == "::" ? "::1" : "127.0.0.1";
  }
  TRY(make_folders(state_folder()));
  return replace_file(note_file(kind), {fmt::format("{}\n{}\n{}\n", endpoint.address.text(),
                                                    ::getpid(), endpoint.key_file.string())});
}

std::optional<Endpoint> read_note(CoordinatorKind kind, bool only_if_alive) {
  std::istringstream note(read_file(note_file(kind), 8192).value_or(""));
  std::string address;
  pid_t pid = 0;
  std::string key_file;
  std::getline(note >> address >> pid >> std::ws, key_file);
  const auto parsed = Address::parse(address);
  if (!parsed || pid <= 0 || (only_if_alive && ::kill(pid, 0) != 0)) {
    return std::nullopt;
  }
  return Endpoint{*parsed, key_file};
}

}  // namespace

Path default_coordinator_folder() { return state_folder() / "coordinator"; }

Path default_launch_key() { return state_folder() / "launch.key"; }

Result<Endpoint> find_endpoint(const EndpointOptions& options) {
  Endpoint endpoint{{}, default_coordinator_folder() / "cluster.key"};
  // From the least to the most preferred.
  endpoint = read_note(CoordinatorKind::standing, false).value_or(endpoint);
  endpoint = read_note(CoordinatorKind::embedded, true).value_or(endpoint);
  endpoint = read_note(CoordinatorKind::standing, true).value_or(endpoint);
  if (!options.coordinator.empty()) {
    endpoint.address = TRY(Address::parse(options.coordinator));
  }
  if (!options.key_file.empty()) {
    endpoint.key_file = options.key_file;
  }
  return endpoint;
}

Result<> connect(CoordinatorClient& client, const EndpointOptions& options) {
  const Endpoint endpoint = TRY(find_endpoint(options));
  if (options.key_file.empty() && !path_exists(endpoint.key_file)) {
    return bad_input(
        "no coordinator has been started on this machine; start one with `troupe coordinator`, "
        "or name another machine's with --coordinator HOST:PORT --key-file FILE");
  }
  return client.connect(endpoint.address, TRY(ClusterKey::load(endpoint.key_file)));
}

Result<std::optional<Signal>> keep_trying(Inbox& inbox, const std::function<Result<>()>& attempt,
                                          const std::function<bool(const Error&)>& is_final) {
  std::minstd_rand random(std::random_device{}());
  std::string last_reason;
  for (Duration pause = first_pause;; pause = std::min(2 * pause, longest_pause)) {
    const Result<> outcome = attempt();
    if (outcome) {
      return std::nullopt;
    }
    if (is_final(outcome.error())) {
      return Failure(outcome.error());
    }
    if (std::exchange(last_reason, outcome.error().message) != outcome.error().message) {
      spdlog::warn("{}; trying again until it works", last_reason);
    }
    // Uneven, so that a whole cluster does not redial at one instant.
    std::uniform_int_distribution<Duration::rep> length(pause.count() / 2, pause.count());
    if (const auto signal = inbox.pause(Duration(length(random)))) {
      return signal;
    }
  }
}

std::optional<Signal> wait_for_the_end(Inbox& inbox) {
  for (;;) {
    const Event event = inbox.next().value_or(pb::Notice());
    if (const auto* signal = std::get_if<Signal>(&event)) {
      return *signal;
    }
    if (std::holds_alternative<Disconnected>(event)) {
      return std::nullopt;
    }
  }
}

Result<double> parse_lease(const std::string& text) {
  const double seconds = parse_seconds(text).value_or(0);
  if (seconds >= 1 && seconds <= 30 * 86400) {
    return seconds;
  }
  return bad_input("--lease must be a time from 1s to 30d, not {}", quote(text));
}

Result<pb::Listening> listening_at(const Endpoint& endpoint, const std::string& advertise) {
  constexpr std::size_t most_interfaces = 4;
  const Address& bound = endpoint.address;
  const Address own{bound.is_wildcard() ? "127.0.0.1" : bound.host, bound.port};
  pb::Listening listening;
  listening.set_own_address(own.text());
  listening.set_key_file(endpoint.key_file);
  if (!advertise.empty()) {
    listening.add_addresses(TRY(Address::parse(advertise, bound.port)).text());
  } else if (bound.is_wildcard()) {
    // Which of them a worker can reach is known only there.
    std::vector<std::string> hosts = interface_addresses(bound.host == "::");
    hosts.resize(std::min(hosts.size(), most_interfaces));
    hosts.insert(hosts.begin(), host_name());
    for (const std::string& name : hosts) {
      listening.add_addresses(Address{name, bound.port}.text());
    }
  }
  if (listening.addresses().empty() || (advertise.empty() && listening.addresses_size() == 1)) {
    listening.add_addresses(own.text());
  }
  for (const std::string& word :
       {own_program().string(), std::string("worker"), std::string("--coordinator"),
        listening.addresses(0), std::string("--key-file"), endpoint.key_file.string()}) {
    listening.add_join_command(word);
  }
  return listening;
}

Result<Endpoint> open_port(CoordinatorServer& server, CoordinatorKind kind, const PortOptions& port,
                           const Path& folder, const std::string& key_file) {
  const Address wanted = port.listen.empty() ? Address() : TRY(Address::parse(port.listen));
  TRY(listening_at({}, port.advertise));
  const Path file =
      std::filesystem::absolute(key_file.empty() ? folder / "cluster.key" : Path(key_file))
          .lexically_normal();
  const ClusterKey key = TRY(ClusterKey::load_or_create(file));
  Endpoint endpoint{TRY(server.listen(wanted, key)), file};
  server.advertise(TRY(listening_at(endpoint, port.advertise)));
  if (const Result<> noted =
          kind == CoordinatorKind::node_group ? Result<>() : leave_note(kind, endpoint);
      !noted) {
    spdlog::warn("workers on this machine will need --coordinator and --key-file: {}",
                 noted.error().message);
  }
  return endpoint;
}

std::string join_command(const Endpoint& endpoint) {
  return fmt::format("troupe worker --coordinator {} --key-file {}",
                     shell_word(reachable(endpoint.address).text()),
                     shell_word(endpoint.key_file.string()));
}

}  // namespace troupe
