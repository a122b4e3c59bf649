#include "actors/scheduler/autoscaler/manifests.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"

namespace troupe {
namespace {

using nlohmann::json;
using Names = std::vector<std::pair<std::string, std::string>>;

constexpr const char* key_folder = "/var/run/troupe";
constexpr const char* shared_memory_folder = "/dev/shm";
/// After its processes' grace, a worker sends their output and takes its leave.
constexpr double seconds_to_leave = 20;
constexpr std::uint64_t least_spare_memory = std::uint64_t{1} << 30;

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

bool is_amd_word(const std::string& word) {
  return is_one_of(word, {"amd", "instinct", "radeon"}) || word.starts_with("gfx") ||
         (word.starts_with("mi") && std::isdigit(static_cast<unsigned char>(word[2])) != 0);
}

/// Whether it is the first word of a MIG profile, such as 1g.10gb or 1c.3g.40gb.
bool begins_profile(const std::string& word) {
  return word.size() == 2 && std::isdigit(static_cast<unsigned char>(word[0])) != 0 &&
         (word[1] == 'g' || word[1] == 'c');
}

Result<> ask_for_gpus(const MachineOrder::Devices& gpus, const pb::KubernetesParams& params,
                      json& pod, json& limits) {
  std::vector<std::string> words = split(gpus.kind, '-');
  const bool amd = std::ranges::any_of(words, is_amd_word);
  const bool says_mig = std::erase(words, "mig") > 0;
  const auto slice = std::ranges::find_if(words, begins_profile);
  const std::string kind = fmt::format("{}", fmt::join(words.begin(), slice, "-"));
  const std::string profile = fmt::format("{}", fmt::join(slice, words.end(), "."));

  const std::string resource = amd ? "amd.com/gpu" : "nvidia.com/gpu";
  // GKE offers slices as plain GPUs, on nodes with a label. NVIDIA's plugin can offer them by name.
  const bool by_name = says_mig && !profile.empty() && !params.gke_selectors();
  limits[by_name ? "nvidia.com/mig-" + profile : resource] = gpus.count;
  pod["tolerations"].push_back({{"key", resource}, {"operator", "Exists"}});
  if (params.gke_selectors() && !profile.empty() && !amd) {
    pod["nodeSelector"]["cloud.google.com/gke-gpu-partition-size"] = profile;
  }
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

/// The part of the user's template at `path` below the worker's container, or null.
json worker_part(const json& patch, const std::string& path) {
  const json::json_pointer pointer("/spec/containers/0" + path);
  return patch.contains(pointer) ? patch.at(pointer) : json();
}

/// CPUs are only requested, since a limit would throttle a job on a node that has more to spare.
/// Memory has a limit well above the request, because Kubernetes kills the worker along with a job
/// that passes it. The worker enforces the job's own, and can then name the cause.
json resources_for(const MachineOrder& order, const json& patch) {
  json resources{{"requests", {{"cpu", fmt::format("{:.0f}m", order.cpus * 1000)}}},
                 {"limits", json::object()}};
  if (order.memory) {
    resources["requests"]["memory"] = std::to_string(*order.memory);
    resources["limits"]["memory"] =
        std::to_string(*order.memory + std::max(least_spare_memory, *order.memory / 4));
  }
  // A limit from the template is the request too, which could otherwise be above it.
  for (const char* name : {"cpu", "memory"}) {
    if (!worker_part(patch, std::string("/resources/limits/") + name).is_null()) {
      resources["requests"].erase(name);
    }
  }
  return resources;
}

/// A container's own /dev/shm holds 64 MiB, which is too little for NCCL and for data loaders.
void add_shared_memory(json& pod, const json& patch) {
  const json mounts = worker_part(patch, "/volumeMounts");
  const auto is_there = [](const json& mount) {
    return mount.contains("mountPath") && mount.at("mountPath") == shared_memory_folder;
  };
  const json::json_pointer hosts("/spec/hostIPC");
  if (std::any_of(mounts.begin(), mounts.end(), is_there) ||
      (patch.contains(hosts) && patch.at(hosts) == true)) {
    return;
  }
  pod["volumes"].push_back({{"name", "troupe-shm"}, {"emptyDir", {{"medium", "Memory"}}}});
  pod["containers"][0]["volumeMounts"].push_back(
      {{"name", "troupe-shm"}, {"mountPath", shared_memory_folder}});
}

Result<json> pod_template(const MachineOrder& order, const pb::KubernetesParams& params) {
  std::vector<std::string> arguments = order.worker_arguments(order.addresses, true);
  arguments.push_back(fmt::format("--key-file={}/cluster.key", key_folder));
  // Kubernetes would expand $(NAME).
  const auto literal = [](const std::string& word) { return replace_all(word, "$", "$$"); };
  std::ranges::transform(arguments, arguments.begin(), literal);

  json pod{
      {"restartPolicy", "Never"},
      {"subdomain", order.node_group},
      {"automountServiceAccountToken", false},
      {"terminationGracePeriodSeconds", std::lround(std::ceil(order.grace + seconds_to_leave))},
      {"volumes", {{{"name", "key"}, {"secret", {{"secretName", order.node_group}}}}}}};
  const json patch = json::parse(params.has_pod_template() ? params.pod_template() : "{}");
  json resources = resources_for(order, patch);
  json& limits = resources["limits"];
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
       {"resources", resources},
       {"terminationMessagePolicy", "FallbackToLogsOnError"},
       {"volumeMounts", {{{"name", "key"}, {"mountPath", key_folder}, {"readOnly", true}}}}});
  add_shared_memory(pod, patch);
  json whole{{"metadata", {{"labels", {{node_group_label, order.node_group}}}}}, {"spec", pod}};
  merge(whole, patch);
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
