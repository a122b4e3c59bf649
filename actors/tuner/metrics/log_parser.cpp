#include "actors/tuner/metrics/log_parser.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <ranges>
#include <set>
#include <utility>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using re2::RE2;
using Form = Sample::Form;
constexpr std::size_t npos = std::string_view::npos;
/// A name's surroundings are looked for no further away than this.
constexpr std::size_t reach = 200;
constexpr std::size_t most_mentions = 8;
constexpr std::array<std::string_view, most_mentions> ordinals{
    "first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"};

bool in_name(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '/' || c == '.' ||
         c == '-' || c == '@';
}

std::string_view text_before(std::string_view line, std::size_t at) {
  return line.substr(at - std::min(at, reach), std::min(at, reach));
}

/// "train", "val" or "test" for a word that names that part of the data, and otherwise "".
std::string split_of(const std::string& word) {
  static const RE2 splits(
      R"((?i)(?:(train(?:ing)?)|(test(?:ing)?)|val(?:id(?:ation)?)?|eval(?:uation)?|dev)(?:_\d+)?(?:'s)?)");
  std::string train;
  std::string test;
  if (!RE2::FullMatch(word, splits, &train, &test)) {
    return "";
  }
  return !train.empty() ? "train" : test.empty() ? "val" : "test";
}

/// `name` is a key, or a path of keys with dots. A value that is no number gives nothing.
std::optional<std::string> member_of(const nlohmann::json& object, const std::string& name) {
  const nlohmann::json* value = &object;
  for (const std::string& key : object.contains(name) ? std::vector{name} : split(name, '.')) {
    if (!value->is_object() || !value->contains(key)) {
      return std::nullopt;
    }
    value = &value->at(key);
  }
  const bool flat = value->is_number() || (value->is_array() && !value->empty() &&
                                           std::ranges::all_of(*value, &nlohmann::json::is_number));
  return value->is_string() ? std::optional(value->get<std::string>())
         : flat             ? std::optional(replace_all(value->dump(), ",", ", "))
                            : std::nullopt;
}

/// A structured log has the line that was printed in one of these.
std::string texts_in(const nlohmann::json& object) {
  std::string texts;
  for (const nlohmann::json& value : object) {
    texts += value.is_string() ? value.get<std::string>() + " | " : "";
  }
  return texts;
}

template <class Range>
std::string either_of(const Range& choices) {
  return fmt::format("{}", fmt::join(choices, " or "));
}

}  // namespace

LogParser::LogParser(pb::Metric metric) : metric_(std::move(metric)), clock_(metric_.step()) {
  if (metric_.has_pattern()) {
    pattern_ = std::make_shared<RE2>(metric_.pattern(), RE2::Quiet);
  }
}

Result<Sample> LogParser::read(std::string_view line, std::uint64_t row) {
  clock_.read(line);
  std::string joined = std::exchange(wrapped_, {});
  if (clock_.bar()) {
    line = !joined.empty() && line.starts_with(' ') ? joined.append(line) : line;
    const std::string_view text = trim(line);
    if (text.ends_with(metric_.name() + ':')) {
      wrapped_ = text.substr(text.rfind(' ', text.size() - metric_.name().size()) + 1);
    }
  }
  Sample sample;
  TRY(find_value(line, sample));
  if (sample.value) {
    clock_.follow_bar();
  }
  sample.at = clock_.position();
  if (sample.value) {
    pass_over_redraws(sample, row);
  }
  return sample;
}

/// A bar shows its last value again and again: Lightning's shows one epoch's `val_loss` all through
/// the next. So an unchanged value counts for a new epoch only once that epoch's bar is full.
void LogParser::pass_over_redraws(Sample& sample, std::uint64_t row) {
  sample.redraw = std::exchange(latest_row_, row) == row;
  const std::optional<LogClock::Bar>& bar = clock_.bar();
  if (!bar || !sample.value) {
    shown_.reset();
    return;
  }
  const bool same_step = shown_ && shown_->step == sample.at.step;
  const bool full = bar->done == bar->total && sample.at.axis != pb::Reading::BAR;
  if (shown_ && (same_step || !full) &&
      std::bit_cast<std::uint64_t>(shown_->value) == std::bit_cast<std::uint64_t>(*sample.value)) {
    shown_->held |= bar->done != shown_->counter;
    sample.value.reset();
    return;
  }
  sample.redraw = same_step && !shown_->held;
  shown_ = {*sample.value, sample.at.step, bar->done, false};
}

Result<> LogParser::find_value(std::string_view line, Sample& sample) {
  const auto json = trim(line).starts_with("{\"") ? nlohmann::json::parse(line, nullptr, false)
                                                  : nlohmann::json();
  if (json.is_object() && metric_.step().find('.') != npos) {
    if (const auto step = parse_number(member_of(json, metric_.step()).value_or(""))) {
      clock_.set_named_step(*step);
    }
  }
  std::string text;
  if (pattern_) {
    RE2::PartialMatch(line, *pattern_, &text);
  } else if (!json.is_object()) {
    return find_in_text(line, sample);
  } else if (const auto member = member_of(json, metric_.name())) {
    text = *member;
    TRY(check_split(
        texts_in(json),
        fmt::format(R"("{}":\s*"?{})", pattern_for_text(metric_.name(), false), number_group)));
  } else {
    return find_in_text(texts_in(json), sample);
  }
  const std::optional<PrintedNumber> number = text.empty() ? std::nullopt : number_at(text);
  if (number && number->doubt_end > 0) {
    return bad_input(
        "{} is more than a number; give the metric a `pattern` whose group takes only "
        "the number",
        quote(text));
  }
  sample.value = number ? std::optional(number->value) : std::nullopt;
  return {};
}

Result<> LogParser::find_in_text(std::string_view line, Sample& sample) {
  std::vector<Mention> mentions;
  for (std::size_t at = line.find(metric_.name()); at != npos && mentions.size() < most_mentions;
       at = line.find(metric_.name(), at + 1)) {
    if (std::optional<Mention> mention = mention_at(line, at)) {
      mentions.push_back(std::move(*mention));
    }
  }
  if (mentions.empty()) {
    return {};
  }
  TRY(check_labels(mentions));
  const Mention mention = TRY(choose(line, std::move(mentions)));
  if (mention.number.doubt_end > 0) {
    return refuse_number(line, mention);
  }
  if (mention.form == Form::plain && split_of(mention.label).empty()) {
    TRY(check_split(text_before(line, mention.at),
                    pattern_up_to(line, mention, mention.number.begin)));
    TRY(check_unit(line, mention));
  }
  sample.value = mention.number.value;
  sample.form = mention.form;
  return {};
}

std::optional<LogParser::Mention> LogParser::mention_at(std::string_view line, std::size_t at) {
  static const RE2 separator(R"([ \t"']*([:=]*))");
  static const RE2 cell_before(R"([|│┃]\s*$)");
  static const RE2 cell_border(R"([|│┃])");
  static const RE2 next_cell(R"(%?\s*[|│┃]\s*-?\.?\d[-+.\de]*%?\s*[|│┃])");
  static const RE2 word_before(R"((?:^|[\s,;|\[(])([A-Za-z][\w'./@-]*) $)");
  static const RE2 prose(R"(\d+ [a-z]+(?:[ .,]*$|[ ,]+[a-z]))");
  static const RE2 headings(
      R"(\S(?:\s{2,}|\t|\s*[|│┃]\s*)[A-Za-z].*(?:\s{2,}|\t|[|│┃]\s*)[A-Za-z])");

  const std::string_view before = text_before(line, at);
  const std::string_view after = line.substr(at + metric_.name().size());
  if ((at > 0 && in_name(line[at - 1])) ||
      (!after.empty() && in_name(after.front()) && !after.starts_with(". "))) {
    return std::nullopt;
  }
  re2::StringPiece rest(after.data(), after.size());
  std::string sign;
  RE2::Consume(&rest, separator, &sign);
  const bool in_table =
      sign.empty() && RE2::PartialMatch(before, cell_before) && RE2::Consume(&rest, cell_border);
  std::size_t start = line.size() - rest.size();
  Mention mention;
  mention.at = at;
  std::optional<PrintedNumber> number = number_at(line.substr(start));
  if (!number && metric_.is_unit() && sign.empty()) {
    const std::string_view head = line.substr(0, line.substr(0, at).find_last_not_of(" \t") + 1);
    start = head.find_last_of(" \t:=(") + 1;
    number = number_at(head.substr(start));
    mention.form = Form::before_name;
    // Such as "batch_cost: 0.5s, ips", where the number belongs to something else.
    number = number && number->doubt_end == 0 && in_name(head.back()) ? number : std::nullopt;
  }
  if (!number) {
    saw_heading_ = saw_heading_ || RE2::PartialMatch(line, headings);
    return std::nullopt;
  }
  mention.number = {number->value, start + number->begin, start + number->end,
                    number->doubt_end > 0 ? start + number->doubt_end : 0};
  if (rest = line.substr(mention.number.end); in_table && RE2::Consume(&rest, next_cell)) {
    mention.number.doubt_end = line.size() - rest.size();
  }
  RE2::PartialMatch(before, word_before, &mention.label);
  if (const std::string split = split_of(mention.label); split == "val" || split == "test") {
    mention.form = Form::held_out;
  } else if (lower_case(mention.label) == "best") {
    mention.form = Form::best_so_far;
  } else if (rest = line.substr(mention.number.begin);
             mention.form == Form::plain && sign.empty() && RE2::Consume(&rest, prose)) {
    mention.form = Form::prose;
  }
  return mention;
}

Result<LogParser::Mention> LogParser::choose(std::string_view line,
                                             std::vector<Mention> mentions) const {
  const std::vector<Mention> all = mentions;
  const Form strongest = std::ranges::max(mentions, {}, &Mention::form).form;
  std::erase_if(mentions, [&](const Mention& mention) { return mention.form < strongest; });
  // Beside `box loss` and `cls loss`, a bare `loss` is the one that is meant.
  if (std::ranges::count(mentions, "", &Mention::label) == 1) {
    return *std::ranges::find(mentions, "", &Mention::label);
  }
  if (mentions.size() == 1 || strongest < Form::held_out || strongest == Form::before_name ||
      std::ranges::all_of(
          mentions,
          [&](const Mention& mention) {
            return mention.number.value == mentions.front().number.value;
          })) {
    return mentions.front();
  }
  std::set<std::string> names;
  for (const Mention& mention : mentions) {
    if (!mention.label.empty()) {
      names.insert(fmt::format("\"{} {}\"", mention.label, metric_.name()));
    }
  }
  if (names.size() == mentions.size()) {
    return bad_input("it stands for several values; name the metric {}", either_of(names));
  }
  std::vector<std::string> patterns;
  std::string skipped;
  for (const Mention& mention : all) {
    const std::size_t number = std::max(mention.number.begin, mention.at + metric_.name().size());
    patterns.push_back(fmt::format("'{}{}' for the {} ({})", skipped,
                                   pattern_up_to(line, mention, number),
                                   ordinals.at(patterns.size()), mention.number.value));
    skipped += fmt::format(R"({}\W.*?)", pattern_for_text(metric_.name(), false));
  }
  return bad_input("one line has several values of it; give the metric the `pattern` {}",
                   either_of(patterns));
}

Result<> LogParser::check_labels(const std::vector<Mention>& mentions) {
  for (const Mention& mention : mentions) {
    if (const std::string split = split_of(mention.label); !split.empty()) {
      names_.try_emplace(split, fmt::format("\"{} {}\"", mention.label, metric_.name()));
    } else {
      saw_bare_name_ |= mention.form == Form::plain;
    }
  }
  if (names_.size() > 1 && !saw_bare_name_) {
    return bad_input("it stands for several values; name the metric {}",
                     either_of(names_ | std::views::values));
  }
  return {};
}

/// For lines such as "train Loss: 0.5 Acc: 0.7" and "val Loss: 0.4 Acc: 0.9".
Result<> LogParser::check_split(std::string_view context, const std::string& pattern) {
  static const RE2 split_word(
      R"((?i)(?:^|[\s\[(|'"*])(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|eval)(?:[\s\]):|'",]|$))");
  static const RE2 names_a_split("(?i)train|test|val|dev");
  std::string word;
  for (re2::StringPiece rest(context.data(), context.size());
       RE2::FindAndConsume(&rest, split_word, &word);) {
  }
  if (!word.empty() && !RE2::PartialMatch(metric_.name(), names_a_split)) {
    patterns_.try_emplace(split_of(word), fmt::format(R"('\b{}\b.*?{}')", word, pattern));
  }
  if (patterns_.size() > 1) {
    return bad_input(
        "lines about different parts of the data give it; give the metric the "
        "`pattern` {}",
        either_of(patterns_ | std::views::values));
  }
  return {};
}

/// Fails if the metric's unit changes, since 1.2 s would pass for less than 250 ms.
Result<> LogParser::check_unit(std::string_view line, const Mention& mention) {
  static const RE2 units(R"( ([nuµμm]?s|secs?|min|h|[kKMGT]i?B|B)(?:$|[^\w:=]))");
  std::string unit;
  if (re2::StringPiece rest = line.substr(mention.number.end); !RE2::Consume(&rest, units, &unit)) {
    return {};
  }
  if (const std::string earlier = std::exchange(unit_, unit); !earlier.empty() && earlier != unit) {
    return bad_input(
        "it is given in {} and in {}; print it in one unit, or give the metric the "
        "`pattern` '{} {}' to read only one",
        earlier, unit, pattern_up_to(line, mention, mention.number.begin), unit);
  }
  return {};
}

Failure LogParser::refuse_number(std::string_view line, const Mention& mention) const {
  static const RE2 decimal_comma(R"(-?\d+,\d+)");
  static const RE2 numbers(R"((\d[.\d]*(?:e[-+]?\d+)?)(\pL*))");
  const std::string_view doubtful =
      line.substr(mention.number.begin, mention.number.doubt_end - mention.number.begin);
  const std::string shown = quote(line.substr(mention.at, mention.number.doubt_end - mention.at));
  if (RE2::FullMatch(doubtful, decimal_comma)) {
    return bad_input("{} may have a decimal comma; print it with a point, or set LC_NUMERIC=C",
                     shown);
  }
  if (contains(doubtful, "…")) {
    return bad_input("{} is cut short; widen COLUMNS in `env`, or set the metric's `file`", shown);
  }
  if (const std::vector<std::string> offers = offers_for_fraction(line, mention); !offers.empty()) {
    return bad_input("{} is a fraction; give the metric the `pattern` {}", shown,
                     either_of(offers));
  }
  std::vector<std::string> patterns;
  re2::StringPiece digits;
  std::string unit;
  for (re2::StringPiece rest(doubtful.data(), doubtful.size());
       patterns.size() < most_mentions && RE2::FindAndConsume(&rest, numbers, &digits, &unit);) {
    const auto at = patterns.empty() ? mention.number.begin
                                     : static_cast<std::size_t>(digits.data() - line.data());
    // The numbers may be equal in this line, so their values do not tell the offers apart.
    const bool in_brackets =
        patterns.size() == 1 &&
        line.substr(mention.number.begin, at - mention.number.begin).find('(') != npos;
    const std::string which =
        in_brackets ? "one in brackets" : fmt::format("{} number", ordinals.at(patterns.size()));
    patterns.push_back(fmt::format("'{}{}' for the {} ({})", pattern_up_to(line, mention, at), unit,
                                   which, std::string_view(digits.data(), digits.size())));
  }
  return bad_input("{} is more than one plain number; give the metric the `pattern` {}", shown,
                   either_of(patterns));
}

/// Suggests patterns for a value such as `20/100`. None takes the denominator, which is the same in
/// all trials.
std::vector<std::string> LogParser::offers_for_fraction(std::string_view line,
                                                        const Mention& mention) const {
  static const RE2 below(R"(\s*/\s*(\d(?:[.,]?\d)*))");
  static const RE2 whole(R"([\d,]+(?:\.0+)?)");
  static const RE2 share(R"(,?[\s=(\[]+(\d[.\d]*)\s*%)");
  re2::StringPiece rest = line.substr(mention.number.end);
  std::string denominator;
  std::string percentage;
  // A pair such as 0.52/0.61 is two values.
  if (!RE2::Consume(&rest, below, &denominator) ||
      (!RE2::Consume(&rest, share, &percentage) && !RE2::FullMatch(denominator, whole))) {
    return {};
  }
  std::string lead = pattern_up_to(line, mention, mention.number.begin);
  lead.resize(lead.size() - number_group.size());
  std::vector<std::string> offers;
  if (!percentage.empty()) {
    offers.push_back(
        fmt::format(R"('{}[\d.,]+\s*/\s*[\d.,]+[\s=(\[]+([\d.]+)\s*%' for the percentage ({}))",
                    lead, percentage));
  }
  offers.push_back(
      fmt::format(R"('{}([-+.,\de]+)\s*/' for the numerator ({}))", lead,
                  line.substr(mention.number.begin, mention.number.end - mention.number.begin)));
  return offers;
}

/// A pattern that takes the number at that place of the line.
std::string LogParser::pattern_up_to(std::string_view line, const Mention& mention,
                                     std::size_t number) const {
  const std::size_t name_end = mention.at + metric_.name().size();
  return fmt::format(
      "{}{}{}{}", std::isalnum(static_cast<unsigned char>(line[mention.at])) != 0 ? R"(\b)" : "",
      pattern_for_text(metric_.name(), false),
      pattern_for_text(line.substr(name_end, number - name_end), true), number_group);
}

Result<> check_metric_pattern(const std::string& pattern) {
  const RE2 compiled(pattern, RE2::Quiet);
  if (!compiled.ok()) {
    return bad_input("{}", compiled.error());
  }
  return compiled.NumberOfCapturingGroups() > 0
             ? Result<>()
             : bad_input("needs a group around the number, as in 'score=(\\S+)'");
}

}  // namespace troupe
