#include "actors/node/assignment_folders.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/node/checkpoints/checkpoint_mirror.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/files/publication.hpp"

namespace troupe {

AssignmentFolders::AssignmentFolders(const pb::StartAssignment& plan, NodeUpkeep& upkeep,
                                     AssignmentNotes& notes, UntilStored until_stored)
    : plan_(plan),
      upkeep_(upkeep),
      notes_(notes),
      until_stored_(std::move(until_stored)),
      place_(upkeep.directory().work() / fmt::format("{:016x}-{}", fingerprint(plan.id().run()),
                                                     JobId::of(plan.id()).name())) {}

void AssignmentFolders::locate(const NodeAddresses& where) {
  // Files that another user wrote there could be neither replaced nor removed by the coordinator.
  const char* run_folder = plan_.run_folder().c_str();
  struct stat status = {};
  shares_run_folder_ = read_file(where.marker_file, 1024).value_or("") == where.marker &&
                       ::stat(run_folder, &status) == 0 && status.st_uid == ::geteuid() &&
                       ::access(run_folder, W_OK) == 0;
}

void AssignmentFolders::take() { upkeep_.places().lock(place_); }

void AssignmentFolders::release() {
  inputs_.clear();
  upkeep_.forget_copy(plan_);
  upkeep_.places().unlock(place_);
}

Path AssignmentFolders::output() const {
  return (shares_run_folder_ ? Path(plan_.run_folder()) : place_) / plan_.output();
}

Path AssignmentFolders::named_checkpoint_folder(const Stage& stage) const {
  // With no slash at the end.
  return (stage.folder / fill_in(plan_.job().checkpoint_dir(), stage.values) / "")
      .lexically_normal()
      .parent_path();
}

Result<> AssignmentFolders::fill(Stage& stage, const ArtifactCalls& artifacts,
                                 const ArtifactCalls& saves) {
  TRY(upkeep_.directory().restore());
  TRY(until_stored_([&] { return recover(place_, artifacts); }));
  const pb::AssignmentId& id = plan_.id();
  if ((id.attempt() > 1 || !plan_.start_from().empty()) && !id.check()) {
    TRY(begin_attempt(stage, artifacts, saves));
  }
  if (has_files()) {
    TRY(upkeep_.copy_files(plan_, stage.folder, artifacts.fetch));
    if (plan_.job().has_checkpoint_dir() && starts_without_checkpoints(plan_) &&
        is_within(stage.folder, named_checkpoint_folder(stage))) {
      remove_tree(named_checkpoint_folder(stage));
    }
  }
  TRY(make_folders(output()));
  if (!id.check()) {
    TRY(check_origin(saves));
    TRY(shares_run_folder_ ? fill_shared_output(plan_, saves) : Result<>());
    record_ = TRY(fill_private_folders(plan_, place_, !shares_run_folder_, saves));
  }
  for (const auto& [name, folder] : plan_.inputs()) {
    stage.values[name] =
        shares_run_folder_
            ? Path(plan_.run_folder()) / folder
            : *inputs_.emplace_back(TRY(upkeep_.inputs().fetch(artifacts, id.run(), folder)));
  }
  return {};
}

Result<> AssignmentFolders::begin_attempt(const Stage& stage, const ArtifactCalls& artifacts,
                                          const ArtifactCalls& saves) {
  pb::WriteFiles request;
  request.set_run(plan_.id().run());
  pb::BeginAttempt& begin = *request.mutable_begin();
  JobId::of(plan_.id()).write_to(begin);
  begin.set_attempt(plan_.id().attempt());
  begin.set_stage(is_stage(plan_));
  if (plan_.trial().has_origin()) {
    *begin.mutable_origin() = plan_.trial().origin();
  }
  // A command is run again from its start, and must not trip over its own earlier files. A service
  // does not repeat the calls that it has finished, and a trial with an origin is meant to resume.
  const bool starts_clean =
      has_files() && !plan_.has_service() && !begin.stage() && plan_.start_from().empty();
  if (starts_clean) {
    begin.set_working_folder(Path(plan_.output()) / working_folder_name);
    if (const Path checkpoints = named_checkpoint_folder(stage);
        plan_.job().has_checkpoint_dir() && is_within(stage.folder, checkpoints)) {
      begin.set_checkpoint_folder(checkpoints.lexically_relative(stage.folder));
    }
  }
  TRY(until_stored_([&] { return artifacts.write(request).map([](const pb::Done&) {}); }));
  if (starts_clean &&
      !TRY(stored_versions(saves, request.run(), earlier_changes_path(begin))).empty()) {
    notes_.warn(
        fmt::format("each restart begins in a clean copy of `files`, and what was written there "
                    "before moves to {}{}",
                    (Path(plan_.run_folder()) / recovered_folder).string(),
                    plan_.job().has_checkpoint_dir()
                        ? ", apart from checkpoint_dir"
                        : ". To resume from a file, save it in checkpoint_dir or {output_dir}"));
  }
  return {};
}

Result<> AssignmentFolders::check_origin(const ArtifactCalls& saves) {
  if (plan_.start_from().empty() ||
      !TRY(stored_versions(saves, plan_.id().run(), plan_.start_from())).empty()) {
    return {};
  }
  if (plan_.trial().has_parent() && is_stage(plan_)) {
    return fail(Fault::rejected,
                "it is to go on from a copy of trial {}, which left nothing in {{output_dir}}. The "
                "command must save its state there, and resume from it",
                plan_.trial().origin().trial());
  }
  notes_.warn(
      !plan_.trial().source().empty()
          ? "a trial from tune.from has no output here to resume from, so it trains from the start"
          : "a trial has left nothing in {output_dir} to resume from, so it trains from the start");
  return {};
}

Result<> AssignmentFolders::send_back(Ending ending, const ArtifactCalls& artifacts,
                                      const ArtifactCalls& saves, Spool& log) {
  const bool deleted = are_private() && !has_record(place_);
  if (record_ && !deleted) {
    std::vector<std::string> left_out;
    OutgoingPart part = TRY(changes_in(place_, *record_, left_out));
    part.changes.set_succeeded(ending == Ending::succeeded);
    if (ending == Ending::disk_failed) {
      // Any of its files may have been cut short, so the next attempt must not go on from them.
      part.changes.set_target(recovered_path(part.delivery));
      part.changes.clear_replaced();
    }
    for (const std::string& name : left_out) {
      log.add(
          fmt::format("[troupe: {} is not sent back; it leads out of its folder, or is no file]\n",
                      quote(name)));
      log.finish();
    }
    // The other nodes' parts wait for this one, even if it is empty.
    if (plan_.nodes() > 1 || !part.changes.written().empty() || !part.changes.replaced().empty()) {
      TRY(until_stored_([&] { return deliver(part, saves, artifacts); }));
    }
  } else if (has_record(place_)) {
    // It holds an earlier attempt's output, which could not be delivered.
    return {};
  }
  if (shares_run_folder_ && plan_.id().parts() == 1) {
    // A large sweep should not leave a great many empty folders.
    ::rmdir(output().c_str());
  }
  clear_place(place_);
  return {};
}

}  // namespace troupe
