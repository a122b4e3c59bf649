#pragma once

#include <deque>

#include "tests/simulation/cluster.hpp"

namespace troupe::simulation {

/// Submits runs to a standing coordinator, and asks after them every so often. It submits one again
/// only if it never had an answer, or if the run has been stopped by a full disk.
class User {
public:
  explicit User(Cluster& cluster);

  void submit_at(Instant time, pb::Submit request);
  /// It has seen every run end as it should, since it last doubted.
  [[nodiscard]] bool content() const { return awaited().empty(); }
  [[nodiscard]] std::string awaited() const;
  /// Asks once more after the runs that it has seen succeed.
  void doubt();
  /// As if its terminal were stopped, it takes nothing that it is sent.
  void stop_reading_until(Instant time) { machine_.freeze_until(time); }

private:
  struct Wish {
    pb::Submit request;
    Instant due;
    bool asking = false;
    bool admitted = false;
    bool content = false;
    std::optional<pb::Run> success = {};
    std::string last_heard = {};
  };

  void ask_around();
  void consider(Wish& wish, const Result<pb::RunList>& listed);
  void check_success(Wish& wish, const pb::Run& run);

  Cluster& cluster_;
  Machine& machine_;
  Client client_;
  Coordinator coordinator_;
  std::deque<Wish> wishes_;
};

}  // namespace troupe::simulation
