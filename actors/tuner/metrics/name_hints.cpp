#include "actors/tuner/metrics/name_hints.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <functional>
#include <set>
#include <tuple>
#include <vector>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using re2::RE2;

constexpr std::size_t most_names_kept = 200;
constexpr std::size_t most_listed = 12;
constexpr std::ptrdiff_t most_words = 3;

bool share_a_word(const std::string& name, const std::string& wanted) {
  static const RE2 words("([a-z0-9]{3,})");
  const std::string text = lower_case(name);
  const std::string other = lower_case(wanted);
  std::string word;
  for (re2::StringPiece rest = other; RE2::FindAndConsume(&rest, words, &word);) {
    if (contains(text, word)) {
      return true;
    }
  }
  return text == other;
}

}  // namespace

void NameHints::read_line(std::string_view line) {
  static const RE2 pair(R"((?:^|[^\w./@-])((?:[A-Za-z][\w'./@-]* )*[A-Za-z](?:[\w./@-]*\w)?))"
                        R"((["']?\s*[:=│|]\s*["']?|\s+)(?:[\w.]+\()?-?\d+(\.\d+|e-\d+)?(%\|)?)");
  std::string name;
  std::string separator;
  std::string fraction;
  std::string bar;
  for (re2::StringPiece rest(line.data(), line.size());
       RE2::FindAndConsume(&rest, pair, &name, &separator, &fraction, &bar);) {
    // More words than that are a sentence, unless only the last is given a value.
    const bool sentence = std::ranges::count(name, ' ') >= most_words;
    if (sentence && separator == "=") {
      add(name.substr(name.rfind(' ') + 1), !fraction.empty());
    } else if (!sentence && bar.empty() && !(fraction.empty() && trim(separator).empty())) {
      add(name, !fraction.empty());
    }
  }
}

void NameHints::add(const std::string& name, bool has_fraction) {
  static const RE2 counter("(?i)epoch|(?:global_)?step|iter(?:ation)?|v_num");
  if (RE2::FullMatch(name, counter)) {
    return;
  }
  Seen& seen = names_[name];
  seen = {seen.has_fraction || has_fraction, ++turn_};
  // Scripts print settings first and metrics last, so the oldest name is the one to drop.
  if (names_.size() > most_names_kept) {
    names_.erase(
        std::ranges::min_element(names_, {}, [](const auto& entry) { return entry.second.turn; }));
  }
}

std::string NameHints::list(const std::string& wanted) const {
  const bool any_fraction =
      std::ranges::any_of(names_, [](const auto& entry) { return entry.second.has_fraction; });
  std::vector<std::tuple<bool, std::uint64_t, std::string>> ranked;
  for (const auto& [name, seen] : names_) {
    if (const bool similar = share_a_word(name, wanted);
        name != wanted && (similar || seen.has_fraction || !any_fraction)) {
      ranked.emplace_back(similar, seen.turn, name);
    }
  }
  std::ranges::sort(ranked, std::greater());
  std::set<std::string> listed;
  for (std::size_t i = 0; i < std::min(ranked.size(), most_listed); ++i) {
    listed.insert(std::get<2>(ranked[i]));
  }
  return fmt::format("{}", fmt::join(listed, ", "));
}

}  // namespace troupe
