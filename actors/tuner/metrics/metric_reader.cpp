#include "actors/tuner/metrics/metric_reader.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "actors/base/files.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

using Form = Sample::Form;

constexpr std::size_t longest_line = std::size_t{64} << 10;

bool tells_of_no_memory(std::string_view line) {
  return contains_any(line,
                      {"Out of memory error on", "CUDA out of memory", "HIP out of memory",
                       "CUDA error: out of memory", "ResourceExhaustedError", "RESOURCE_EXHAUSTED",
                       "can't allocate memory", "MemoryError", "std::bad_alloc"});
}

/// Removes a terminal's colours and links. A movement of the cursor becomes a space, since it
/// separates the text around it.
void drop_escapes(std::string& line) {
  static const re2::RE2 styles(R"(\x1b(?:\[[\d;:]*m|\([A-Z]|\][^\x07\x1b]*(?:\x07|\x1b\\)))");
  static const re2::RE2 movements(R"(\x1b\[[0-?]*[@-~])");
  if (line.find('\x1b') != std::string::npos) {
    re2::RE2::GlobalReplace(&line, styles, "");
    re2::RE2::GlobalReplace(&line, movements, " ");
  }
}

StepPosition position_of_report(const pb::Metric& metric,
                                const std::map<std::string, double>& values,
                                std::optional<double> step) {
  if (const auto named = values.find(metric.step()); metric.has_step() && named != values.end()) {
    return {pb::Reading::NAMED, named->second};
  }
  if (metric.has_step() && step) {
    return {pb::Reading::NAMED, *step};
  }
  if (const auto epoch = values.find("epoch"); epoch != values.end()) {
    return {pb::Reading::EPOCH, epoch->second, 0, step.has_value()};
  }
  return step ? StepPosition{pb::Reading::REPORTED_STEP, *step} : StepPosition();
}

}  // namespace

MetricReader::MetricReader(const pb::StartAssignment& plan, std::uint32_t rank, const Path& folder,
                           const Placeholders& values)
    : metric_count_(plan.metrics_size()) {
  for (int i = 0; i < plan.metrics_size(); ++i) {
    const pb::Metric& metric = plan.metrics(i);
    if (rank != (metric.rank() < 0 ? plan.world_size() : 0) + metric.rank()) {
      continue;
    }
    const auto& earlier = plan.readings();
    metrics_.push_back({metric, i,
                        ReadingBuilder(metric, i < earlier.size() ? earlier[i] : pb::Reading()),
                        LogParser(metric), std::nullopt, ""});
    if (metric.has_file()) {
      metrics_.back().file.emplace(metric, folder, values);
    }
  }
}

bool MetricReader::hear(int stream, std::string_view text) {
  Stream& from = streams_.at(stream - 1);
  const auto keep = [&from](std::string_view part) {
    from.unfinished += part.substr(0, longest_line - from.unfinished.size());
  };
  bool news = false;
  // Progress bars redraw themselves after a carriage return, or backspaces.
  for (std::size_t end = 0; (end = text.find_first_of("\n\r\b")) != std::string_view::npos;) {
    keep(text.substr(0, end));
    news |= read_line(std::exchange(from.unfinished, {}), 2 * from.row + (stream == 1 ? 0 : 1));
    from.row += text[end] == '\n' ? 1 : 0;
    text.remove_prefix(end + 1);
  }
  keep(text);
  return news;
}

bool MetricReader::read_line(std::string line, std::uint64_t row) {
  drop_escapes(line);
  if (trim(line).empty()) {
    return false;
  }
  bool news = !out_of_memory_ && tells_of_no_memory(line);
  out_of_memory_ |= news;
  bool wants_hints = false;
  for (Followed& followed : metrics_) {
    if (followed.file || !followed.refusal.empty() || followed.builder.form() == Form::reported) {
      continue;
    }
    if (const Result<Sample> sample = followed.parser.read(line, row)) {
      news |= followed.builder.add(*sample);
    } else {
      followed.refusal = sample.error().message;
      news = true;
    }
    wants_hints |= followed.builder.form() == Form::none;
  }
  if (wants_hints) {
    hints_.read_line(line);
  }
  return news;
}

bool MetricReader::poll_files(MetricFile::Writer writer) {
  bool news = false;
  for (Followed& followed : metrics_) {
    if (!followed.file || !followed.refusal.empty()) {
      continue;
    }
    const auto take = [&](const Sample& sample) { news |= followed.builder.add(sample); };
    if (const Result<> polled = followed.file->poll(writer, take); !polled) {
      followed.refusal = polled.error().message;
      news = true;
    }
  }
  return news;
}

bool MetricReader::take_report(const std::map<std::string, double>& values,
                               std::optional<double> step) {
  bool news = false;
  for (Followed& followed : metrics_) {
    if (followed.file) {
      continue;
    }
    Sample sample{position_of_report(followed.metric, values, step), std::nullopt, Form::reported};
    if (const auto value = values.find(followed.metric.name()); value != values.end()) {
      sample.value = value->second;
      followed.refusal.clear();
    }
    news |= followed.builder.add(sample);
    for (auto other = values.begin();
         other != values.end() && followed.builder.form() == Form::none; ++other) {
      hints_.add(other->first);
    }
  }
  return news;
}

void MetricReader::finish(bool ended_by_itself) {
  if (ended_by_itself) {
    hear(1, "\n");
    hear(2, "\n");
  }
  poll_files(ended_by_itself ? MetricFile::Writer::finished : MetricFile::Writer::stopped);
  finished_ = true;
}

bool MetricReader::follows_files() const {
  return std::ranges::any_of(metrics_,
                             [](const Followed& followed) { return followed.file.has_value(); });
}

bool MetricReader::refuses(const Followed& followed) const {
  return !followed.refusal.empty() && (finished_ || followed.file || !expects_reports_);
}

void MetricReader::refuse_shared_model(const std::string& why) {
  shared_model_ = true;
  for (Followed& followed : metrics_) {
    followed.refusal = why;
  }
}

bool MetricReader::has_refusal() const {
  return std::ranges::any_of(metrics_, [this](const Followed& one) { return refuses(one); });
}

std::string MetricReader::explain_absence(const Followed& followed) const {
  if (followed.file) {
    return followed.file->explain_absence();
  }
  if (followed.parser.saw_heading()) {
    return "it is a heading in a table, whose columns are not read. Set the metric's `file` to the "
           "one that has this table; for Ultralytics that is {name: metrics/mAP50(B), file: "
           "\"{output_dir}/**/results.csv\"}, with project={output_dir}";
  }
  const std::string names = hints_.list(followed.metric.name());
  return names.empty() ? "" : "it did give " + names;
}

void MetricReader::write_to(pb::RankState& state) const {
  state.clear_readings();
  for (int i = 0; i < metric_count_; ++i) {
    state.add_readings();
  }
  for (const Followed& followed : metrics_) {
    pb::Reading& reading = *state.mutable_readings(followed.index) = followed.builder.reading();
    reading.set_refusal(refuses(followed) ? followed.refusal : "");
    reading.set_shared_model(shared_model_);
    reading.set_hint(finished_ && reading.count() == 0 ? explain_absence(followed) : "");
  }
  state.set_out_of_memory(out_of_memory_);
}

}  // namespace troupe
