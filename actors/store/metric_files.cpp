#include "actors/store/metric_files.hpp"

#include <fcntl.h>
#include <fmt/compile.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/scalar_rows.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/files/tf_record.hpp"
#include "actors/store/table_rows.hpp"
#include "messages/tensorboard.pb.h"

namespace troupe {
namespace {

constexpr std::string_view training_columns =
    "generation,time,seconds,evaluations,reward,reward_min,reward_max,lr,failed";
constexpr std::string_view validation_columns = "generation,validation";

/// The store's thread and the artifact store's both write a job's files.
std::mutex& job_files_mutex() {
  static std::mutex mutex;
  return mutex;
}

class Events {
public:
  pb::BoardEvent& begin(double time, double step) {
    close();
    open_ = true;
    event_.mutable_summary()->clear_value();
    event_.set_wall_time(time);
    event_.set_step(std::llround(std::clamp(step, -1e18, 1e18)));
    return event_;
  }

  void add(const std::string& tag, double value) {
    pb::BoardEvent::Summary::Scalar& scalar = *event_.mutable_summary()->add_value();
    scalar.set_tag(tag);
    scalar.set_simple_value(static_cast<float>(value));
  }

  const std::string& records() {
    close();
    return records_;
  }

private:
  void close() {
    if (std::exchange(open_, false)) {
      append_tf_record(records_, event_.SerializeAsString());
    }
  }

  pb::BoardEvent event_;
  bool open_ = false;
  std::string records_;
};

Result<> append_events(const Path& folder, Events& events, double first_step) {
  constexpr std::string_view prefix = "events.out.tfevents.";
  std::vector<std::string> files = matching_files(folder, std::string(prefix) + "*.troupe");
  std::ranges::sort(files);
  const bool restarted = files.empty() || std::filesystem::is_empty(folder / files.back());
  Events opening;
  if (restarted) {
    pb::BoardEvent& event = opening.begin(wall_time(), 0);
    event.clear_summary();
    event.set_file_version("brain.Event:2");
  }
  if (restarted && first_step >= 0) {
    pb::BoardEvent& event = opening.begin(wall_time(), first_step);
    event.clear_summary();
    event.clear_file_version();
    event.mutable_session_log()->set_status(1);
  }
  return append_records(folder / (files.empty() ? std::string(prefix) + "0.troupe" : files.back()),
                        opening.records(), events.records());
}

/// Cuts off a torn line, and the rows whose first field is beyond `last`.
Result<> trim_rows(const Path& file, double last) {
  constexpr std::uint64_t window = 1 << 20;
  std::uint64_t size = path_exists(file) ? std::filesystem::file_size(file) : 0;
  for (bool found = false; size > 0 && !found;) {
    const std::uint64_t start = size - std::min(size, window);
    const std::string tail = TRY(read_range(file, start, size - start));
    std::size_t end = tail.rfind('\n') + 1;
    while (end > 1 && !found) {
      const std::size_t line = tail.rfind('\n', end - 2) + 1;
      if (line == 0 && start > 0) {
        break;
      }
      found = parse_number(tail.substr(line, tail.find(',', line) - line)).value_or(0) <= last;
      end = found ? end : line;
    }
    size = start + (found || end < tail.size() ? end : 0);
    std::filesystem::resize_file(file, size);
  }
  return {};
}

/// Says that a process's reports before `offset` are in metrics.csv, and that the next ones were
/// about to be written at `position` of that file.
struct Receipt {
  std::uint64_t offset = 0;
  std::uint64_t position = 0;
};

std::optional<Receipt> read_receipt(const Path& file) {
  const std::string text = read_file(file, 256).value_or("");
  return text.empty() ? std::nullopt
                      : std::optional(Receipt{number_after(text, "offset "),
                                              number_after(text, "position ")});
}

/// It has one length, so that a single write replaces it.
Result<> write_receipt(const Path& folder, const pb::FileEntry& file, const Receipt& receipt) {
  pb::FilePiece piece;
  *piece.mutable_file() = file;
  piece.set_data(fmt::format("offset {:020}\nposition {:020}\n", receipt.offset, receipt.position));
  return write_piece(folder, piece);
}

Result<> append_report_events(const Path& folder, std::string_view rows) {
  Events events;
  for (const std::string& row : split(rows, '\n')) {
    if (const std::optional<pb::Scalar> scalar = scalar_in_row(row)) {
      const bool of_trial = scalar->has_trial() && !scalar->best();
      events.begin(scalar->time(), scalar->step());
      events.add(scalar->name() + (of_trial ? fmt::format("/trial-{}", scalar->trial()) : ""),
                 scalar->value());
    }
  }
  return append_events(folder, events, -1);
}

}  // namespace

Result<> begin_metric_files(const pb::Run& run) {
  const std::scoped_lock lock(job_files_mutex());
  const Path folder = run.folder();
  const double kept = run.spec().experiment().has_job() || run.spec().experiment().has_actor()
                          ? HUGE_VAL
                          : static_cast<double>(run.train().totals().generations());
  TRY(trim_rows(folder / "metrics.csv", kept));
  TRY(trim_rows(folder / "validation.csv", kept));
  // A crash may have torn the last record of the earlier file, and readers stop there.
  if (!matching_files(folder, "events.out.tfevents.*.troupe").empty()) {
    TRY(write_file(folder / fmt::format("events.out.tfevents.{:06}.troupe", run.attempt()), {}));
  }
  return {};
}

Result<> append_metrics(const Path& folder, const pb::SaveProgress& progress) {
  static const std::array<std::string, 5> tags{"reward/mean", "reward/min", "reward/max", "lr",
                                               "reward/validation"};
  TableRows generations(folder / "metrics.csv", training_columns);
  TableRows validations(folder / "validation.csv", validation_columns);
  Events events;
  const auto add_figures = [&](TableRows& table, const auto& row, const std::string& prefix) {
    for (const pb::Figure& figure : row.figures()) {
      table.add_figure(prefix + figure.name(), figure.value());
      events.add(prefix + figure.name(), figure.value());
    }
  };
  auto mark = progress.validations().begin();
  const auto validate_until = [&](std::uint64_t last) {
    for (; mark != progress.validations().end() && mark->generations() <= last; ++mark) {
      if (mark->has_reward()) {
        validations.add_row() += fmt::format("{},{}", mark->generations(), mark->reward());
        events.begin(wall_time(), static_cast<double>(mark->generations()));
        events.add(tags[4], mark->reward());
        if (mark->steps() > 0 ||
            std::ranges::count(mark->figures(), "steps", &pb::Figure::name) > 0) {
          validations.add_figure("steps", static_cast<double>(mark->steps()));
        }
        add_figures(validations, *mark, "validation_");
      }
    }
  };
  for (const pb::GenerationMetrics& row : progress.metrics()) {
    validate_until(row.generation());
    std::string& rows = generations.add_row();
    const auto out = std::back_inserter(rows);
    fmt::format_to(out, FMT_COMPILE("{},{},{},{},"), row.generation() + 1,
                   std::round(row.time() * 1e3) / 1e3, std::round(row.seconds() * 1e6) / 1e6,
                   row.evaluations());
    events.begin(row.time(), static_cast<double>(row.generation() + 1));
    if (row.has_reward_mean()) {
      fmt::format_to(out, FMT_COMPILE("{},{},{},"), row.reward_mean(), row.reward_min(),
                     row.reward_max());
      events.add(tags[0], row.reward_mean());
      events.add(tags[1], row.reward_min());
      events.add(tags[2], row.reward_max());
    } else {
      rows += ",,,";
    }
    if (row.has_lr()) {
      fmt::format_to(out, FMT_COMPILE("{}"), row.lr());
      events.add(tags[3], row.lr());
    }
    fmt::format_to(out, FMT_COMPILE(",{}"), row.failed());
    if (row.steps() > 0) {
      generations.add_figure("steps", static_cast<double>(row.steps()));
      events.add("steps", static_cast<double>(row.steps()));
    }
    add_figures(generations, row, "");
  }
  validate_until(UINT64_MAX);
  TRY(generations.write());
  TRY(validations.write());
  return append_events(
      folder, events,
      progress.metrics().empty() ? -1 : static_cast<double>(progress.metrics(0).generation() + 1));
}

Result<> append_metrics(const Path& folder,
                        const google::protobuf::RepeatedPtrField<pb::Scalar>& scalars) {
  std::string rows;
  Events events;
  for (const pb::Scalar& scalar : scalars) {
    rows += row_of(scalar);
    // A chart for each trial's log would swamp TensorBoard, so a search shows its results by trial.
    if (scalar.has_trial() && !scalar.has_step()) {
      events.begin(scalar.time(), static_cast<double>(scalar.trial()));
      events.add("trials/" + scalar.name(), scalar.value());
    } else if (!scalar.has_trial()) {
      events.begin(scalar.time(), scalar.step());
      events.add(scalar.name(), scalar.value());
    }
  }
  const std::scoped_lock lock(job_files_mutex());
  TRY(append_records(folder / "metrics.csv", scalar_columns, rows));
  return events.records().empty() ? Result<>() : append_events(folder, events, -1);
}

Result<> append_reports(const Path& folder, const pb::FilePiece& piece) {
  if (!is_plain_path(piece.file().path())) {
    return fail("the path {} leaves its folder", quote(piece.file().path()));
  }
  const std::scoped_lock lock(job_files_mutex());
  const Path table = folder / "metrics.csv";
  std::string_view rows = piece.data();
  if (const std::optional<Receipt> receipt = read_receipt(folder / piece.file().path());
      receipt && receipt->offset >= piece.offset()) {
    rows.remove_prefix(std::min<std::uint64_t>(receipt->offset - piece.offset(), rows.size()));
    const std::string stored = read_range(table, receipt->position, rows.size()).value_or("");
    const std::string_view same(rows.begin(), std::ranges::mismatch(rows, stored).in1);
    rows.remove_prefix(same.rfind('\n') + 1);
  }
  if (rows.empty()) {
    return {};
  }
  const std::uint64_t size = path_exists(table) ? std::filesystem::file_size(table) : 0;
  TRY(write_receipt(folder, piece.file(),
                    {piece.offset() + piece.data().size() - rows.size(),
                     size > 0 ? size : scalar_columns.size()}));
  // Events first: after a kill between the two, they come twice rather than not at all.
  TRY(append_report_events(folder, rows));
  return append_records(table, scalar_columns, rows);
}

}  // namespace troupe
