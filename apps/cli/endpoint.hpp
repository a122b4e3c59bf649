#pragma once

// Finding a coordinator, and being found as one.

#include <string>

#include "actors/coordinator/server.hpp"
#include "apps/cli/process.hpp"

namespace troupe {

/// Empty where neither a flag nor a variable says.
struct EndpointOptions {
  std::string coordinator;
  std::string key_file;
};

/// Holds this user's default coordinator folder, and the note of where a coordinator last listened.
Path default_coordinator_folder();
/// The key of this user's launchers.
Path default_launch_key();

struct Endpoint {
  Address address;
  Path key_file;
};

/// Takes what the options leave open from the coordinator that this user last started here.
Result<Endpoint> find_endpoint(const EndpointOptions& options);

Result<> connect(CoordinatorClient& client, const EndpointOptions& options);

/// Tries `attempt` until it succeeds, with growing pauses, and says each new reason for failing
/// once. Stops early on a signal, which it returns, or on an error that `is_final` accepts.
Result<std::optional<Signal>> keep_trying(Inbox& inbox, const std::function<Result<>()>& attempt,
                                          const std::function<bool(const Error&)>& is_final);

/// Returns the signal, or nothing if the coordinator went first.
std::optional<Signal> wait_for_the_end(Inbox& inbox);

/// The value of --lease, in seconds.
Result<double> parse_lease(const std::string& text);

enum class CoordinatorKind : std::uint8_t { standing, embedded, node_group };

/// The values of --listen and --advertise.
struct PortOptions {
  std::string listen;
  std::string advertise;
};

/// How workers get to a coordinator that listens there.
Result<pb::Listening> listening_at(const Endpoint& endpoint, const std::string& advertise);

/// Opens the coordinator's port, with `key_file` or else a key kept in `folder`, and leaves the
/// note that lets this machine's workers find it.
Result<Endpoint> open_port(CoordinatorServer& server, CoordinatorKind kind, const PortOptions& port,
                           const Path& folder, const std::string& key_file);

/// The command that joins a worker to this endpoint.
std::string join_command(const Endpoint& endpoint);

}  // namespace troupe
