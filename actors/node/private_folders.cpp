#include "actors/node/private_folders.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "actors/base/machine.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/files/publication.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

Path record_in(const Path& place) { return place / "record"; }

/// Caches and Python environments can be made again, and would not work as copies.
bool is_worth_keeping(const Path& path) {
  return path.filename() != "__pycache__" && !path_exists(path / "pyvenv.cfg") &&
         !path_exists(path / "conda-meta");
}

std::string in_output(const std::string& path) {
  return fmt::format("{}/{}", working_folder_name, path);
}

/// Dates the unpacked files back, so that a change shows even within one tick of the clock.
Result<> date_back(const Path& folder, double submitted) {
  const timespec time{static_cast<time_t>(std::min(submitted, wall_time())) - 10, 0};
  for (const auto& [path, entry] : TRY(list_versions(folder))) {
    ::utimensat(AT_FDCWD, (folder / path).c_str(), std::array{time, time}.data(), 0);
  }
  return {};
}

}  // namespace

Result<> fill_shared_output(const pb::StartAssignment& plan, const ArtifactCalls& run_folder) {
  const Path output = Path(plan.run_folder()) / plan.output();
  if (plan.start_from().empty() || !fs::is_empty(output)) {
    return {};
  }
  pb::Delivery own;
  JobId::of(plan.id()).write_to(own);
  own.set_attempt(plan.id().attempt());
  own.set_node_rank(plan.node_rank());
  const Path copy = Path(plan.run_folder()) / scratch_path(own);
  const std::string& run = plan.id().run();
  TRY(download_files(run_folder, run, plan.start_from(),
                     TRY(stored_versions(run_folder, run, plan.start_from())), copy));
  // Only an empty folder can be replaced, so the first node's copy stands.
  const Result<> moved = rename_file(copy, output);
  remove_tree(copy);
  return moved || fs::is_empty(output) ? moved : Result<>();
}

Result<pb::PrivateFolders> fill_private_folders(const pb::StartAssignment& plan, const Path& place,
                                                bool own_output, const ArtifactCalls& artifacts) {
  const pb::AssignmentId& id = plan.id();
  pb::PrivateFolders record;
  record.set_run(id.run());
  record.set_run_folder(plan.run_folder());
  record.set_target(plan.output());
  JobId::of(id).write_to(*record.mutable_delivery());
  record.mutable_delivery()->set_attempt(id.attempt());
  record.mutable_delivery()->set_node_rank(plan.node_rank());
  record.mutable_delivery()->set_parts(plan.nodes());
  // What comes from `start_from` is not yet in the output, and so counts as written by this
  // attempt.
  const bool inherits = own_output && !plan.start_from().empty() &&
                        TRY(stored_versions(artifacts, id.run(), plan.output())).empty();
  const Path source = inherits ? plan.start_from() : plan.output();
  const auto fill = [&](const std::string& stored, const Path& local, bool skip_working_folder) {
    auto files = id.attempt() > 1 || !plan.start_from().empty()
                     ? stored_versions(artifacts, id.run(), stored)
                     : FileVersions();
    return files.and_then([&](FileVersions& wanted) {
      std::erase_if(wanted, [&](const auto& entry) {
        return skip_working_folder && *Path(entry.first).begin() == working_folder_name;
      });
      for (const auto& [path, entry] : wanted) {
        // The job may have put a link in place of a folder of `files`.
        is_link(entry) ? remove_tree(local / path) : void();
      }
      return download_files(artifacts, id.run(), stored, wanted, local);
    });
  };
  const bool has_files = !plan.files().chunks().empty();
  if (has_files) {
    const Path folder = working_folder_in(place);
    TRY(date_back(folder, plan.submitted()));
    const FileVersions unpacked =
        inherits ? TRY(list_versions(folder, is_worth_keeping)) : FileVersions();
    TRY(fill(source / working_folder_name, folder, false));
    *record.mutable_working_folder() =
        as_list(inherits ? unpacked : TRY(list_versions(folder, is_worth_keeping)));
  }
  if (own_output) {
    TRY(fill(source, place / plan.output(), has_files));
    *record.mutable_output() =
        as_list(inherits ? FileVersions() : TRY(list_versions(place / plan.output())));
  }
  if (has_files || own_output) {
    TRY(put_in_place(record_in(place), record.SerializeAsString()));
  }
  return record;
}

std::optional<pb::PrivateFolders> read_record(const Path& place) {
  pb::PrivateFolders record;
  const auto bytes = read_file(record_in(place), std::size_t{1} << 30);
  return bytes && record.ParseFromString(*bytes) && !record.run().empty() ? std::optional(record)
                                                                          : std::nullopt;
}

Result<OutgoingPart> changes_in(const Path& place, const pb::PrivateFolders& record,
                                std::vector<std::string>& left_out) {
  OutgoingPart part{record.run(), record.delivery(), {}, {}};
  if (const Path output = place / record.target(); record.has_output() && fs::is_symlink(output)) {
    left_out.push_back(record.target());
  } else if (record.has_output()) {
    part.changes = changes_between(by_path(record.output().entries()),
                                   TRY(list_versions(output, nullptr, &left_out)));
    for (const pb::FileEntry& entry : part.changes.written()) {
      part.sources.push_back(output / entry.path());
    }
  }
  if (record.has_working_folder()) {
    const Path folder = working_folder_in(place);
    const pb::Changes changes =
        changes_between(by_path(record.working_folder().entries()),
                        TRY(list_versions(folder, is_worth_keeping, &left_out)));
    for (const pb::FileEntry& entry : changes.written()) {
      part.sources.push_back(folder / entry.path());
      (*part.changes.add_written() = entry).set_path(in_output(entry.path()));
    }
    for (const pb::FileEntry& entry : changes.replaced()) {
      (*part.changes.add_replaced() = entry).set_path(in_output(entry.path()));
    }
  }
  part.changes.set_target(record.target());
  return part;
}

bool has_record(const Path& place) { return path_exists(record_in(place)); }

Result<> recover(const Path& place, const ArtifactCalls& coordinator) {
  // That the record cannot be read at present does not make the output worthless.
  TRY(has_record(place) ? open_file(record_in(place), O_RDONLY) : Fd());
  if (const auto record = read_record(place)) {
    std::vector<std::string> left_out;
    TRY(deliver(TRY(changes_in(place, *record, left_out)), coordinator, coordinator));
  }
  clear_place(place);
  return {};
}

bool holds_output(const Path& node_folder) {
  return std::ranges::any_of(matching_files(node_folder, "work/*"), [&](const std::string& name) {
    const auto record = read_record(node_folder / name);
    if (!record) {
      return false;
    }
    std::vector<std::string> left_out;
    const auto part = changes_in(node_folder / name, *record, left_out);
    return !part || !part->changes.written().empty();
  });
}

void clear_place(const Path& place) {
  ::unlink(record_in(place).c_str());
  remove_tree(place);
}

void PlaceLocks::lock(const Path& place) {
  std::unique_lock lock(mutex_);
  freed_.wait(lock, [&] { return taken_.insert(place).second; });
}

bool PlaceLocks::try_lock(const Path& place) {
  const std::scoped_lock lock(mutex_);
  return taken_.insert(place).second;
}

void PlaceLocks::unlock(const Path& place) {
  const std::scoped_lock lock(mutex_);
  taken_.erase(place);
  freed_.notify_all();
}

}  // namespace troupe
