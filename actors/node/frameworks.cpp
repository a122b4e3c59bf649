#include "actors/node/frameworks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "actors/base/files.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/address.hpp"
#include "actors/node/devices.hpp"

namespace troupe {
namespace {

std::string address_of(const pb::Endpoint& endpoint, int process) {
  return Address{endpoint.address(), static_cast<std::uint16_t>(endpoint.ports(process))}.text();
}

/// By rank, where all listen.
std::vector<std::string> endpoints_of(const RankInWorld& rank) {
  std::vector<std::string> endpoints(rank.assignment.world_size());
  for (const pb::Endpoint& endpoint : rank.rendezvous.endpoints()) {
    for (int process = 0; process < endpoint.ranks_size(); ++process) {
      endpoints.at(endpoint.ranks(process)) = address_of(endpoint, process);
    }
  }
  return endpoints;
}

std::string hosts_of(const pb::Rendezvous& rendezvous) {
  std::string hosts;
  for (const pb::Endpoint& endpoint : rendezvous.endpoints()) {
    hosts += (hosts.empty() ? "" : ",") + endpoint.address();
  }
  return hosts;
}

class PyTorch : public Framework {
public:
  [[nodiscard]] bool has_store() const override { return true; }

  [[nodiscard]] Variables variables(const RankInWorld& rank) const override {
    const auto& [assignment, process, rendezvous, error_file] = rank;
    const auto either = [](const std::string& first, const std::string& second) {
      return first.empty() ? second : first;
    };
    using std::to_string;
    return {
        {"GROUP_RANK", to_string(assignment.node_rank())},
        {"GROUP_WORLD_SIZE", to_string(assignment.nodes())},
        {"ROLE_NAME", either(process.role(), either(assignment.launch().role(), "default"))},
        {"ROLE_RANK", to_string(process.role_rank())},
        {"ROLE_WORLD_SIZE", to_string(process.role_size())},
        {"MASTER_ADDR", rendezvous.endpoints(0).address()},
        {"MASTER_PORT", to_string(rendezvous.endpoints(0).ports(0))},
        {"TORCHELASTIC_RESTART_COUNT", to_string(assignment.restarts())},
        {"TORCHELASTIC_MAX_RESTARTS", to_string(assignment.job().max_restarts())},
        {"TORCHELASTIC_RUN_ID", either(assignment.launch().run_id(), assignment.id().run())},
        // Rank 0 serves the store, so a new round needs only a new port.
        {"TORCHELASTIC_USE_AGENT_STORE", "False"},
        {"TORCHELASTIC_ERROR_FILE", error_file},
        {"TORCHELASTIC_SIGNALS_TO_HANDLE",
         either(assignment.launch().signals(), "SIGTERM,SIGINT,SIGHUP,SIGQUIT")},
    };
  }

  /// Training loads the second lazily, which takes as long as the first.
  [[nodiscard]] std::vector<std::string> modules() const override {
    return {"torch", "torch._dynamo"};
  }
};

/// What `paddle.distributed.launch` sets, beside torchrun's.
class Paddle final : public PyTorch {
public:
  [[nodiscard]] bool all_listen() const override { return true; }

  [[nodiscard]] Variables variables(const RankInWorld& rank) const override {
    using std::to_string;
    const pb::Endpoint& first = rank.rendezvous.endpoints(0);
    const std::vector<std::string> endpoints = endpoints_of(rank);
    const std::string world = to_string(rank.assignment.world_size());
    const std::string local = to_string(rank.process.local_rank());
    const std::string device = rank.assignment.launch().virtual_local_rank() ? "0" : local;
    Variables variables = PyTorch::variables(rank);
    variables.insert(variables.end(),
                     {{"PADDLE_MASTER", address_of(first, first.ports_size() - 1)},
                      {"PADDLE_GLOBAL_SIZE", world},
                      {"PADDLE_TRAINERS_NUM", world},
                      {"PADDLE_GLOBAL_RANK", to_string(rank.process.rank())},
                      {"PADDLE_TRAINER_ID", to_string(rank.process.rank())},
                      {"PADDLE_LOCAL_SIZE", to_string(rank.process.local_size())},
                      {"PADDLE_LOCAL_RANK", local},
                      {"PADDLE_RANK_IN_NODE", local},
                      {"PADDLE_NNODES", to_string(rank.assignment.nodes())},
                      {"PADDLE_CURRENT_ENDPOINT", endpoints.at(rank.process.rank())},
                      {"PADDLE_TRAINER_ENDPOINTS", fmt::format("{}", fmt::join(endpoints, ","))},
                      {"FLAGS_selected_gpus", device}});
    return variables;
  }

  [[nodiscard]] std::vector<std::string> modules() const override { return {"paddle"}; }
};

class Plain final : public Framework {
public:
  [[nodiscard]] bool needs_ranks() const override { return false; }
  [[nodiscard]] Variables variables(const RankInWorld& /*rank*/) const override { return {}; }
  [[nodiscard]] std::vector<std::string> modules() const override { return {}; }
};

/// The GPUs that the processes of a group share on this node.
std::size_t count_gpus(const RankInWorld& rank) {
  const pb::Allocation& allocation =
      rank.assignment.allocations(static_cast<int>(rank.process.allocation()));
  if (!allocation.has_launch()) {
    return allocation.devices().size();
  }
  const auto visible = visible_gpus(current_environment());
  return visible ? split(*visible, ',').size() : matching_files("/dev", "nvidia[0-9]*").size();
}

/// `jax.distributed.initialize()` takes the number of processes and its own place among them only
/// from a launcher that it knows. It looks for Open MPI before Slurm, so Open MPI's variables also
/// outweigh those of a Slurm job that the node runs in.
class Jax final : public Framework {
public:
  [[nodiscard]] Variables variables(const RankInWorld& rank) const override {
    using std::to_string;
    const std::string coordinator = address_of(rank.rendezvous.endpoints(0), 0);
    Variables variables{
        {"JAX_COORDINATOR_ADDRESS", coordinator},
        {"JAX_NUM_PROCESSES", to_string(rank.assignment.world_size())},
        {"JAX_PROCESS_ID", to_string(rank.process.rank())},
        {"JAX_LOCAL_DEVICE_IDS", devices_of(rank)},
        {"OMPI_MCA_orte_hnp_uri", "0.0;tcp://" + coordinator},
        {"OMPI_COMM_WORLD_SIZE", to_string(rank.assignment.world_size())},
        {"OMPI_COMM_WORLD_RANK", to_string(rank.process.rank())},
        {"OMPI_COMM_WORLD_LOCAL_SIZE", to_string(rank.process.local_size())},
        {"OMPI_COMM_WORLD_LOCAL_RANK", to_string(rank.process.local_rank())},
        {"TPU_WORKER_ID", to_string(rank.assignment.node_rank())},
        {"TPU_WORKER_HOSTNAMES", hosts_of(rank.rendezvous)},
    };
    // JAX would listen on every interface.
    if (rank.assignment.nodes() == 1) {
      variables.emplace_back("JAX_COORDINATOR_BIND_ADDRESS", coordinator);
    }
    return variables;
  }

  /// An equal share of the node's GPUs. Without this list, JAX gives each process just one.
  static std::string devices_of(const RankInWorld& rank) {
    if (rank.assignment.launch().virtual_local_rank()) {
      return "0";
    }
    std::vector<std::size_t> ids(
        std::max<std::size_t>(1, count_gpus(rank) / rank.process.local_size()));
    std::iota(ids.begin(), ids.end(), ids.size() * rank.process.local_rank());
    return fmt::format("{}", fmt::join(ids, ","));
  }

  [[nodiscard]] std::vector<std::string> modules() const override { return {"jax"}; }
};

class TensorFlow final : public Framework {
public:
  [[nodiscard]] bool all_listen() const override { return true; }

  [[nodiscard]] Variables variables(const RankInWorld& rank) const override {
    return {
        {"TF_CONFIG",
         fmt::format(R"({{"cluster":{{"worker":["{}"]}},"task":{{"type":"worker","index":{}}}}})",
                     fmt::join(endpoints_of(rank), R"(",")"), rank.process.rank())},
        {"TPU_WORKER_ID", std::to_string(rank.assignment.node_rank())},
        {"TPU_WORKER_HOSTNAMES", hosts_of(rank.rendezvous)},
    };
  }

  [[nodiscard]] std::vector<std::string> modules() const override { return {"tensorflow"}; }
};

}  // namespace

bool Framework::lost_a_peer(std::string_view words) const {
  return contains_any(words, {"Connection closed by peer", "Connection reset by peer",
                              "Broken pipe", "remote process exited", "ncclRemoteError",
                              "DistNetworkError", "Socket closed", "another task died"});
}

bool Framework::blames_the_node(std::string_view words) const {
  return contains_any(words, {"uncorrectable ECC error", "uncorrectable NVLink error",
                              "has fallen off the bus", "GPU is lost"});
}

Result<std::unique_ptr<Framework>> framework_of(const pb::Job& job, const Registry& registry) {
  if (job.has_framework()) {
    return registry.make<Framework>(job.framework());
  }
  return std::make_unique<PyTorch>();
}

void register_frameworks(Registry& registry) {
  registry.add<Framework, NoParams, PyTorch>("pytorch");
  registry.add<Framework, NoParams, Paddle>("paddle");
  registry.add<Framework, NoParams, Plain>("none");
  registry.add<Framework, NoParams, Jax>("jax");
  registry.add<Framework, NoParams, TensorFlow>("tensorflow");
}

}  // namespace troupe
