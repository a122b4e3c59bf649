#include "actors/store/summaries.hpp"

#include <fcntl.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "actors/experiment/run_record.hpp"
#include "actors/store/run_folders.hpp"

namespace troupe {
namespace {

constexpr int rows_per_read = 500;

/// Without taking the lock, which would turn away a run that is starting.
bool in_use(const Path& store) {
  const auto lock = open_file(store / "lock", O_RDONLY);
  struct flock probe = {};
  probe.l_type = F_RDLCK;
  return lock && ::fcntl(lock->get(), F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

Result<> write_record(const Path& file, const pb::Run& run) {
  const Path staged = file.string() + ".partial";
  TRY(write_file(staged, {run.SerializeAsString()}, 0600));
  return rename_file(staged, file);
}

/// Falls back on the whole record. Commands poll this, so each damaged file is mentioned once.
Result<pb::Run> read_summary(const Path& file) {
  Result<pb::Run> summary = read_record_file(file);
  if (summary || summary.error().fault != Fault::rejected) {
    return summary;
  }
  Result<pb::Run> rest = read_record_file(file.parent_path() / "record").map(brief_of);
  static std::mutex mutex;
  static std::set<Path> mentioned;
  if (const std::scoped_lock lock(mutex); mentioned.insert(file).second) {
    spdlog::warn("{}; {}", summary.error().message,
                 rest ? "its run is shown as it last began or ended" : "its run is left out");
  }
  return rest;
}

void add_row(std::string& bytes, const pb::TrialRecord& row) {
  google::protobuf::io::StringOutputStream stream(&bytes);
  google::protobuf::util::SerializeDelimitedToZeroCopyStream(row, &stream);
}

Result<> write_trials(const Path& file, const pb::Run& run, const TrialPages& pages) {
  const Path staged = file.string() + ".partial";
  const Fd output = TRY(open_file(staged, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  pb::ListTrials request;
  request.set_run(run.id());
  request.set_whole(publishes_whole_rows(run.spec()));
  for (bool more = true; more;) {
    const pb::TrialPage page = TRY(pages(request));
    std::string bytes;
    for (const pb::TrialRecord& row : page.records()) {
      add_row(bytes, row);
    }
    if (!write_all(output.get(), bytes)) {
      return system_failure(fmt::format("cannot write {}", staged.string()));
    }
    *request.mutable_after() = page.next();
    more = page.more();
  }
  return rename_file(staged, file);
}

/// The rows that release 0.1.0 kept inside the record.
pb::TrialPage rows_within(const pb::JobResult& job) {
  pb::TrialPage page;
  for (const char status : job.old_statuses()) {
    const int index = page.records_size();
    pb::TrialRecord& row = *page.add_records();
    row.set_index(index);
    row.set_status(static_cast<pb::Run::Status>(status));
    if (pb::Trial trial;
        index < job.old_trials_size() && trial.ParseFromString(job.old_trials(index))) {
      *row.mutable_trial() = packed(trial);
    }
  }
  page.mutable_records()->MergeFrom(job.old_failures());
  return page;
}

}  // namespace

Result<> publish_run(const Path& folder, const pb::Run& run, const TrialPages& pages) {
  // The summary goes last, so that whoever finds it finds the rest.
  if (pages && run.spec().experiment().has_job()) {
    TRY(write_trials(folder / "trials", run, pages));
  }
  TRY(write_record(folder / "record", run));
  return write_summary(folder, brief_of(run));
}

Result<> write_summary(const Path& folder, const pb::Run& brief) {
  return write_record(folder / "summary", brief);
}

void append_trials(const Path& folder, const pb::SaveTrials::Changes& changes, bool whole) {
  if (changes.records().empty()) {
    return;
  }
  // A service has no such file.
  if (const auto file = open_file(folder / "trials", O_WRONLY | O_APPEND)) {
    std::string bytes;
    for (const pb::TrialRecord& record : changes.records()) {
      whole ? add_row(bytes, record) : add_row(bytes, summary_of(record));
    }
    // Half a row would hide all later ones.
    if (const off_t end = ::lseek(file->get(), 0, SEEK_END); !write_all(file->get(), bytes)) {
      std::ignore = ::ftruncate(file->get(), end);
    }
  }
}

Result<pb::Run> read_record_file(const Path& file) {
  pb::Run run;
  if (!run.ParseFromString(TRY(read_file(file, std::size_t{1} << 30))) || run.id().empty()) {
    return fail(Fault::rejected, "{} is damaged", file.string());
  }
  return run;
}

std::vector<pb::Run> read_summaries(const Path& store) {
  // First, or a run that ends in between would seem to have been killed.
  const bool held_before = in_use(store);
  std::vector<pb::Run> runs;
  for (const std::string& name : matching_files(store, "*@*/summary")) {
    if (Result<pb::Run> run = read_summary(store / name)) {
      drop_old_trials(*run);
      relocate(*run, std::filesystem::absolute(store / name).lexically_normal().parent_path());
      runs.push_back(std::move(*run));
    }
  }
  std::ranges::sort(runs, std::greater(), &pb::Run::submitted);
  const bool held = held_before || in_use(store);
  for (pb::Run& run : runs) {
    if (is_active(run) && (!held || &run != runs.data())) {
      run.set_status(path_exists(cancel_request_of(run)) ? pb::Run::CANCELLED
                                                         : pb::Run::INTERRUPTED);
      run.clear_waiting();
    }
  }
  return runs;
}

Result<pb::Run> read_whole_record(pb::Run brief) {
  if (const Path file = Path(brief.folder()) / "record"; path_exists(file)) {
    pb::Run whole = TRY(read_record_file(file));
    brief.mutable_spec()->Swap(whole.mutable_spec());
    if (!brief.train().items().empty() && !whole.train().items().empty()) {
      brief.mutable_train()->mutable_items()->Swap(whole.mutable_train()->mutable_items());
    }
  }
  return brief;
}

Result<pb::TrialPage> read_trials(const Path& folder, const pb::ListTrials& request) {
  if (!path_exists(folder / "record")) {
    return rows_within(TRY(read_record_file(folder / "summary")).job());
  }
  const Fd file = TRY(open_file(folder / "trials", O_RDONLY));
  struct stat status = {};
  ::fstat(file.get(), &status);
  // The reader of a file that has since been written anew starts over.
  const off_t start = request.after().file() == status.st_ino ? request.after().position() : 0;
  ::lseek(file.get(), start, SEEK_SET);
  google::protobuf::io::FileInputStream stream(file.get());
  pb::TrialPage page;
  page.mutable_next()->set_file(status.st_ino);
  page.mutable_next()->set_position(start);
  // A row that is still being written does not parse, and is read the next time.
  for (pb::TrialRecord row;
       !page.more() &&
       google::protobuf::util::ParseDelimitedFromZeroCopyStream(&row, &stream, nullptr);) {
    page.add_records()->Swap(&row);
    page.mutable_next()->set_position(start + stream.ByteCount());
    page.set_more(page.records_size() == rows_per_read);
  }
  return page;
}

}  // namespace troupe
