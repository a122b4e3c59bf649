// Starts a node for each worker through some launcher's command.

#include <troupe/troupe.hpp>

#include "prefixed.pb.h"

class Prefixed : public troupe::PoolManager {
public:
  explicit Prefixed(const prefixed::Params& params)
      : prefix_(params.prefix().begin(), params.prefix().end()) {}

  bool uses_other_nodes() const override { return true; }

  troupe::Result<troupe::Place> place(unsigned /*slot*/, troupe::NodeStarter& nodes) override {
    std::vector<std::string> command = prefix_;
    std::ranges::copy(nodes.join_command(), std::back_inserter(command));
    TROUPE_TRY(nodes.start(command));
    return troupe::Place::leased_node;
  }

private:
  std::vector<std::string> prefix_;
};

TROUPE_PLUGIN(registry) {
  registry.add<troupe::PoolManager, prefixed::Params, Prefixed>("prefixed");
}
