#include "apps/cli/node_offer.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/process/memory_guard.hpp"

namespace troupe {
namespace {

bool printable(std::string_view text) {
  return text.size() <= 255 &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isprint(c) != 0; });
}

}  // namespace

/// Named for the host too, as machines may share a home.
Path default_node_folder(const std::string& name) {
  const std::string leaf =
      replace_all(fmt::format("{}-on-{}", name, host_name()), "/", "_").substr(0, 200);
  if (const Path nodes = cache_folder() / "nodes";
      make_folders(nodes) && ::access(nodes.c_str(), W_OK) == 0) {
    make_private(nodes);
    return nodes / leaf;
  }
  return Path(".troupe-nodes") / leaf;
}

Path default_worker_folder(const std::string& kind, const std::string& name) {
  const Path own = default_node_folder(name);
  // Making a link is atomic even on NFS. It says for good whose the common folder is.
  const Path claim = own.parent_path() / (kind + ".belongs-to");
  std::error_code taken;
  std::filesystem::create_symlink(own.filename(), claim, taken);
  return std::filesystem::read_symlink(claim, taken) == own.filename() ? own.parent_path() / kind
                                                                       : own;
}

pb::NodeInfo bare_node() {
  pb::NodeInfo info;
  info.set_name(host_name());
  info.set_host(host_name());
  info.set_pid(static_cast<std::uint32_t>(::getpid()));
  info.set_cpus(usable_cpus());
  info.set_memory(usable_memory());
  return info;
}

Result<pb::NodeInfo> describe_this_node(const WorkerOptions& options) {
  pb::NodeInfo info = bare_node();
  info.set_name(options.name.empty() ? info.name() : options.name);
  info.set_cpus(options.cpus.value_or(info.cpus()));
  if (std::isnan(info.cpus()) || info.cpus() < 0.001 || info.cpus() > 100000) {
    return bad_input("--cpus must be between 0.001 and 100000, not {}", info.cpus());
  }
  if (!printable(info.name())) {
    return bad_input("--name must be at most 255 printable ASCII characters");
  }
  const double memory = options.memory.empty() ? static_cast<double>(info.memory())
                                               : parse_bytes(options.memory).value_or(0);
  if (memory < (1 << 20) || memory > 1e15) {
    return bad_input("--memory must be a size such as 8GiB, not {}", quote(options.memory));
  }
  info.set_memory(static_cast<std::uint64_t>(memory));
  if (!options.topology.empty() && chips_in(options.topology).value_or(0) == 0) {
    return bad_input("--topology must be a shape such as 4x4, not {}", quote(options.topology));
  }
  info.set_topology(options.topology);
  for (const std::string& label : options.labels) {
    const std::size_t equals = label.find('=');
    if (equals == 0 || equals == std::string::npos || !printable(label)) {
      return bad_input("--label must be KEY=VALUE in ASCII, not {}", quote(label));
    }
    (*info.mutable_labels())[label.substr(0, equals)] = label.substr(equals + 1);
  }
  TRY(add_devices(info, options.devices));
  return info;
}

}  // namespace troupe
