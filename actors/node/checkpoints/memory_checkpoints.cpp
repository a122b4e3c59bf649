#include "actors/node/checkpoints/memory_checkpoints.hpp"

#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

constexpr Duration retry_delay = 1s;

std::string part_path(const pb::StartAssignment& plan, const pb::SavedState& save,
                      std::uint32_t rank) {
  return fmt::format("{}/{}/part-{}-of-{}", saves_path(JobId::of(plan.id())), save_name(save), rank,
                     save.parts());
}

}  // namespace

CheckpointWriter::~CheckpointWriter() {
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) {
    thread_.join();
  }
}

Result<std::optional<CheckpointWriter::Buffer>> CheckpointWriter::claim() {
  const std::scoped_lock lock(mutex_);
  if (queue_.size() == buffers_.size()) {
    if (queue_.back().part.parts() > 1) {
      return std::nullopt;
    }
    queue_.pop_back();
  }
  const int index = queue_.empty() ? 0 : 1 - queue_.front().buffer;
  Fd& buffer = buffers_.at(index);
  if (!buffer) {
    buffer = TRY(memory_file("troupe-checkpoint"));
  }
  return Buffer{index, buffer.get()};
}

void CheckpointWriter::write(int buffer, std::uint64_t size, pb::SavedState part) {
  const std::scoped_lock lock(mutex_);
  if (queue_.size() < buffers_.size()) {
    part.set_number(++saves_);
    part.set_attempt(plan_.id().attempt());
    queue_.push_back({buffer == 0 ? 0 : 1, size, std::move(part)});
  }
  if (!thread_.joinable()) {
    thread_ = std::thread([this] { work(); });
  }
  changed_.notify_one();
}

void CheckpointWriter::work() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] { return ending_ || !queue_.empty(); });
    if (queue_.empty()) {
      return;
    }
    const Filled filled = queue_.front();
    const bool last_try = ending_;
    lock.unlock();
    const Result<> sent = without_throwing([&] { return send(filled); });
    if (sent) {
      notes_.change([&](pb::AssignmentState& state) {
        *state.mutable_ranks(process_)->mutable_saved() = filled.part;
      });
    } else {
      notes_.warn("checkpoints are not being saved", sent.error().message);
      discard(filled.part);
    }
    lock.lock();
    // A part of a sharded save may not be skipped: the job manager takes a rank's latest part to
    // mean that all earlier ones are stored.
    if (sent || (filled.part.parts() == 1 && queue_.size() > 1)) {
      queue_.pop_front();
    } else if (last_try) {
      return;
    } else {
      changed_.wait_for(lock, retry_delay, [this] { return ending_; });
    }
  }
}

Result<> CheckpointWriter::send(const Filled& filled) {
  pb::FileEntry entry;
  entry.set_path(part_path(plan_, filled.part, plan_.processes(process_).rank()));
  entry.set_size(filled.size);
  pb::WriteFiles last;
  last.set_run(plan_.id().run());
  *last.add_pieces() =
      TRY(upload_unfinished(artifacts_, last.run(), entry, buffers_.at(filled.buffer).get()));
  TRY(artifacts_.write(last));
  return {};
}

/// Deletes a save that failed, since what was written of it may be what fills the disk.
void CheckpointWriter::discard(const pb::SavedState& part) {
  if (part.parts() == 1) {
    pb::WriteFiles request;
    request.set_run(plan_.id().run());
    request.add_remove(Path(part_path(plan_, part, 0)).parent_path());
    std::ignore = artifacts_.write(request);
  }
}

Result<Path> restore_checkpoint(const pb::StartAssignment& plan, const Path& root, Fetch fetch,
                                const ArtifactCalls& artifacts) {
  const pb::SavedState& save = plan.checkpoint();
  const Path folder = Path(part_path(plan, save, 0)).parent_path();
  const std::vector<pb::FileEntry> entries = TRY(list_all(artifacts, plan.id().run(), folder));
  for (std::uint32_t part = 0; part < save.parts(); ++part) {
    const std::string path = part_path(plan, save, part);
    const auto entry = std::ranges::find(entries, path, &pb::FileEntry::path);
    if (entry == entries.end()) {
      return fail(Fault::rejected,
                  "the checkpoint of step {} has lost {}; only a new run can start from zero",
                  save.step(), (Path(plan.run_folder()) / path).string());
    }
    const bool is_ours = save.parts() != plan.world_size() ||
                         std::ranges::count(plan.processes(), part, &pb::ProcessPlan::rank) > 0;
    if ((fetch == Fetch::all || (fetch == Fetch::ours && is_ours)) && !path_exists(root / path)) {
      TRY(make_folders(root));
      TRY(download_file(artifacts, plan.id().run(), *entry, root, path));
    }
  }
  return root / folder;
}

}  // namespace troupe
