#include "actors/tuner/metrics/log_clock.hpp"

#include <fmt/core.h>
#include <re2/re2.h>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using re2::RE2;
using re2::StringPiece;

/// For `Epoch 3/10`, `Epoch: [3]`, `'epoch': '2.5'` and their like. The first group catches a word
/// that makes it something else, as in "steps per epoch: 50", and the last a unit.
std::string counter_pattern(std::string_view names) {
  return fmt::format(
      R"((?:^|[^\w./-])((?i:best|per|max|total|num|warmup) )?(?:{}))"
      R"(["']?\s*[:=#|│]?\s*["'\[(]?\s*)"
      R"((\d+(?:,\d{{3}})*(?:\.\d+)?(?:e[-+]?\d+)?)(?:\s*(?:/|of)\s*(\d[\d,]*))?(\pL?))",
      names);
}

/// Moves `text` past the counter.
std::optional<StepPosition> find_counter(StringPiece& text, const RE2& pattern,
                                         pb::Reading::Axis axis) {
  const auto number = [](const std::string& digits) {
    return parse_number(replace_all(digits, ",", "")).value_or(0);
  };
  std::string other_meaning;
  std::string step;
  std::string total;
  std::string unit;
  for (StringPiece rest = text;
       RE2::FindAndConsume(&rest, pattern, &other_meaning, &step, &total, &unit);) {
    if (other_meaning.empty() && (unit.empty() || unit == "k" || unit == "K")) {
      text = rest;
      const double scale = unit.empty() ? 1 : 1000;
      return StepPosition{axis, number(step) * (total.empty() ? scale : 1), number(total) * scale};
    }
  }
  return std::nullopt;
}

}  // namespace

LogClock::LogClock(const std::string& step_name) {
  if (!step_name.empty()) {
    named_ = std::make_shared<RE2>(counter_pattern(RE2::QuoteMeta(step_name)), RE2::Quiet);
  }
}

void LogClock::read(std::string_view line) {
  static const RE2 epochs(counter_pattern("(?i:(?:train(?:er)?/|current_)?epoch|ep)"));
  static const RE2 steps(counter_pattern(
      "(?i:(?:(?:train(?:er)?/)?global_|train_|_)?step|iter(?:ation)?|update|episode|generation|"
      "round)"));
  static const RE2 boosting_round(R"(^\[(\d+)\]\t)");
  static const RE2 finer(R"((?i)\b(?:step|iter|batch)|\d ?/ ?\d)");

  StringPiece rest(line.data(), line.size());
  std::optional<StepPosition> found =
      named_ ? find_counter(rest, *named_, pb::Reading::NAMED) : std::nullopt;
  found = found ? found : find_counter(rest, epochs, pb::Reading::EPOCH);
  has_finer_counter_ = found && RE2::PartialMatch(rest, finer);
  read_bar(line, {rest.data(), rest.size()});
  found = found ? found : find_counter(rest, steps, pb::Reading::STEP);
  // As XGBoost and LightGBM print it.
  if (double round = 0; !found && RE2::PartialMatch(rest, boosting_round, &round)) {
    found = StepPosition{pb::Reading::STEP, round};
  }
  on_this_line_ = found && found->axis >= position_.axis;
  if (on_this_line_) {
    // A header may give the total that the other lines leave out.
    found->total =
        found->total == 0 && found->axis == position_.axis ? position_.total : found->total;
    position_ = *found;
  }
}

void LogClock::read_bar(std::string_view line, std::string_view after_epoch) {
  static const RE2 drawing(R"(%\||━|\[[=>.]{5,}\]|\dit \[)");
  static const RE2 counter(R"((?:^|\s)(\d+)(?:/(\d+|\?)|it)(?:\s|$))");
  // Rich wraps a bar's values onto indented lines.
  if (bar_ && line.starts_with("        ") && !RE2::PartialMatch(line, drawing)) {
    return;
  }
  bar_.reset();
  if (RE2::PartialMatch(line, drawing)) {
    std::string total;
    double done = 0;
    RE2::PartialMatch(after_epoch, counter, &done, &total);
    bar_ = Bar{done, parse_number(total).value_or(0)};
  }
}

void LogClock::set_named_step(double step) {
  position_ = {pb::Reading::NAMED, step};
  on_this_line_ = true;
}

void LogClock::follow_bar() {
  if (bar_) {
    earlier_rounds_ += bar_->done < followed_.done ? followed_.done : 0;
    followed_ = *bar_;
  }
}

StepPosition LogClock::position() const {
  if (position_.axis == pb::Reading::COUNT && bar_) {
    return {pb::Reading::BAR, earlier_rounds_ + followed_.done, followed_.total, true};
  }
  StepPosition at = position_;
  at.provisional = !on_this_line_ || has_finer_counter_ || bar_.has_value();
  return at;
}

}  // namespace troupe
