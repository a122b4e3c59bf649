#include "apps/cli/records.hpp"

#include <algorithm>

#include "actors/experiment/run_record.hpp"
#include "actors/store/run_folders.hpp"
#include "apps/cli/fetch_results.hpp"

namespace troupe {
namespace {

constexpr Duration follow_interval = 100ms;

}  // namespace

std::unique_ptr<Archive> nearby_runs(Process& process) {
  const std::vector<std::string> folders = matching_files(".", "troupe-runs/*");
  return folder_archive({folders.begin(), folders.end()}, process.registry());
}

Result<> Records::open(const RecordOptions& options, Use use) {
  if (!options.folder.empty()) {
    if (!path_exists(Path(options.folder) / "state.db") && ids_of_folders(options.folder).empty()) {
      return bad_input("{} holds no runs; --dir is as it was for `troupe run`", options.folder);
    }
    archive_ = folder_archive({options.folder}, process_.registry());
    return {};
  }
  if (endpoint_.coordinator.empty()) {
    archive_ = nearby_runs(process_);
    const auto will_do = [=](const pb::Run& run) {
      return use != Use::active_run || is_active(run);
    };
    const bool here = options.run.empty()
                          ? std::ranges::any_of(TRY(archive_->list()), will_do)
                          : archive_->find(options.run).map(will_do).value_or(false);
    if (here || !path_exists(TRY(find_endpoint(endpoint_)).key_file)) {
      return {};
    }
  }
  client_ = TRY(process_.start());
  if (use == Use::following) {
    client_->yield_to_nodes();
  }
  archive_ = coordinator_archive(*client_);
  // A coordinator that has no room for a follower will have later. A failure would pass for the
  // run's.
  Result<> linked = connect(*client_, endpoint_);
  if (!linked && linked.error().fault == Fault::lost && !TRY(reconnect())) {
    return {};
  }
  return linked;
}

Result<std::optional<Signal>> Records::reconnect() {
  return keep_trying(
      process_.inbox(), [this] { return connect(*client_, endpoint_); },
      [](const Error& error) {
        return error.fault != Fault::unreachable && error.fault != Fault::lost;
      });
}

Result<std::optional<Signal>> Records::follow(pb::Run& run,
                                              const std::function<Result<bool>()>& step) {
  for (;;) {
    const bool ended =
        !is_active(run) && (client_ == nullptr || run.status() != pb::Run::INTERRUPTED);
    Result<bool> busy = step();
    if (busy && !*busy && ended) {
      return std::nullopt;
    }
    if (const auto signal = process_.inbox().pause(busy.value_or(false) ? 0s : follow_interval)) {
      return signal;
    }
    const auto latest = busy.and_then([&](bool) { return archive_->find(archive_->key_of(run)); });
    if (latest) {
      run = *latest;
    } else if (latest.error().fault != Fault::unreachable) {
      return Failure(latest.error());
    } else if (auto signal = TRY(reconnect())) {
      return signal;
    }
  }
}

Result<std::optional<Signal>> Records::cancel(pb::Run& run) {
  // Somebody may resume the run while the link is down, and that is not what was to be cancelled.
  for (const double submitted = run.submitted(); is_active(run) && run.submitted() == submitted;) {
    Result<pb::Run> latest = archive_->cancel(archive_->key_of(run));
    if (!latest && latest.error().fault == Fault::bad_input) {
      // It has most likely ended meanwhile.
      Result<pb::Run> found = archive_->find(archive_->key_of(run));
      latest = found && is_active(*found) ? std::move(latest) : std::move(found);
    }
    while (!latest && latest.error().fault == Fault::unreachable && !is_embedded(run.spec())) {
      if (auto signal = TRY(reconnect())) {
        return signal;
      }
      latest = archive_->find(archive_->key_of(run));
    }
    run = TRY(std::move(latest));
  }
  return std::nullopt;
}

Result<> Records::reach_coordinator_of(const pb::Run& run) {
  if (is_embedded(run.spec())) {
    client_ = client_ != nullptr ? client_ : TRY(process_.start());
    if (const Result<> linked = client_->connect(store_of(run)); !linked) {
      return fail("cannot reach {}, as it is not running on this machine", run.id());
    }
  }
  return {};
}

Result<> Records::cancel_trial(const pb::Run& run, std::uint64_t trial) {
  TRY(reach_coordinator_of(run));
  pb::CancelTrial request;
  request.set_run(run.id());
  request.set_trial(trial);
  return client_->call<pb::Done>(CoordinatorClient::until_saved, request).map([](const pb::Done&) {
  });
}

Result<> Records::for_each_actor(const pb::Run& run,
                                 const std::function<void(const pb::ActorList::Entry&)>& visit) {
  TRY(reach_coordinator_of(run));
  pb::ListActors request;
  request.set_run(run.id());
  for (bool more = true; more;) {
    const pb::ActorList page = TRY(client_->call<pb::ActorList>({}, request));
    std::ranges::for_each(page.actors(), visit);
    more = page.more();
    request.set_after(more ? page.actors().rbegin()->id() : 0);
  }
  return {};
}

void Records::fetch(pb::Run& run) {
  if (client_ != nullptr) {
    fetch_results(*client_, process_.console(),
                  Path("troupe-runs") / run.spec().experiment().name(), run);
  }
}

}  // namespace troupe
