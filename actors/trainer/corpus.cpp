#include "actors/trainer/corpus.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "actors/base/hash.hpp"
#include "actors/base/seeds.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

using Split = pb::CorpusItem::Split;

constexpr std::size_t max_items = 1'000'000;
constexpr double default_validation_share = 0.2;
/// A share that comes to less than this many items is taken for a mistake.
constexpr double least_expected_items = 0.4;
/// Of an evaluation's time, the part that is taken not to depend on the item's size.
constexpr double fixed_weight = 0.2;

/// A number from 0 to 1 that follows from the name alone, and is spread evenly over names.
double place_of(std::string_view name) {
  std::uint64_t bits = 0;
  for (const unsigned char byte : sha256({name}).substr(0, 6)) {
    bits = bits << 8 | byte;
  }
  return static_cast<double>(bits) * 0x1p-48;
}

Result<> check_items(const std::vector<Item>& by_name) {
  const auto wrong = [](const Item& item, std::string_view what) {
    return bad_setting("train.objective", "its corpus item {} {}", quote(item.name), what);
  };
  if (by_name.size() > max_items) {
    return bad_setting("train.objective", "its corpus has {} items, and the limit is {}",
                       by_name.size(), max_items);
  }
  if (const auto twin = std::ranges::adjacent_find(by_name, {}, &Item::name);
      twin != by_name.end()) {
    return wrong(*twin, "is listed twice");
  }
  for (const Item& item : by_name) {
    if (!std::isfinite(item.size) || item.size < 0) {
      return wrong(item, "has a size that is negative or not finite");
    }
  }
  return {};
}

/// Holds out the items whose places are within `share` of one end: 0 for the test and 1 for the
/// validation, so that changing one share leaves the other's items alone. Returns whether it could.
bool hold_out_share(pb::CorpusState& corpus, Split split, double share) {
  std::vector<std::pair<double, pb::CorpusItem*>> free;
  for (pb::CorpusItem& item : *corpus.mutable_items()) {
    if (item.split() == pb::CorpusItem::TRAIN) {
      const double place = place_of(item.name());
      free.emplace_back(split == pb::CorpusItem::TEST ? place : 1 - place, &item);
    }
  }
  std::ranges::sort(free);
  auto count = static_cast<std::size_t>(
      std::ranges::count_if(free, [share](const auto& entry) { return entry.first < share; }));
  // In a small corpus, chance must not leave either side empty.
  if (free.size() > 1 && share * corpus.items_size() >= least_expected_items) {
    count = std::clamp<std::size_t>(count, 1, free.size() - 1);
  }
  for (const auto& [distance, item] : std::span(free).first(count)) {
    item->set_split(split);
  }
  return count > 0;
}

/// Moves the training items that `held_out` asks for into `split`.
Result<> hold_out(pb::CorpusState& corpus, Split split, const pb::HeldOut& held_out) {
  const std::string key = "train.corpus." + lower_case(pb::CorpusItem::Split_Name(split));
  if (held_out.has_share() && !held_out.items().empty()) {
    return bad_setting(key, "set 'share' or 'items', not both");
  }
  for (const std::string& pattern : held_out.items()) {
    bool matched = false;
    for (pb::CorpusItem& item : *corpus.mutable_items()) {
      if ((item.split() == pb::CorpusItem::TRAIN || item.split() == split) &&
          (item.name() == pattern || ::fnmatch(pattern.c_str(), item.name().c_str(), 0) == 0)) {
        item.set_split(split);
        matched = true;
      }
    }
    if (!matched) {
      return bad_setting(key + ".items", "{} matches no item that is free; names look like {}",
                         quote(pattern), quote(corpus.items(0).name()));
    }
  }
  if (held_out.share() > 0 && !hold_out_share(corpus, split, held_out.share())) {
    return bad_setting(key, "a share of {} of {} comes to none; raise it, or name the 'items'",
                       held_out.share(), count_of(corpus.items_size(), "item"));
  }
  return {};
}

}  // namespace

bool validates(const pb::Train& train) {
  const pb::HeldOut& held_out = train.corpus().validation();
  return train.has_validation() || held_out.share() > 0 || !held_out.items().empty();
}

Result<pb::CorpusState> divide_corpus(std::vector<Item> items, const pb::Train& train) {
  std::ranges::sort(items, {}, &Item::name);
  TRY(check_items(items));
  pb::CorpusState corpus;
  for (Item& item : items) {
    pb::CorpusItem& listed = *corpus.add_items();
    listed.set_name(std::move(item.name));
    listed.set_size(item.size);
  }
  pb::HeldOut validation = train.corpus().validation();
  if (train.has_validation() && validation.items().empty() && validation.share() == 0) {
    if (validation.has_share()) {
      return bad_setting("train.corpus.validation.share", "is 0, so `validation` has no items");
    }
    validation.set_share(default_validation_share);
  }
  // Items that are named come before a share.
  if (!validation.has_share()) {
    TRY(hold_out(corpus, pb::CorpusItem::VALIDATION, validation));
  }
  TRY(hold_out(corpus, pb::CorpusItem::TEST, train.corpus().test()));
  if (validation.has_share()) {
    TRY(hold_out(corpus, pb::CorpusItem::VALIDATION, validation));
  }
  std::stable_sort(
      corpus.mutable_items()->pointer_begin(), corpus.mutable_items()->pointer_end(),
      [](const auto* left, const auto* right) { return left->size() < right->size(); });
  return corpus;
}

Corpus::Corpus(pb::CorpusState state) : state_(std::move(state)) {
  training_ = members(pb::CorpusItem::TRAIN);
  std::erase_if(training_, [this](std::uint32_t item) { return !usable(item); });
  for (const pb::CorpusItem& item : state_.items()) {
    mean_size_ += item.size() / state_.items_size();
  }
}

double Corpus::weight(std::uint32_t item) const {
  return mean_size_ > 0 ? fixed_weight + (1 - fixed_weight) * (*this)[item].size() / mean_size_ : 1;
}

Corpus::Items Corpus::members(std::optional<Split> split) const {
  Items found;
  for (std::uint32_t item = 0; item < static_cast<std::uint32_t>(state_.items_size()); ++item) {
    if (!split || (*this)[item].split() == split) {
      found.push_back(item);
    }
  }
  return found;
}

Corpus::Items Corpus::sample(std::uint64_t seed, std::uint64_t generation, std::size_t groups,
                             std::size_t buckets) const {
  buckets = std::min(buckets, training_.size());
  Items drawn;
  drawn.reserve(groups * buckets);
  for (std::size_t group = 0; group < groups; ++group) {
    for (std::size_t bucket = 0; bucket < buckets; ++bucket) {
      const std::size_t first = bucket * training_.size() / buckets;
      const std::size_t count = (bucket + 1) * training_.size() / buckets - first;
      const auto bits = draw(seed, Stream::corpus_item, static_cast<std::uint32_t>(generation),
                             static_cast<std::uint32_t>(group), static_cast<std::uint32_t>(bucket));
      const std::size_t within = (std::uint64_t{bits[0]} * count) >> 32;
      drawn.push_back(training_[first + (group * count + within) / groups]);
    }
  }
  return drawn;
}

Corpus::Items Corpus::without_baseline(std::span<const std::uint32_t> wanted) const {
  Items lacking;
  std::ranges::copy_if(wanted, std::back_inserter(lacking), [this](std::uint32_t item) {
    return usable(item) && !(*this)[item].has_baseline();
  });
  std::ranges::sort(lacking);
  lacking.erase(std::ranges::unique(lacking).begin(), lacking.end());
  return lacking;
}

void Corpus::set_aside(std::uint32_t item, const std::string& trouble) {
  entry(item).set_trouble(trouble.empty() ? "it failed" : trouble.substr(0, 300));
  if (const auto found = std::ranges::lower_bound(training_, item);
      found != training_.end() && *found == item) {
    training_.erase(found);
  }
}

}  // namespace troupe
