#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "actors/base/files.hpp"
#include "actors/base/text.hpp"
#include "actors/scheduler/autoscaler/kubernetes_status.hpp"
#include "actors/scheduler/autoscaler/manifests.hpp"
#include "actors/scheduler/autoscaler/pool_managers.hpp"

namespace troupe {
namespace {

using nlohmann::json;

constexpr double most_seconds_between_gets = 30;

json list_of(json items) {
  return {{"apiVersion", "v1"}, {"kind", "List"}, {"items", std::move(items)}};
}

/// Machine N is the Job's index N, whichever pod has that. Kubernetes replaces pods by itself, and
/// takes indexes away only from the top.
class KubernetesManager final : public PoolManager {
public:
  explicit KubernetesManager(pb::KubernetesParams params) : params_(std::move(params)) {}

  [[nodiscard]] PoolTraits pool_traits() const override {
    return {.nodes = PoolTraits::Nodes::machines, .remote = true, .tpus_per_machine = 4};
  }

  Result<> prepare_machines(const MachineOrder& order) override {
    order_ = order;
    job_ = TRY(job_manifest(order, params_, 1));
    return {};
  }

  Result<std::vector<MachineStatus>> list_machines() override {
    const json found = json::parse(TRY(kubectl({"get", "jobs,pods", selector(), "--output=json"})));
    const json* job = nullptr;
    std::vector<const json*> pods;
    for (const json& item : found.at("items")) {
      item.at("kind") == "Job" ? void(job = &item) : pods.push_back(&item);
    }
    size_ = job != nullptr ? job->at("spec").value("parallelism", 0U) : 0;
    // Replace a Job whose workers would dial an old address, or gave up on an earlier coordinator.
    if (job != nullptr &&
        (job->at("metadata").value("annotations", json::object()).value(version_annotation, "") !=
             job_["metadata"]["annotations"].value(version_annotation, "") ||
         !text_at(*job, "/status/completedIndexes").empty() ||
         !text_at(*job, "/status/failedIndexes").empty())) {
      TRY(release_all_machines());
    }
    // Whoever made the Job may have been cut off before it made the rest.
    if (size_ > 0 && !has_companions_) {
      TRY(add_companions(*job, true));
    }
    std::vector<MachineStatus> machines(size_);
    for (unsigned index = 0; index < size_; ++index) {
      machines[index] = {.name = name_of(index), .releasable = index + 1 == size_};
    }
    pod_names_.assign(size_, "");
    std::erase_if(pods, [&](const json* pod) {
      return size_ == 0 ||
             text_at(*pod, "/metadata/ownerReferences/0/uid") != text_at(*job, "/metadata/uid");
    });
    const json events =
        std::ranges::any_of(pods, [](const json* pod) { return is_being_created(*pod); })
            ? events_where("involvedObject.kind=Pod")
            : json::array();
    for (const json* pod : pods) {
      note(*pod, events, machines);
    }
    if (std::ranges::count(pod_names_, "") > 0) {
      explain_absences(machines, *job);
    }
    has_listed_ = true;
    return machines;
  }

  [[nodiscard]] double seconds_between_listings() const override {
    return most_seconds_between_gets;
  }

  Result<> start_machines(const std::string& /*host*/, unsigned count) override {
    if (size_ > 0) {
      return resize(size_ + count);
    }
    const json made = json::parse(TRY(create(job_of(count))));
    if (const Result<> companions = add_companions(made, false); !companions) {
      std::ignore = release_all_machines();
      return Failure(companions.error());
    }
    size_ = count;
    return {};
  }

  Result<> release_machine(const std::string& name) override {
    const std::size_t index = index_of(name);
    if (index + 1 == size_) {
      return size_ == 1 ? release_all_machines() : resize(size_ - 1);
    }
    if (index < pod_names_.size() && !pod_names_[index].empty()) {
      TRY(kubectl({"delete", "pod", pod_names_[index], "--wait=false", "--ignore-not-found"}));
    }
    return {};
  }

  /// Deletes by name, so that the coordinator needs no right to list Secrets.
  Result<> release_all_machines() override {
    TRY(kubectl(
        {"delete", "job,secret,service", order_.node_group, "--wait=false", "--ignore-not-found"}));
    size_ = 0;
    has_companions_ = false;
    return {};
  }

  std::string machine_output(const std::string& name) override {
    const std::size_t index = index_of(name);
    return index < pod_names_.size()
               ? indent(kubectl({"logs", pod_names_[index], "--tail=10"}).value_or(""))
               : "";
  }

  [[nodiscard]] std::string describe_machines(unsigned count) const override {
    json items = companion_manifests(order_, "(left out)", "(the Job's)");
    items.insert(items.begin(), job_of(count));
    return list_of(items).dump(2) + '\n';
  }

private:
  [[nodiscard]] std::string selector() const {
    return fmt::format("--selector={}={}", node_group_label, order_.node_group);
  }
  [[nodiscard]] std::string name_of(std::size_t index) const {
    return fmt::format("{}-{}", order_.node_group, index);
  }
  static std::size_t index_of(const std::string& name) {
    return std::stoul(name.substr(name.rfind('-') + 1));
  }

  [[nodiscard]] json job_of(unsigned count) const {
    json job = job_;
    job["spec"].update({{"completions", count}, {"parallelism", count}});
    return job;
  }

  [[nodiscard]] Result<std::string> kubectl(std::vector<std::string> words,
                                            std::string_view input = "") const {
    words.insert(words.begin(), "kubectl");
    if (params_.has_context()) {
      words.push_back("--context=" + params_.context());
    }
    if (params_.has_namespace_()) {
      words.push_back("--namespace=" + params_.namespace_());
    }
    return order_.run(words, input);
  }

  [[nodiscard]] Result<std::string> create(const json& manifest) const {
    // The Secret is not printed back, since it holds the key.
    const char* output = manifest.at("kind") == "Job" ? "--output=json" : "--output=name";
    return kubectl({"create", "--filename=-", output}, manifest.dump())
        .map_error([](const Error& error) { return judge_creation(error.text(), 1); });
  }

  [[nodiscard]] json events_where(const std::string& fields) const {
    const auto found = kubectl({"get", "events", "--output=json", "--field-selector=" + fields});
    return found ? json::parse(*found).at("items") : json::array();
  }

  Result<> add_companions(const json& job, bool may_exist) {
    const std::string key(trim(TRY(read_file(order_.key_file, 4096))));
    for (const json& manifest : companion_manifests(order_, key, text_at(job, "/metadata/uid"))) {
      if (const auto made = create(manifest);
          !made &&
          (!may_exist || made.error().message.find("AlreadyExists") == std::string::npos)) {
        return Failure(made.error());
      }
    }
    has_companions_ = true;
    return {};
  }

  Result<> resize(unsigned count) {
    const json patch{{"spec", {{"completions", count}, {"parallelism", count}}}};
    TRY(kubectl({"patch", "job", order_.node_group, "--type=merge", "--patch=" + patch.dump()}));
    size_ = count;
    return {};
  }

  void note(const json& pod, const json& events, std::vector<MachineStatus>& machines) {
    const auto index = static_cast<std::size_t>(
        parse_number(
            text_at(pod, "/metadata/annotations/batch.kubernetes.io~1job-completion-index"))
            .value_or(size_));
    const std::string phase = text_at(pod, "/status/phase");
    const std::string name = text_at(pod, "/metadata/name");
    if (index >= size_) {
      return;
    }
    if (phase == "Failed" || phase == "Succeeded") {
      if (ended_.insert(name).second && has_listed_) {
        machines.push_back({name_of(index), "", MachineStatus::State::ended,
                            fmt::format("pod {} ended\n{}", name, indent(how_it_ended(pod)))});
      }
    } else if (!pod.at("metadata").contains("deletionTimestamp")) {
      pod_names_[index] = name;
      read_pod(pod, events, machines[index]);
    }
  }

  /// A quota or a policy refuses a pod before it exists, and only an event says so.
  void explain_absences(std::vector<MachineStatus>& machines, const json& job) const {
    const std::string uid = text_at(job, "/metadata/uid");
    const json event =
        last_event(events_where("reason=FailedCreate,involvedObject.uid=" + uid), uid);
    const Error refusal = judge_creation(text_at(event, "/message"), order_.needed);
    for (std::size_t index = 0; index < size_; ++index) {
      MachineStatus& machine = machines[index];
      if (!pod_names_[index].empty()) {
        continue;
      }
      if (job.at("spec").value("suspend", false)) {
        machine.delay = "the Kubernetes Job is suspended";
      } else {
        (refusal.fault == Fault::rejected ? machine.delay : machine.trouble) = refusal.message;
        machine.hopeless = refusal.fault == Fault::bad_input;
      }
    }
  }

  MachineOrder order_;
  pb::KubernetesParams params_;
  json job_;
  unsigned size_ = 0;
  bool has_listed_ = false;
  bool has_companions_ = false;
  /// By index. Empty where it has no living pod.
  std::vector<std::string> pod_names_;
  std::set<std::string> ended_;
};

}  // namespace

void register_kubernetes(Registry& registry) {
  registry.add<PoolManager, pb::KubernetesParams, KubernetesManager>("kubernetes");
}

}  // namespace troupe
