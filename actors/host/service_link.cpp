#include "actors/host/service_link.hpp"

#include "actors/base/machine.hpp"

namespace troupe {

void ServiceLink::wish(pb::WorkerWish wanted) {
  if (service_) {
    host_.send(service_, std::move(wanted));
  } else if (!wanted.over()) {
    pb::WorkerDown refusal;
    refusal.set_wish(wanted.wish());
    refusal.set_reason("it asks for `resources`, and troupe::local has only threads");
    host_.send(host_.handle(), std::move(refusal));
  }
}

void ServiceLink::notify(std::string text) {
  pb::Notice notice;
  notice.set_text(std::move(text));
  host_.send(service_, std::move(notice));
}

void ServiceLink::store(const std::string& state, const std::function<void()>& then) {
  pb::SaveProgress request;
  request.mutable_checkpoint()->set_driver_state(state);
  host_.ask<pb::Saved>(
      service_, until_answered,
      [=, this](const Result<pb::Saved>& saved) {
        if (saved) {
          then();
        } else {
          notify(saved.error().message + "; trying again until it works");
          host_.after(1s, [=, this] { store(state, then); });
        }
      },
      std::move(request));
}

void ServiceLink::keep_metric(const pb::ActorMetric& metric) {
  if (service_) {
    pb::Scalar& scalar = *metrics_.add_scalars();
    scalar.set_time(wall_time());
    scalar.set_name(metric.name());
    scalar.set_value(metric.value());
    scalar.set_step(metric.has_step() ? metric.step()
                                      : static_cast<double>(++report_counts_[metric.name()]));
  }
}

void ServiceLink::report(pb::ActorTotals totals, const pb::ActorList& python_actors,
                         std::size_t workers) {
  if (!service_) {
    return;
  }
  if (!metrics_.scalars().empty()) {
    ++reports_under_way_;
    host_.ask<pb::Saved>(
        service_, until_answered, [this](const Result<pb::Saved>&) { --reports_under_way_; },
        std::exchange(metrics_, {}));
  }
  for (const auto& actor : python_actors.actors()) {
    totals.set_alive(totals.alive() + 1);
    totals.set_queued(totals.queued() + actor.queued());
    totals.set_restarts(totals.restarts() + actor.restarts());
  }
  pb::Progress progress;
  progress.set_run(run_);
  *progress.mutable_actors() = std::move(totals);
  progress.set_workers(static_cast<std::uint32_t>(workers));
  if (std::string news = progress.SerializeAsString(); std::exchange(reported_, news) != news) {
    host_.send(service_, std::move(progress));
  }
}

}  // namespace troupe
