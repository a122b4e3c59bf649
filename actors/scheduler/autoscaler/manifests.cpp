#include "actors/scheduler/autoscaler/manifests.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <map>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"

namespace troupe {
namespace {

using nlohmann::json;
using Names = std::vector<std::pair<std::string, std::string>>;

constexpr const char* key_folder = "/var/run/troupe";

/// A kind with more words comes before one with fewer.
Result<std::string> gke_name(const std::string& kind, const Names& names) {
  std::vector<std::string> known;
  for (const auto& [ours, theirs] : names) {
    if (kind_matches(ours, kind) || kind == theirs) {
      return theirs;
    }
    known.push_back(ours);
  }
  return bad_setting("gke_selectors",
                     "GKE has no name for the kind {}; {}. For another cluster, turn this off and "
                     "give a node_selector",
                     quote(kind), suggest(kind, known));
}

Result<> ask_for_gpus(const MachineOrder::Devices& gpus, const pb::KubernetesParams& params,
                      json& pod, json& limits) {
  const std::string& kind = gpus.kind;
  const bool amd = kind.starts_with("amd") || kind.starts_with("mi") || kind.starts_with("gfx");
  const char* resource = amd ? "amd.com/gpu" : "nvidia.com/gpu";
  limits[resource] = gpus.count;
  pod["tolerations"].push_back({{"key", resource}, {"operator", "Exists"}});
  if (params.gke_selectors() && !kind.empty() && !amd) {
    pod["nodeSelector"]["cloud.google.com/gke-accelerator"] =
        TRY(gke_name(replace_all(kind, "80gib", "80gb"), {{"a100-80gb", "nvidia-a100-80gb"},
                                                          {"a100", "nvidia-tesla-a100"},
                                                          {"h100-mega", "nvidia-h100-mega-80gb"},
                                                          {"h100", "nvidia-h100-80gb"},
                                                          {"h200", "nvidia-h200-141gb"},
                                                          {"b200", "nvidia-b200"},
                                                          {"gb200", "nvidia-gb200"},
                                                          {"l4", "nvidia-l4"},
                                                          {"t4", "nvidia-tesla-t4"},
                                                          {"p4", "nvidia-tesla-p4"},
                                                          {"p100", "nvidia-tesla-p100"},
                                                          {"v100", "nvidia-tesla-v100"}}));
  }
  return {};
}

Result<> ask_for_tpus(const MachineOrder& order, const pb::KubernetesParams& params, json& pod,
                      json& limits) {
  limits["google.com/tpu"] = order.tpus.count;
  pod["tolerations"].push_back({{"key", "google.com/tpu"}, {"operator", "Exists"}});
  if (params.gke_selectors() && !order.tpus.kind.empty()) {
    pod["nodeSelector"]["cloud.google.com/gke-tpu-accelerator"] =
        TRY(gke_name(order.tpus.kind, {{"v4", "tpu-v4-podslice"},
                                       {"v5e", "tpu-v5-lite-podslice"},
                                       {"v5p", "tpu-v5p-slice"},
                                       {"v6e", "tpu-v6e-slice"},
                                       {"v7x", "tpu7x"}}));
  }
  if (params.gke_selectors() && !order.topology.empty()) {
    pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"] = order.topology;
  }
  return {};
}

/// As a merge patch, but lists gain the patch's items, and its first container is the worker.
void merge(json& target, const json& patch, bool containers = false) {
  if (target.is_array() && patch.is_array()) {
    for (std::size_t i = 0; i < patch.size(); ++i) {
      containers&& i == 0 ? merge(target[0], patch[0]) : target.push_back(patch[i]);
    }
  } else if (target.is_object() && patch.is_object()) {
    for (const auto& entry : patch.items()) {
      if (entry.value().is_null()) {
        target.erase(entry.key());
      } else if (entry.key() == "command") {
        target[entry.key()] = entry.value();
      } else {
        merge(target[entry.key()], entry.value(), entry.key() == "containers");
      }
    }
  } else {
    target = patch;
  }
}

Result<json> pod_template(const MachineOrder& order, const pb::KubernetesParams& params) {
  std::vector<std::string> arguments = order.worker_arguments(order.addresses, true);
  arguments.push_back(fmt::format("--key-file={}/cluster.key", key_folder));
  // Kubernetes would expand $(NAME).
  const auto literal = [](const std::string& word) { return replace_all(word, "$", "$$"); };
  std::ranges::transform(arguments, arguments.begin(), literal);

  json pod{{"restartPolicy", "Never"},
           {"subdomain", order.node_group},
           {"automountServiceAccountToken", false},
           {"volumes", {{{"name", "key"}, {"secret", {{"secretName", order.node_group}}}}}}};
  json limits{{"cpu", fmt::format("{:.0f}m", order.cpus * 1000)}};
  if (order.memory) {
    limits["memory"] = std::to_string(*order.memory);
  }
  if (order.gpus.count > 0) {
    TRY(ask_for_gpus(order.gpus, params, pod, limits));
  }
  if (order.tpus.count > 0) {
    TRY(ask_for_tpus(order, params, pod, limits));
  }
  std::map<std::string, std::string> selectors(params.node_selector().begin(),
                                               params.node_selector().end());
  selectors.insert(order.labels.begin(), order.labels.end());
  for (const auto& [key, value] : selectors) {
    pod["nodeSelector"][key] = value;
  }
  pod["containers"].push_back(
      {{"name", "worker"},
       {"image", params.image()},
       {"command", json::array({literal(params.program())})},
       {"args", arguments},
       {"resources", {{"limits", limits}}},
       {"terminationMessagePolicy", "FallbackToLogsOnError"},
       {"volumeMounts", {{{"name", "key"}, {"mountPath", key_folder}, {"readOnly", true}}}}});
  json whole{{"metadata", {{"labels", {{node_group_label, order.node_group}}}}}, {"spec", pod}};
  merge(whole, json::parse(params.has_pod_template() ? params.pod_template() : "{}"));
  return whole;
}

json metadata_of(const MachineOrder& order) {
  return {{"name", order.node_group}, {"labels", {{node_group_label, order.node_group}}}};
}

}  // namespace

Result<json> job_manifest(const MachineOrder& order, const pb::KubernetesParams& params,
                          unsigned count) {
  const json pods = TRY(pod_template(order, params));
  json metadata = metadata_of(order);
  metadata["annotations"][version_annotation] = to_hex(sha256({pods.dump()})).substr(0, 12);
  return json{
      {"apiVersion", "batch/v1"},
      {"kind", "Job"},
      {"metadata", metadata},
      {"spec",
       {{"completionMode", "Indexed"},
        {"completions", count},
        {"parallelism", count},
        // Each index backs off by itself, so many are replaced at once. Troupe sets the limit.
        {"backoffLimitPerIndex", 1'000'000},
        // Workers that have lost their coordinator for good exit with 0, and all goes.
        {"ttlSecondsAfterFinished", 60},
        {"template", pods}}}};
}

json companion_manifests(const MachineOrder& order, const std::string& key,
                         const std::string& job_uid) {
  json metadata = metadata_of(order);
  metadata["ownerReferences"].push_back(
      {{"apiVersion", "batch/v1"}, {"kind", "Job"}, {"name", order.node_group}, {"uid", job_uid}});
  return json::array({{{"apiVersion", "v1"},
                       {"kind", "Secret"},
                       {"metadata", metadata},
                       {"stringData", {{"cluster.key", key}}}},
                      {{"apiVersion", "v1"},
                       {"kind", "Service"},
                       {"metadata", metadata},
                       {"spec",
                        {{"clusterIP", "None"},
                         {"publishNotReadyAddresses", true},
                         {"selector", {{node_group_label, order.node_group}}}}}}});
}

}  // namespace troupe
