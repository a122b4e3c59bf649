#include "apps/reports/node_report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <cmath>
#include <map>

#include "apps/reports/job_report.hpp"
#include "apps/reports/table.hpp"

namespace troupe {
namespace {

Json whole_if_possible(double value) {
  return value == std::floor(value) ? Json(std::llround(value)) : Json(value);
}

std::map<std::string, std::string> labels_of(const pb::NodeInfo& node) {
  return {node.labels().begin(), node.labels().end()};
}

std::string devices_in_use(const pb::NodeInfo& node) {
  std::map<std::string, std::pair<int, int>> kinds;
  for (int i = 0; i < node.devices_size(); ++i) {
    auto& [leased, count] = kinds[node.devices(i).kind()];
    leased += node.devices_allocated(i) ? 1 : 0;
    ++count;
  }
  std::string text;
  for (const auto& [kind, counts] : kinds) {
    text += fmt::format("{}{}/{} {}", text.empty() ? "" : ", ", counts.first, counts.second, kind);
  }
  return text;
}

Json holdings_as_json(const pb::NodeInfo& node) {
  Json holdings = Json::array();
  for (const pb::Holding& holding : node.holdings()) {
    Json devices = Json::array();
    for (const std::uint32_t place : holding.devices()) {
      devices.push_back(node.devices(static_cast<int>(place)).id());
    }
    holdings.push_back({{"id", holding.run()},
                        {"cpus", whole_if_possible(holding.cpus())},
                        {"memory", holding.memory()},
                        {"devices", devices}});
  }
  return holdings;
}

}  // namespace

Json nodes_as_json(const pb::NodeList& list) {
  Json nodes = Json::array();
  for (const pb::NodeInfo& node : list.nodes()) {
    Json devices = Json::array();
    std::size_t gpus = 0;
    for (int i = 0; i < node.devices_size(); ++i) {
      devices.emplace_back(device_as_json(node.devices(i)))["leased"] = node.devices_allocated(i);
      gpus += node.devices(i).type() == pb::Device::TPU ? 0 : 1;
    }
    for (const pb::NodeUse::Gpu& gpu : node.use().gpus()) {
      if (gpu.device() < devices.size()) {
        devices[gpu.device()]["use"] = {
            {"busy", gpu.has_busy() ? Json(std::round(100.0 * gpu.busy()) / 100) : Json()},
            {"memory_used", gpu.memory()},
            {"memory", gpu.capacity()}};
      }
    }
    nodes.push_back({{"name", node.name()},
                     {"host", node.host()},
                     {"pid", node.pid()},
                     {"cpus", whole_if_possible(node.cpus())},
                     {"cpus_leased", whole_if_possible(node.cpus_allocated())},
                     {"cpus_used", whole_if_possible(std::round(100.0 * node.use().cpus()) / 100)},
                     {"memory", node.memory()},
                     {"memory_leased", node.memory_allocated()},
                     {"memory_used", node.use().memory()},
                     {"runs", holdings_as_json(node)},
                     {"gpus", gpus},
                     {"tpus", devices.size() - gpus},
                     {"devices", devices},
                     {"topology", node.topology().empty() ? Json() : Json(node.topology())},
                     {"labels", labels_of(node)},
                     {"draining", node.draining()},
                     {"set_aside", node.trouble().empty() ? Json() : Json(node.trouble())},
                     {"max_processes", node.max_processes()},
                     {"disk", node.disk() == 0 ? Json() : Json(node.disk())}});
  }
  return {{"nodes", nodes}};
}

std::string nodes_as_text(const pb::NodeList& list) {
  std::vector<std::vector<std::string>> rows{
      {"NAME", "HOST", "PID", "CPUS", "MEMORY", "DEVICES", ""}};
  for (const pb::NodeInfo& node : list.nodes()) {
    std::string notes = std::string(node.draining() ? "draining " : "") +
                        (node.topology().empty() ? "" : node.topology() + ' ');
    for (const auto& [key, value] : labels_of(node)) {
      notes += fmt::format("{}={} ", key, value);
    }
    if (!node.trouble().empty()) {
      notes += "set aside, as " + node.trouble();
    } else if (node.max_processes() > 0 && node.max_processes() < node.cpus()) {
      notes += fmt::format("its limit on descriptors allows {} processes", node.max_processes());
    }
    rows.push_back(
        {node.name(), node.host(), std::to_string(node.pid()),
         fmt::format("{:g}/{:g}", node.cpus_allocated(), node.cpus()),
         fmt::format("{:.3g}/{:.3g} GiB", static_cast<double>(node.memory_allocated()) / (1 << 30),
                     static_cast<double>(node.memory()) / (1 << 30)),
         devices_in_use(node), notes});
  }
  return list.nodes().empty() ? "No worker has joined; start one with `troupe worker`.\n"
                              : format_table(rows);
}

}  // namespace troupe
