// Counts words. Mappers read the files, and send each word straight to the reducer that owns it.
#include <troupe/troupe.hpp>

#include <fstream>
#include <set>

#include "word_count.pb.h"

using troupe::Repeatable;
using Maps = troupe::Interface<Repeatable<wc::Input>>;
using Reduces = troupe::Interface<Repeatable<wc::Share>, Repeatable<wc::GetTotals, wc::Totals>>;

struct Mapper {
  static troupe::Result<> handle(const wc::Input& input, troupe::Context& context) {
    std::ifstream file(context.folder() / input.file());
    std::unordered_map<std::string, std::uint64_t> counts;
    for (std::string word; file >> word;) {
      // Some editors begin a file with a byte-order mark, which is no part of its text.
      ++counts[counts.empty() && word.starts_with("\uFEFF") ? word.substr(3) : word];
    }
    counts.erase("");
    std::vector<wc::Share> shares(input.reducers_size());
    for (const auto& [word, count] : counts) {
      wc::Share& share = shares[std::hash<std::string>()(word) % shares.size()];
      share.add_words(word);
      share.add_counts(count);
    }
    std::vector<troupe::Future<>> sent;
    for (int i = 0; i < input.reducers_size(); ++i) {
      shares[i].set_input(input.number());
      sent.push_back(context.actor<Reduces>(input.reducers(i)).value().request(shares[i]));
    }
    return file.eof() ? troupe::get_all(sent) : troupe::fail("cannot read {}", input.file());
  }
};

struct Reducer {
  std::unordered_map<std::string, std::uint64_t> counts;
  std::set<int> inputs;
  wc::Totals totals;

  void handle(const wc::Share& share) {
    // An input counts once, so it is harmless to send it again.
    const bool is_new = inputs.insert(share.input()).second;
    for (int i = 0; is_new && i < share.words_size(); ++i) {
      counts[share.words(i)] += share.counts(i);
      totals.set_words(totals.words() + share.counts(i));
    }
    totals.set_distinct(counts.size());
    totals.set_inputs(inputs.size());
  }
  wc::Totals handle(const wc::GetTotals& /*request*/) const { return totals; }
};

struct WordCount {
  wc::Params params;

  wc::Totals run(troupe::ActorPool& pool) const {
    std::vector<troupe::ActorRef<Reduces>> reducers;
    std::vector<wc::Input> inputs(params.inputs_size());
    while (reducers.size() < 4) {
      reducers.push_back(
          pool.spawn_async<Reduces>("reducer", troupe::NoParams(), {.start_afresh = true}));
      for (int i = 0; i < params.inputs_size(); ++i) {
        inputs[i].set_number(i);
        inputs[i].set_file(params.inputs(i));
        inputs[i].add_reducers(reducers.back().address());
      }
    }
    wc::Totals sum;
    // A reducer whose worker has died starts empty, and then the inputs are mapped again.
    while (sum.inputs() < inputs.size()) {
      const auto check = [](const troupe::Result<>& mapped) { mapped.value(); };
      pool.map_each<Maps>("mapper", troupe::NoParams(), inputs, check).value();
      sum.Clear();
      sum.set_inputs(inputs.size());
      for (const auto& part : troupe::broadcast(reducers, wc::GetTotals())) {
        sum.set_words(sum.words() + part.value().words());
        sum.set_distinct(sum.distinct() + part->distinct());
        sum.set_inputs(std::min(sum.inputs(), part->inputs()));
      }
    }
    return sum;
  }
};

TROUPE_PLUGIN(registry) {
  troupe::add_actor<Mapper, Maps>(registry, "mapper");
  troupe::add_actor<Reducer, Reduces>(registry, "reducer");
  troupe::add_driver<WordCount, wc::Params>(registry, "word_count");
}
