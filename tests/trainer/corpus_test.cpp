#include "actors/trainer/corpus.hpp"

#include <map>
#include <set>

#include "tests/support/property.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

/// In four folders. The later an item's name, the smaller it is.
std::vector<Item> items(std::size_t count) {
  std::vector<Item> made(count);
  for (std::size_t i = 0; i < count; ++i) {
    made[i] = {fmt::format("{}/{:03}", 4 * i / count, i), static_cast<double>(count - i)};
  }
  return made;
}

TEST_CASE("a split takes about its share of each folder, and the test items stay put") {
  pb::Train train;
  train.mutable_corpus()->mutable_test()->set_share(0.25);
  const Corpus::Items alone =
      Corpus(must(divide_corpus(items(4000), train))).members(pb::CorpusItem::TEST);
  train.mutable_validation();
  const Corpus corpus(must(divide_corpus(items(4000), train)));
  CHECK(corpus.members(pb::CorpusItem::TEST) == alone);

  std::map<std::pair<char, int>, int> counts;
  for (const pb::CorpusItem& item : corpus.state().items()) {
    ++counts[{item.name().front(), item.split()}];
  }
  for (const char folder : {'0', '1', '2', '3'}) {
    CHECK(std::abs(counts[{folder, pb::CorpusItem::TEST}] - 250) <= 50);
    CHECK(std::abs(counts[{folder, pb::CorpusItem::VALIDATION}] - 200) <= 50);
  }
}

TEST_CASE("each group draws one item from each slice by size") {
  check_property([](std::uint64_t seed) {
    const auto count = *rc::gen::inRange<std::size_t>(1, 60);
    const auto buckets = *rc::gen::inRange<std::size_t>(1, count + 1);
    const auto groups = *rc::gen::inRange<std::size_t>(1, 20);
    const Corpus corpus(must(divide_corpus(items(count), {})));
    const Corpus::Items drawn = corpus.sample(seed, 0, groups, buckets);
    RC_ASSERT(drawn.size() == groups * buckets);
    for (std::size_t i = 0; i < drawn.size(); ++i) {
      const auto smaller = static_cast<std::size_t>(corpus[drawn[i]].size()) - 1;
      RC_ASSERT(smaller >= i % buckets * count / buckets);
      RC_ASSERT(smaller < (i % buckets + 1) * count / buckets);
    }
  });
}

TEST_CASE("every usable item is drawn equally often, and one that is set aside never") {
  Corpus corpus(must(divide_corpus(items(8), {})));
  corpus.set_aside(3, "damaged");
  std::map<std::uint32_t, int> draws;
  for (std::uint64_t generation = 0; generation < 7000; ++generation) {
    for (const std::uint32_t item : corpus.sample(1, generation, 3, 1)) {
      ++draws[item];
    }
  }
  CHECK(draws.size() == 7);
  CHECK(!draws.contains(3));
  for (const auto& [item, count] : draws) {
    CHECK(std::abs(count - 3000) < 200);
  }
}

TEST_CASE("merged moments are those of all the observations, and a constant has no deviation") {
  Normalizer normalizer;
  Moments all;
  for (const auto& part : {std::vector<float>{2, 4, 4}, {}, {4}, {5, 5, 7, 9}}) {
    for (const float value : part) {
      normalizer.record(std::vector{value, 0.1F});
    }
    all.merge(normalizer.take_recorded());
  }
  CHECK(all.count == 8);
  CHECK(all.mean[0] == doctest::Approx(5));
  CHECK(all.deviation[0] == doctest::Approx(2));
  CHECK(all.deviation[1] == 0);

  std::vector<float> observation{9, 3};
  normalizer.normalize(observation);
  CHECK(observation == std::vector<float>{9, 3});
  normalizer.use(all);
  normalizer.normalize(observation);
  CHECK(observation == std::vector<float>{2, 0});
}

}  // namespace
}  // namespace troupe::testing
