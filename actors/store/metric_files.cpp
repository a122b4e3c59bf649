#include "actors/store/metric_files.hpp"

#include <fcntl.h>
#include <fmt/compile.h>
#include <unistd.h>

#include <boost/crc.hpp>

#include <bit>
#include <cmath>

#include "actors/base/csv.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/sweep.hpp"
#include "actors/base/text.hpp"
#include "messages/tensorboard.pb.h"

namespace troupe {
namespace {

constexpr std::string_view training_columns =
    "generation,time,seconds,evaluations,reward,reward_min,reward_max,lr,failed\n";
constexpr std::string_view validation_columns = "generation,validation\n";
constexpr std::string_view job_columns = "trial,step,time,name,value\n";

template <class Number>
void put_bytes(std::string& out, Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  out.append(bytes.data(), bytes.size());
}

/// CRC-32C of the text's end, masked as TFRecord has it.
void put_checksum(std::string& out, std::size_t start) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(out.data() + start, out.size() - start);
  put_bytes(out, std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282EAD8U);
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
      const std::size_t start = records_.size();
      put_bytes(records_, std::uint64_t{event_.ByteSizeLong()});
      put_checksum(records_, start);
      const std::size_t body = records_.size();
      event_.AppendToString(&records_);
      put_checksum(records_, body);
    }
  }

  pb::BoardEvent event_;
  bool open_ = false;
  std::string records_;
};

/// An empty file first gets the `header`.
Result<> append(const Path& file, std::string_view header, std::string_view text) {
  if (text.empty()) {
    return {};
  }
  const Fd out = TRY(open_file(file, O_WRONLY | O_CREAT | O_APPEND));
  if ((::lseek(out.get(), 0, SEEK_END) == 0 && !write_all(out.get(), header)) ||
      !write_all(out.get(), text)) {
    return system_failure("cannot write " + file.string());
  }
  return {};
}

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
  return append(folder / (files.empty() ? std::string(prefix) + "0.troupe" : files.back()),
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

}  // namespace

Result<> begin_metric_files(const pb::Run& run) {
  const Path folder = run.folder();
  const double kept = run.spec().experiment().has_job()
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
  std::string rows;
  std::string validations;
  Events events;
  auto mark = progress.validations().begin();
  const auto validate_until = [&](std::uint64_t generations) {
    for (; mark != progress.validations().end() && mark->generations() <= generations; ++mark) {
      if (mark->has_reward()) {
        validations += fmt::format("{},{}\n", mark->generations(), mark->reward());
        events.begin(wall_time(), static_cast<double>(mark->generations()));
        events.add(tags[4], mark->reward());
      }
    }
  };
  for (const pb::GenerationMetrics& row : progress.metrics()) {
    validate_until(row.generation());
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
    fmt::format_to(out, FMT_COMPILE(",{}\n"), row.failed());
  }
  validate_until(UINT64_MAX);
  TRY(append(folder / "metrics.csv", training_columns, rows));
  TRY(append(folder / "validation.csv", validation_columns, validations));
  return append_events(
      folder, events,
      progress.metrics().empty() ? -1 : static_cast<double>(progress.metrics(0).generation() + 1));
}

Result<> append_metrics(const Path& folder,
                        const google::protobuf::RepeatedPtrField<pb::Scalar>& scalars) {
  std::string rows;
  Events events;
  for (const pb::Scalar& scalar : scalars) {
    const bool of_trial = scalar.has_trial() && scalar.trial() != best_unit;
    rows += fmt::format("{},{},{:.3f},{},{}\n", scalar.has_trial() ? unit_name(scalar.trial()) : "",
                        scalar.has_step() ? fmt::format("{}", scalar.step()) : "", scalar.time(),
                        csv_field(replace_all(scalar.name(), "\n", " "), true), scalar.value());
    // A chart for each trial would swamp TensorBoard, so a search shows its results by trial.
    if (of_trial != scalar.has_step()) {
      events.begin(scalar.time(), of_trial ? static_cast<double>(scalar.trial()) : scalar.step());
      events.add((of_trial ? "trials/" : "") + scalar.name(), scalar.value());
    }
  }
  TRY(append(folder / "metrics.csv", job_columns, rows));
  return events.records().empty() ? Result<>() : append_events(folder, events, -1);
}

}  // namespace troupe
