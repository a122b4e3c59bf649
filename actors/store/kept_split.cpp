#include "actors/store/kept_split.hpp"

#include <algorithm>
#include <map>

#include "actors/base/text.hpp"
#include "actors/store/checkpoints.hpp"

namespace troupe {
namespace {

using Item = pb::CorpusItem;

bool has_any(const pb::CorpusState& corpus, Item::Split split) {
  return std::ranges::count(corpus.items(), split, &Item::split) > 0;
}

bool is_by_share(const pb::Train& train, Item::Split split) {
  const pb::HeldOut& validation = train.corpus().validation();
  return split == Item::TEST
             ? train.corpus().test().share() > 0
             : validation.share() > 0 || (train.has_validation() && validation.items().empty());
}

/// The checkpoint of a training over a corpus, if the folder has one.
std::optional<pb::Checkpoint> training_in(const Path& folder) {
  std::optional<pb::Checkpoint> checkpoint = peek_at_checkpoint(folder);
  // A scoring has a checkpoint too, but no generations.
  return checkpoint && checkpoint->totals().generations() > 0 && checkpoint->has_corpus()
             ? std::move(checkpoint)
             : std::nullopt;
}

}  // namespace

void keep_split(pb::CorpusState& corpus, const pb::CorpusState& earlier, const pb::Train& train) {
  std::map<std::string_view, Item::Split> known;
  for (const auto* items : {&earlier.items(), &earlier.former()}) {
    for (const Item& item : *items) {
      known.emplace(item.name(), item.split());
    }
  }
  for (Item& item : *corpus.mutable_items()) {
    const auto was = known.extract(item.name());
    // Validation items have chosen the best policy, and so are no test of it.
    if (was && (was.mapped() == Item::TRAIN || is_by_share(train, was.mapped()) ||
                (was.mapped() == Item::VALIDATION && item.split() == Item::TEST))) {
      item.set_split(was.mapped());
    }
  }
  for (const auto& [name, split] : known) {
    Item& former = *corpus.add_former();
    former.set_name(std::string(name));
    former.set_split(split);
  }
}

Result<> keep_split_on_resume(pb::CorpusState& corpus, const pb::CorpusState& earlier,
                              const pb::Train& train) {
  const bool validates = has_any(corpus, Item::VALIDATION);
  keep_split(corpus, earlier, train);
  if (validates && !has_any(corpus, Item::VALIDATION)) {
    return bad_input(
        "the run has trained on every item that train.corpus.validation would hold out. Use "
        "--fresh to start over.");
  }
  return {};
}

Result<> keep_split_of_policy(pb::Checkpoint& start, const pb::RunSpec& spec, const Path& store,
                              const Path& own_folder) {
  if (!start.has_corpus() || !spec.scoring().has_split()) {
    return {};
  }
  Path folder = own_folder;
  std::optional<pb::Checkpoint> training = folder.empty() ? std::nullopt : training_in(folder);
  std::vector<std::string> files = matching_files(store, "*@*/checkpoint");
  std::erase_if(files, [&](const std::string& file) {
    const std::string name = file.substr(0, file.find('@'));
    return spec.experiment().name() != name && spec.experiment().name() != name + "-evaluation";
  });
  const std::string& policy = start.model().parameters();
  for (; !training && !files.empty(); files.pop_back()) {
    folder = (store / files.back()).parent_path();
    training = training_in(folder);
    if (training && training->model().parameters() != policy &&
        training->best().parameters() != policy) {
      training.reset();
    }
  }
  if (!training) {
    return {};
  }
  keep_split(*start.mutable_corpus(), training->corpus(), spec.experiment().train());
  if (!has_any(start.corpus(), spec.scoring().split())) {
    return bad_input(
        "none of the {} items is left to score: {}, which made this policy, had split them "
        "otherwise, and what it trained on is not held out. Use --split all, or train again",
        lower_case(Item::Split_Name(spec.scoring().split())), folder.filename().string());
  }
  return {};
}

}  // namespace troupe
