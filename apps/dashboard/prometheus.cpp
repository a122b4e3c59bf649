#include "apps/dashboard/prometheus.hpp"

#include <prometheus/text_serializer.h>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "apps/reports/context_report.hpp"

namespace troupe {
namespace {

class Families {
public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  /// A name that ends in _total is a counter.
  template <class Number>
  void add(const std::string& name, const char* help, Labels labels, Number value) {
    auto family = std::ranges::find(families_, "troupe_" + name, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      const auto type = name.ends_with("_total") ? prometheus::MetricType::Counter
                                                 : prometheus::MetricType::Gauge;
      family = families_.insert(family, {"troupe_" + name, help, type, {}});
    }
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    metric.label = std::move(labels);
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  [[nodiscard]] std::string text() const {
    return prometheus::TextSerializer().Serialize(families_);
  }

private:
  std::vector<prometheus::MetricFamily> families_;
};

std::string status_label(int status) { return lower_case(pb::Run::Status_Name(status)); }

void add_node(Families& out, const pb::NodeInfo& node) {
  const Families::Labels labels{{"node", node.name()}};
  out.add("node_cpus", "CPUs that the node offers.", labels, node.cpus());
  out.add("node_cpus_leased", "CPUs that runs hold.", labels, node.cpus_allocated());
  out.add("node_memory_bytes", "Memory that the node offers.", labels, node.memory());
  out.add("node_memory_leased_bytes", "Memory that runs hold.", labels, node.memory_allocated());
  out.add("node_devices", "GPUs and TPU chips that the node offers.", labels, node.devices_size());
  out.add("node_devices_leased", "GPUs and TPU chips that runs hold.", labels,
          std::ranges::count(node.devices_allocated(), true));
}

void add_run(Families& out, const pb::Run& run) {
  const Families::Labels labels{{"run", run.id()}};
  if (const pb::TrainTotals& totals = run.train().totals(); run.has_train()) {
    out.add("generations_total", "Generations completed.", labels, totals.generations());
    out.add("steps_total", "Steps of the environment, in training.", labels, totals.steps());
    out.add("evaluations_total", "Evaluations completed.", labels, totals.evaluations());
    out.add("failed_evaluations_total", "Evaluations that failed.", labels,
            totals.failed_evaluations());
    if (totals.has_reward()) {
      out.add("reward", "The latest generation's mean reward.", labels, totals.reward());
    }
  }
  if (const pb::ActorTotals& totals = run.actors(); run.has_actors()) {
    out.add("actors", "Users' actors that are alive.", labels, totals.alive());
    out.add("actor_restarts_total", "Restarts of users' actors.", labels, totals.restarts());
    out.add("actor_failures_total", "Users' actors that have failed.", labels, totals.failures());
    out.add("actor_messages_queued", "Messages that wait in mailboxes.", labels, totals.queued());
    out.add("objects", "Objects that the run holds.", labels, totals.objects());
    out.add("object_bytes", "Their size, counted once each.", labels, totals.object_bytes());
  }
  if (run.has_job()) {
    out.add("job_restarts_total", "Restarts that failures have spent.", labels,
            run.job().restarts());
  }
  if (const pb::JobContext& context = run.job().context(); context.has_step()) {
    out.add("job_step", "The furthest step reported.", labels, context.step());
  }
  if (const auto goodput = goodput_of(run)) {
    out.add("job_goodput_ratio", "The share of time that failures have not taken.", labels,
            *goodput);
  }
  for (int status = 0; run.spec().experiment().has_tune() && status <= pb::Run::Status_MAX;
       ++status) {
    out.add("trials", "Trials, by status.", {{"run", run.id()}, {"status", status_label(status)}},
            trials_with(run.job(), static_cast<pb::Run::Status>(status)));
  }
}

}  // namespace

std::string prometheus_text(const std::vector<pb::Run>& runs, const pb::NodeList& nodes) {
  Families out;
  for (int status = 0; status <= pb::Run::INTERRUPTED; ++status) {
    out.add("runs", "Runs, by status.", {{"status", status_label(status)}},
            std::ranges::count(runs, status, &pb::Run::status));
  }
  out.add("nodes", "Nodes that have joined.", {}, nodes.nodes_size());
  for (const pb::NodeInfo& node : nodes.nodes()) {
    add_node(out, node);
  }
  for (const pb::Run& run : runs) {
    if (is_active(run)) {
      add_run(out, run);
    }
  }
  return out.text();
}

}  // namespace troupe
