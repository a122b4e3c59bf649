#pragma once

#include <map>
#include <string>

#include "actors/interfaces.hpp"
#include "actors/runtime/actor.hpp"
#include "messages/activity.pb.h"
#include "messages/actors.pb.h"

namespace troupe {

/// What the host in a run's main process asks of its service, and tells it. Under `troupe::local`
/// there is no service, and so nothing to tell.
class ServiceLink {
public:
  ServiceLink(Actor<ActorHost>& host, Service service, std::string run)
      : host_(host), service_(std::move(service)), run_(std::move(run)) {}

  void wish(pb::WorkerWish wanted);
  void notify(std::string text);
  /// Puts the state into the run's checkpoint, and tries until that works.
  void store(const std::string& state, const std::function<void()>& then);
  /// It is sent with the next report.
  void keep_metric(const pb::ActorMetric& metric);
  /// Sends the new metrics, and the totals if they have changed.
  void report(pb::ActorTotals totals, const pb::ActorList& python_actors, std::size_t workers);
  /// The larger the activity is, the less often it is stored.
  [[nodiscard]] bool wants_activity() const { return service_ && host_.now() >= next_activity_; }
  /// Adds the use of the object store. It is sent with the next report, if it has changed.
  void keep_activity(pb::Activity activity);
  [[nodiscard]] bool all_reported() const { return reports_under_way_ == 0; }

private:
  void note_object_use(const pb::ActorTotals& totals);

  Actor<ActorHost>& host_;
  Service service_;
  std::string run_;
  pb::SaveProgress unsent_;
  /// By metric. They stand in for steps that are not given.
  std::map<std::string, std::uint64_t> report_counts_;
  unsigned reports_under_way_ = 0;
  std::string reported_;
  Instant began_ = host_.now();
  Instant next_activity_ = began_ + 1s;
  std::uint64_t activity_fingerprint_ = 0;
  std::vector<pb::ObjectUse> object_use_;
};

}  // namespace troupe
