#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "actors/tuner/metrics/log_clock.hpp"
#include "actors/tuner/metrics/printed_number.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// Finds one metric in lines of text. An error says why a line cannot be read for certain, and
/// which name or pattern would do.
class LogParser {
public:
  explicit LogParser(pb::Metric metric);

  /// Lines that are drawn over each other have the same `row`.
  Result<Sample> read(std::string_view line, std::uint64_t row);

  /// Whether the name has stood among the headings of a table.
  [[nodiscard]] bool saw_heading() const { return saw_heading_; }

private:
  /// A place in a line where the metric's name comes with a number.
  struct Mention {
    std::size_t at = 0;
    /// Its offsets count from the start of the line.
    PrintedNumber number;
    Sample::Form form = Sample::Form::plain;
    /// The word before the name, such as "val".
    std::string label;
  };

  /// The latest value of a progress bar.
  struct Shown {
    double value = 0;
    double step = 0;
    double counter = 0;
    /// The value stayed the same while the bar moved on, so it is no running average.
    bool held = false;
  };

  Result<> find_value(std::string_view line, Sample& sample);
  Result<> find_in_text(std::string_view line, Sample& sample);
  std::optional<Mention> mention_at(std::string_view line, std::size_t at);
  Result<Mention> choose(std::string_view line, std::vector<Mention> mentions) const;
  /// These fail once the name has stood for two different things.
  Result<> check_labels(const std::vector<Mention>& mentions);
  Result<> check_split(std::string_view context, const std::string& pattern);
  Result<> check_unit(std::string_view line, const Mention& mention);
  [[nodiscard]] Failure refuse_number(std::string_view line, const Mention& mention) const;
  /// Empty unless the number is the top of a fraction, as in `20/100 (20%)`.
  [[nodiscard]] std::vector<std::string> offers_for_fraction(std::string_view line,
                                                             const Mention& mention) const;
  [[nodiscard]] std::string pattern_up_to(std::string_view line, const Mention& mention,
                                          std::size_t number) const;
  void pass_over_redraws(Sample& sample, std::uint64_t row);

  pb::Metric metric_;
  std::shared_ptr<const re2::RE2> pattern_;
  LogClock clock_;
  /// A bar's line that ended with the name, whose number was wrapped onto the next.
  std::string wrapped_;
  std::optional<Shown> shown_;
  std::optional<std::uint64_t> latest_row_;
  /// By split, such as "train" or "val": the name, or the pattern, that reads only its values.
  std::map<std::string, std::string> names_;
  std::map<std::string, std::string> patterns_;
  bool saw_bare_name_ = false;
  std::string unit_;
  bool saw_heading_ = false;
};

/// Fails unless it is a regular expression with a group.
Result<> check_metric_pattern(const std::string& pattern);

}  // namespace troupe
