#include "actors/worker/node/metric_reader.hpp"

#include <re2/re2.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "actors/base/files.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::size_t longest_line = std::size_t{64} << 10;
constexpr std::size_t most_names = 30;
constexpr int recent_kept = 20;
constexpr std::uint64_t all_kept_until = 64;

constexpr std::array<std::string_view, 9> memory_signs{
    "Out of memory error on", "CUDA out of memory",
    "HIP out of memory",      "CUDA error: out of memory",
    "ResourceExhaustedError", "RESOURCE_EXHAUSTED",
    "can't allocate memory",  "MemoryError",
    "std::bad_alloc"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool in_name(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '/' || c == '.' ||
         c == '-' || c == '@';
}

void skip(std::string_view& text, std::string_view these) {
  text.remove_prefix(std::min(text.find_first_not_of(these), text.size()));
}

std::string without_colours(std::string_view line) {
  std::string plain;
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line.substr(at).starts_with("\x1b[")) {
      for (at += 2; at < line.size() && line[at] < '@'; ++at) {
      }
    } else {
      plain += line[at];
    }
  }
  return plain;
}

/// The number that the text begins with, inside whatever a library prints around it.
std::optional<double> number_at(std::string_view text) {
  skip(text, " \t");
  for (const std::string_view wrapper :
       {"tensor(", "Tensor(", "tf.Tensor(", "array(", "Array(", "np.float16(", "np.float32(",
        "np.float64(", "np.int64("}) {
    text.remove_prefix(text.starts_with(wrapper) ? wrapper.size() : 0);
  }
  skip(text, " \"'[");
  constexpr std::string_view typeset_minus = "\xe2\x88\x92";
  const bool negative = text.starts_with('-') || text.starts_with(typeset_minus);
  text.remove_prefix(text.starts_with(typeset_minus) ? typeset_minus.size() : 0);
  text.remove_prefix(text.starts_with('-') || text.starts_with('+') ? 1 : 0);

  std::string digits(text.substr(0, 64));
  auto end = static_cast<std::size_t>(std::ranges::find_if_not(digits, is_digit) - digits.begin());
  const auto group_follows = [&] {
    return end + 4 <= digits.size() && digits[end] == ',' &&
           std::ranges::all_of(digits.substr(end + 1, 3), is_digit) && !is_digit(digits[end + 4]);
  };
  for (const bool grouped = end >= 1 && end <= 3 && digits[0] != '0'; grouped && group_follows();
       end += 3) {
    digits.erase(end, 1);
  }
  double value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error == std::errc::result_out_of_range) {
    value = std::strtod(digits.c_str(), nullptr);
  } else if (error != std::errc() ||
             (!std::isfinite(value) && std::isalpha(static_cast<unsigned char>(*stop)) != 0)) {
    return std::nullopt;
  }
  return negative ? -value : value;
}

/// `name` is a key, or a path of keys with dots.
std::optional<double> number_in(const nlohmann::json& object, const std::string& name) {
  const nlohmann::json* value = &object;
  for (const std::string& key : object.contains(name) ? std::vector{name} : split(name, '.')) {
    if (!value->is_object() || !value->contains(key)) {
      return std::nullopt;
    }
    value = &value->at(key);
  }
  if (value->is_string()) {
    return number_at(value->get_ref<const std::string&>());
  }
  return value->is_number() ? std::optional(value->get<double>()) : std::nullopt;
}

/// A structured log has the line that was printed in one of these.
std::string texts_in(const nlohmann::json& object) {
  std::string texts;
  for (const nlohmann::json& value : object) {
    texts += value.is_string() ? value.get<std::string>() + ' ' : "";
  }
  return texts;
}

/// `val loss` is as little `loss` as `val_loss` is.
bool ends_with_qualifier(std::string_view text) {
  const std::string_view words = trim(text);
  const std::string word =
      lower_case(std::string(words.substr(words.find_last_of(" \t,;|[(") + 1)));
  constexpr std::array<std::string_view, 7> qualifiers{"val",  "valid", "validation", "eval",
                                                       "test", "dev",   "best"};
  return std::ranges::count(qualifiers, word) > 0;
}

std::shared_ptr<const re2::RE2> compile(const std::string& pattern) {
  return std::make_shared<re2::RE2>(pattern, re2::RE2::Quiet);
}

}  // namespace

MetricReader::MetricReader(const pb::StartTask& plan, std::uint32_t rank) {
  for (int i = 0; i < plan.metrics_size(); ++i) {
    Followed& followed = metrics_.emplace_back();
    const pb::Metric& metric = followed.metric = plan.metrics(i);
    followed.here = rank == (metric.rank() < 0 ? plan.world_size() : 0) + metric.rank();
    followed.pattern = followed.here && metric.has_pattern() ? compile(metric.pattern()) : nullptr;
    if (followed.here && i < plan.trial().readings_size()) {
      followed.reading = plan.trial().readings(i);
    }
  }
}

bool MetricReader::hear(int stream, std::string_view text) {
  std::string& line = unfinished_.at(stream - 1);
  bool news = false;
  // Progress bars redraw themselves after a carriage return, or backspaces.
  for (std::size_t end = 0; (end = text.find_first_of("\n\r\b")) != std::string_view::npos;) {
    news |= read_line(std::exchange(line, {}).append(text.substr(0, end)));
    text.remove_prefix(end + 1);
  }
  line += text.substr(0, longest_line - std::min(longest_line, line.size()));
  return news;
}

bool MetricReader::finish() {
  const bool news = hear(1, "\n");
  return hear(2, "\n") || news;
}

bool MetricReader::read_line(std::string_view line) {
  const std::string plain = without_colours(line);
  bool news = !out_of_memory_ && std::ranges::any_of(memory_signs, [&](std::string_view sign) {
    return plain.find(sign) != std::string::npos;
  });
  out_of_memory_ |= news;
  const auto json = trim(plain).starts_with("{\"") ? nlohmann::json::parse(plain, nullptr, false)
                                                   : nlohmann::json();
  const auto look_for = [&](const std::string& name, bool as_unit) {
    if (!json.is_object()) {
      return find(plain, name, as_unit);
    }
    const auto number = number_in(json, name);
    return number ? std::optional(Found{*number, Form::assigned})
                  : find(texts_in(json), name, as_unit);
  };
  for (Followed& followed : metrics_) {
    if (!followed.here) {
      continue;
    }
    const pb::Metric& metric = followed.metric;
    if (const auto step = metric.has_step() ? look_for(metric.step(), false) : std::nullopt) {
      followed.step = step->value;
    }
    std::optional<Found> found;
    if (std::string group; !followed.pattern) {
      found = look_for(metric.name(), metric.is_unit());
    } else if (re2::RE2::PartialMatch(plain, *followed.pattern, &group)) {
      const auto number = number_at(group);
      found = number ? std::optional(Found{*number, Form::assigned}) : std::nullopt;
    }
    news |= found && add(followed, *found);
    news |= followed.form == Form::none && note_names(plain);
  }
  return news;
}

std::optional<MetricReader::Found> MetricReader::find(std::string_view line,
                                                      const std::string& name, bool as_unit) {
  std::optional<Found> best;
  for (std::size_t at = line.find(name); at != std::string_view::npos;
       at = line.find(name, at + 1)) {
    std::string_view rest = line.substr(at + name.size());
    if ((at > 0 && in_name(line[at - 1])) ||
        (!rest.empty() && in_name(rest.front()) && !rest.starts_with(". "))) {
      continue;
    }
    skip(rest, " \t\"'");
    const bool assigned = rest.starts_with(':') || rest.starts_with('=');
    skip(rest, ":=");
    std::optional<Found> found;
    if (const auto after = number_at(rest)) {
      const Form form = assigned ? Form::assigned : Form::after_space;
      found = {*after, ends_with_qualifier(line.substr(0, at)) ? Form::qualified : form};
    } else if (const std::string_view before = trim(line.substr(0, at));
               as_unit && !assigned && !before.empty() && is_digit(before.back())) {
      const auto number = number_at(before.substr(before.find_last_of(" \t:=(") + 1));
      found = number ? std::optional(Found{*number, Form::before_name}) : std::nullopt;
    }
    best = found && (!best || found->form > best->form) ? found : best;
  }
  return best;
}

bool MetricReader::take_report(const std::string& name, double value, std::optional<double> step) {
  bool news = names_.size() < most_names && names_.insert(name).second;
  for (Followed& followed : metrics_) {
    if (followed.here && followed.metric.name() == name) {
      followed.step = step;
      news |= add(followed, {value, Form::reported});
    }
  }
  return news;
}

bool MetricReader::add(Followed& followed, Found found) {
  pb::Reading& reading = followed.reading;
  if (found.form < followed.form) {
    return false;
  }
  if (const Form before = std::exchange(followed.form, found.form);
      before != Form::none && before != found.form) {
    reading.Clear();
  }
  if (reading.skipped() < followed.metric.warmup()) {
    reading.set_skipped(reading.skipped() + 1);
    return true;
  }
  const double value = found.value;
  const bool higher = followed.metric.goal() == pb::Metric::MAXIMIZE;
  if (reading.count() == 0 || !std::isfinite(reading.best()) ||
      (std::isfinite(value) && (higher ? value > reading.best() : value < reading.best()))) {
    reading.set_best(value);
  }
  reading.set_count(reading.count() + 1);
  reading.set_sum(reading.sum() + value);
  if (reading.recent_size() == recent_kept) {
    reading.mutable_recent()->erase(reading.recent().begin());
  }
  reading.add_recent(value);
  const double step = followed.step.value_or(reading.count() + reading.skipped());
  reading.set_last_step(step);
  if ((reading.count() <= all_kept_until || reading.count() * 25 >= followed.last_kept * 26) &&
      std::isfinite(step) && (reading.steps().empty() || step > *reading.steps().rbegin())) {
    reading.add_steps(step);
    reading.add_values(value);
    followed.last_kept = reading.count();
  }
  return true;
}

/// For the message that says which metrics there are.
bool MetricReader::note_names(std::string_view line) {
  const std::size_t before = names_.size();
  for (std::size_t at = line.find_first_of(":=");
       at != std::string_view::npos && names_.size() < most_names;
       at = line.find_first_of(":=", at + 1)) {
    const std::string_view head = line.substr(0, line.substr(0, at).find_last_not_of(" \"'") + 1);
    const std::string_view name = head.substr(static_cast<std::size_t>(
        std::find_if_not(head.rbegin(), head.rend(), in_name).base() - head.begin()));
    if (!name.empty() && name.size() < 60 &&
        std::isalpha(static_cast<unsigned char>(name[0])) != 0 && number_at(line.substr(at + 1))) {
      names_.emplace(name);
    }
  }
  return names_.size() > before;
}

void MetricReader::write_to(pb::RankState& state) const {
  state.clear_readings();
  for (const Followed& followed : metrics_) {
    *state.add_readings() = followed.reading;
  }
  state.mutable_names()->Assign(names_.begin(), names_.end());
  state.set_out_of_memory(out_of_memory_);
}

Result<> check_metric_pattern(const std::string& pattern) {
  const auto compiled = compile(pattern);
  if (!compiled->ok()) {
    return bad_input("{}", compiled->error());
  }
  return compiled->NumberOfCapturingGroups() > 0
             ? Result<>()
             : bad_input("needs a group around the number, as in 'score=(\\S+)'");
}

std::uint64_t count_of_oom_kills() {
  return number_after(read_file("/proc/vmstat", 1 << 16).value_or(""), "oom_kill ");
}

}  // namespace troupe
