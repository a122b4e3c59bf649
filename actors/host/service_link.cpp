#include "actors/host/service_link.hpp"

#include "actors/base/hash.hpp"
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
    pb::Scalar& scalar = *unsent_.add_scalars();
    scalar.set_time(wall_time());
    scalar.set_name(metric.name());
    scalar.set_value(metric.value());
    scalar.set_step(metric.has_step() ? metric.step()
                                      : static_cast<double>(++report_counts_[metric.name()]));
  }
}

void ServiceLink::note_object_use(const pb::ActorTotals& totals) {
  constexpr std::size_t most_samples = 1000;
  const pb::ObjectUse last = object_use_.empty() ? pb::ObjectUse() : object_use_.back();
  if (last.objects() == totals.objects() && last.bytes() == totals.object_bytes()) {
    return;
  }
  if (object_use_.size() == most_samples) {
    // Each pair becomes the greater of the two, so that no peak is lost.
    for (std::size_t kept = 0; kept < most_samples / 2; ++kept) {
      object_use_[kept] = std::ranges::max(object_use_[2 * kept], object_use_[2 * kept + 1], {},
                                           &pb::ObjectUse::bytes);
    }
    object_use_.resize(most_samples / 2);
  }
  pb::ObjectUse& use = object_use_.emplace_back();
  use.set_seconds(to_seconds(host_.now() - began_));
  use.set_objects(totals.objects());
  use.set_bytes(totals.object_bytes());
}

void ServiceLink::keep_activity(pb::Activity activity) {
  // Half of what a link carries in one message.
  constexpr std::size_t largest = std::size_t{8} << 20;
  constexpr Duration rest_for_each_byte = 4us;
  activity.mutable_object_use()->Add(object_use_.begin(), object_use_.end());
  while (activity.ByteSizeLong() > largest && !activity.actors().empty()) {
    const int kept = activity.actors_size() / 2;
    activity.set_actors_left_out(activity.actors_left_out() + activity.actors_size() - kept);
    activity.mutable_actors()->DeleteSubrange(kept, activity.actors_size() - kept);
  }
  std::string bytes = activity.SerializeAsString();
  next_activity_ = host_.now() + std::max<Duration>(1s, rest_for_each_byte * bytes.size());
  if (const std::uint64_t latest = fingerprint(bytes);
      std::exchange(activity_fingerprint_, latest) != latest && bytes.size() <= largest) {
    unsent_.set_activity(std::move(bytes));
  }
}

void ServiceLink::report(pb::ActorTotals totals, const pb::ActorList& python_actors,
                         std::size_t workers) {
  if (!service_) {
    return;
  }
  note_object_use(totals);
  if (!unsent_.scalars().empty() || !unsent_.activity().empty()) {
    ++reports_under_way_;
    host_.ask<pb::Saved>(
        service_, until_answered, [this](const Result<pb::Saved>&) { --reports_under_way_; },
        std::exchange(unsent_, {}));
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
