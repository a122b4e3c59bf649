#pragma once

#include <map>
#include <memory>
#include <string>

#include <mutex>
#include "apps/dashboard/series.hpp"
#include "apps/reports/archive.hpp"
#include "apps/reports/console.hpp"

namespace troupe {

/// What the dashboard's routes answer, apart from HTTP. Any thread may call it.
class Api {
public:
  using Query = std::multimap<std::string, std::string>;

  /// `client` has the nodes, unless it is null.
  Api(std::unique_ptr<Archive> archive, CoordinatorClient* client, const Registry& registry)
      : archive_(std::move(archive)), client_(client), registry_(registry) {}

  /// These two answer in JSON. `path` follows /api/. What does not exist is `rejected`.
  [[nodiscard]] Result<std::string> get(const std::string& path, const Query& query) const;
  [[nodiscard]] Result<std::string> post(const std::string& path) const;
  [[nodiscard]] Result<std::string> metrics() const;

private:
  [[nodiscard]] Result<pb::Run> find(const std::string& name) const;
  [[nodiscard]] Result<std::string> whole(pb::Run run) const;
  [[nodiscard]] Result<pb::NodeList> nodes() const;
  [[nodiscard]] Result<Json> list_runs(const Query& query) const;
  [[nodiscard]] Json with_key(Json json, const pb::Run& run) const;
  /// Adds each run's results and settings. A setting in which all agree is given once.
  void add_facts(Json& table, std::vector<pb::Run> runs) const;
  [[nodiscard]] Result<Json> part_of(pb::Run run, const std::string& part,
                                     const Query& query) const;

  std::unique_ptr<Archive> archive_;
  CoordinatorClient* client_;
  const Registry& registry_;
  mutable SeriesReader series_;
  /// The facts of each run in the latest table, by a fingerprint of its record.
  mutable std::map<std::uint64_t, std::shared_ptr<const Json>> facts_;
  mutable std::mutex facts_mutex_;
};

}  // namespace troupe
