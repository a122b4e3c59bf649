#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "messages/jobs.pb.h"
#include "troupe/registry.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

using Variables = std::vector<std::pair<std::string, std::string>>;

/// One process, and the world that it is a rank of.
struct RankInWorld {
  const pb::StartAssignment& assignment;
  const pb::ProcessPlan& process;
  /// With addresses that work from this node.
  const pb::Rendezvous& rendezvous;
  const Path& error_file;
};

/// What a training library expects of whoever starts its processes.
class Framework {
public:
  static constexpr std::string_view kind = "framework";

  virtual ~Framework() = default;

  /// Whether every process listens on a port, and not just rank 0.
  [[nodiscard]] virtual bool all_listen() const { return false; }
  /// Whether a process that runs alone should still be told that it is rank 0 of 1.
  [[nodiscard]] virtual bool needs_ranks() const { return true; }
  /// Whether its scripts may expect PyTorch's store to be served from the start, as by torchrun.
  [[nodiscard]] virtual bool has_store() const { return false; }
  [[nodiscard]] virtual Variables variables(const RankInWorld& rank) const = 0;
  /// For a warm spare to import.
  [[nodiscard]] virtual std::vector<std::string> modules() const = 0;

  // What a failed process's last words point to.
  [[nodiscard]] virtual bool lost_a_peer(std::string_view words) const;
  [[nodiscard]] virtual bool blames_the_node(std::string_view words) const;
};

Result<std::unique_ptr<Framework>> framework_of(const pb::Job& job, const Registry& registry);

void register_frameworks(Registry& registry);

}  // namespace troupe
