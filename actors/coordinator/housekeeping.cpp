#include "actors/coordinator/housekeeping.hpp"

#include "actors/base/machine.hpp"

namespace troupe {
namespace {

constexpr Duration tidying_interval = 10min;
/// How long an upload may be silent: as a rule, and when another needs its room.
constexpr Duration upload_patience = 5min;
constexpr Duration upload_patience_when_short = 10s;

}  // namespace

void Housekeeping::start() {
  tidy([this](const Result<pb::Done>&) { self_.after(tidying_interval, [this] { start(); }); });
}

void Housekeeping::tidy(const Answer<pb::Done>& then) { tidy(false, then); }

void Housekeeping::tidy(bool short_of_room, const Answer<pb::Done>& then) {
  // The store answers in order. So a run that its list lacks has not been answered yet, and its
  // upload is still held.
  self_.ask<pb::KeepChunks>(
      store_, store_policy,
      [=, this](Result<pb::KeepChunks> needs) {
        if (!needs) {
          then(Failure(needs.error()));
          return;
        }
        if (short_of_room) {
          needs->clear_cached_trees();
        }
        const Duration patience = short_of_room ? upload_patience_when_short : upload_patience;
        std::erase_if(uploads_, [&](const auto& entry) {
          return entry.second.abandoned && self_.now() - entry.second.heard > 24h;
        });
        for (auto& [id, upload] : uploads_) {
          upload.abandoned |= upload.open_requests == 0 && self_.now() - upload.heard > patience;
          if (!upload.abandoned &&
              (!needs->has_used_since() || upload.began < needs->used_since())) {
            needs->set_used_since(upload.began);
          }
        }
        self_.ask<pb::Done>(artifacts_, store_policy, then, std::move(*needs));
      },
      pb::Tidy());
}

Result<> Housekeeping::hold(std::uint64_t upload) {
  Upload& held = uploads_.try_emplace(upload, Upload{wall_time(), self_.now()}).first->second;
  if (held.abandoned) {
    uploads_.erase(upload);
    return fail(
        "sending the run's files stood still for so long that they were deleted; try again");
  }
  ++held.open_requests;
  return {};
}

void Housekeeping::release(std::uint64_t upload, bool over) {
  Upload& held = uploads_.at(upload);
  held.heard = self_.now();
  if (--held.open_requests == 0 && over) {
    uploads_.erase(upload);
  }
}

void Housekeeping::put(const pb::PutChunks& request, const Answer<pb::Digests>& then) {
  if (const Result<> held = hold(request.upload()); !held) {
    then(Failure(held.error()));
    return;
  }
  self_.ask<pb::Digests>(
      artifacts_, store_policy,
      [=, this](const Result<pb::Digests>& missing) {
        if (missing) {
          release(request.upload(), false);
          then(missing);
        } else {
          tidy(true, [=, this](const Result<pb::Done>&) { put_again(request, then); });
        }
      },
      request);
}

void Housekeeping::put_again(const pb::PutChunks& request, const Answer<pb::Digests>& then) {
  self_.ask<pb::Digests>(
      artifacts_, store_policy,
      [this, then, upload = request.upload()](const Result<pb::Digests>& missing) {
        release(upload, !missing);
        // An embedded run's process ends with the answer, so that comes last.
        missing ? then(missing) : tidy([=](const Result<pb::Done>&) { then(missing); });
      },
      request);
}

Result<Answer<pb::Admission>> Housekeeping::spare_until_answered(std::uint64_t upload,
                                                                 Answer<pb::Admission> then) {
  if (!uploads_.contains(upload)) {
    return then;
  }
  TRY(hold(upload));
  return Answer<pb::Admission>(
      [this, upload, then = std::move(then)](Result<pb::Admission> admission) {
        release(upload, true);
        then(std::move(admission));
      });
}

}  // namespace troupe
