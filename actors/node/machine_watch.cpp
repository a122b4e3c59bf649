#include "actors/node/machine_watch.hpp"
#include "actors/node/use_meter.hpp"

namespace troupe {
namespace {

constexpr Duration longest_check = 30s;
constexpr Duration between_clearings = 1min;

}  // namespace

void MachineWatch::check() {
  if (began_) {
    if (agent_.now() - *began_ > longest_check && health_.trouble().empty()) {
      health_.set_trouble("its folder does not answer");
      agent_.on_news();
    }
    return;
  }
  began_ = agent_.now();
  const bool thorough = std::exchange(suspected_, false) || !health_.trouble().empty();
  checker_ = checker_ ? std::move(checker_) : agent_.make_thread();
  agent_.offload(
      *checker_, [launcher = launcher_, thorough] { return launcher->check_health(thorough); },
      [this](const Result<pb::NodeHealth>& found) { take_finding(found.value_or(health_)); });
}

void MachineWatch::measure(const pb::NodeInfo& node, bool idle) {
  if (measuring_ || (std::exchange(was_idle_, idle) && idle)) {
    return;
  }
  measuring_ = true;
  measurer_ = measurer_ ? std::move(measurer_) : agent_.make_thread();
  agent_.offload(
      *measurer_,
      [launcher = launcher_, node, idle] {
        pb::NodeHealth found;
        *found.mutable_use() = launcher->measure_use(node, idle);
        return found;
      },
      [this, node](const Result<pb::NodeHealth>& found) {
        measuring_ = false;
        if (found && differs_visibly(found->use(), health_.use(), node)) {
          *health_.mutable_use() = found->use();
          agent_.on_news();
        }
      });
}

void MachineWatch::suspect() {
  suspected_ = true;
  check();
}

void MachineWatch::take_finding(const pb::NodeHealth& found) {
  began_.reset();
  // The free space changes all the time.
  const auto [less, more] = std::minmax({found.disk(), health_.disk()});
  if (found.trouble() != health_.trouble() || more - less > more / 20) {
    health_.set_trouble(found.trouble());
    health_.set_disk(found.disk());
    agent_.on_news();
  }
  if (suspected_) {
    check();
  }
}

bool MachineWatch::clearing_is_due() const {
  return agent_.now() - last_clearing_ > between_clearings;
}

void MachineWatch::clear_leftovers(const Path& store, const ArtifactCalls& coordinator) {
  if (clearings_ > 1) {
    return;
  }
  ++clearings_;
  last_clearing_ = agent_.now();
  clearer_ = clearer_ ? std::move(clearer_) : agent_.make_thread();
  agent_.offload(
      *clearer_,
      [launcher = launcher_, store, coordinator] {
        launcher->clear_leftovers(store, coordinator);
        return pb::NodeHealth();
      },
      [this](const Result<pb::NodeHealth>&) { --clearings_; });
}

}  // namespace troupe
