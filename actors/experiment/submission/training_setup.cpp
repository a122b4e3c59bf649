#include "actors/experiment/submission/training_setup.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include "actors/base/floats.hpp"
#include "actors/base/hash.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/process/workplace.hpp"
#include "actors/store/kept_split.hpp"
#include "actors/trainer/corpus.hpp"
#include "actors/trainer/learner.hpp"
#include "actors/trainer/strategies/strategies.hpp"
#include "troupe/client_schedule.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_dimension = 128'000'000;
constexpr std::size_t max_observation_size = 100'000;
constexpr std::size_t max_evaluations_per_generation = 10'000'000;

/// The first word in which two layouts differ, from the first of them.
std::string first_difference(std::string_view layout, std::string_view other) {
  const auto place =
      static_cast<std::size_t>(std::ranges::mismatch(layout, other).in1 - layout.begin());
  const std::size_t start = layout.substr(0, place).find_last_of(' ') + 1;
  // Escaped, but not shortened as by `quote`, since the user may have to copy a list from it.
  return fmt::format("{:?}", layout.substr(start, layout.find(' ', place) - start));
}

/// A layout that ends in a JSON object is compared by its fields, and any other by its words.
std::string describe_difference(const std::string& policy, const std::string& objective) {
  const auto fields_of = [](const std::string& layout) {
    return nlohmann::json::parse(layout.substr(layout.find(' ') + 1), nullptr, false);
  };
  nlohmann::json first = fields_of(policy);
  nlohmann::json second = fields_of(objective);
  std::vector<std::string> differences;
  const auto compare = [&](const std::string& key, const auto& one, const auto& other) {
    if (one != other) {
      differences.push_back(
          fmt::format("{} {:.80} where the objective has {:.80}", key, one.dump(), other.dump()));
    }
  };
  for (auto field = first.begin(); first.is_object() && second.is_object() && field != first.end();
       ++field) {
    nlohmann::json& other = second[field.key()];
    if (!field->is_object() || !other.is_object()) {
      compare(field.key(), *field, other);
      continue;
    }
    for (const auto& inner : field->items()) {
      compare(inner.key(), inner.value(), other[inner.key()]);
    }
  }
  return differences.empty()
             ? fmt::format("{} where the objective has {}", first_difference(policy, objective),
                           first_difference(objective, policy))
             : fmt::format("{}", fmt::join(differences, "; "));
}

class TrainingSetup {
public:
  TrainingSetup(Submission& submission, const Registry& registry)
      : submission_(submission),
        registry_(registry),
        spec_(*submission.request.mutable_spec()),
        train_(*spec_.mutable_experiment()->mutable_train()) {}

  Result<> complete(const std::optional<ScoringOptions>& scoring) {
    if (static_cast<float>(train_.sigma()) < 1e-30F) {
      return bad_setting("train.sigma", "is too small for float32; use at least 1e-30");
    }
    TRY(at("train.optimizer", registry_.make<Optimizer>(train_.optimizer())));
    if (train_.stop().has_steps() && !train_.has_generations()) {
      train_.set_generations(unlimited_generations);
    }
    TRY(add_objective());
    TRY(add_strategy());
    TRY(add_corpus());
    measure_objective_hash();
    if (scoring) {
      TRY(add_scoring(*scoring));
    } else {
      TRY(check_training());
      if (train_.has_initial()) {
        TRY(at("train.initial", add_initial(Path(spec_.folder()) / train_.initial())));
      }
      TRY(add_schedule());
    }
    submission_.attachments["start"] = start_.SerializeAsString();
    return {};
  }

private:
  Result<> survey_objective() {
    Workplace workplace;
    const auto furnished = [&]() -> Result<const Workplace*> {
      pb::WorkerParams params;
      *params.mutable_experiment() = spec_.experiment();
      params.set_folder(spec_.folder());
      TRY(furnish(workplace, params));
      return &workplace;
    };
    const auto objective = TRY(registry_.make<Objective>(train_.objective()));
    Survey survey =
        TRY(without_throwing([&] { return objective->survey(spec_.folder(), furnished); }));
    if (!survey.params.empty()) {
      train_.mutable_objective()->set_params(std::move(survey.params));
    }
    std::ranges::move(survey.warnings, std::back_inserter(submission_.warnings));
    return {};
  }

  Result<> add_objective() {
    TRY(at("train.objective", survey_objective()));
    objective_ = TRY(at("train.objective", registry_.make<Objective>(train_.objective())));
    spec_.set_dimension(objective_->dimension());
    if (spec_.dimension() == 0 || spec_.dimension() > max_dimension) {
      return bad_setting("train.objective", "has dimension {}; it must be from 1 to {}",
                         spec_.dimension(), max_dimension);
    }
    if (objective_->observation_size() > max_observation_size) {
      return bad_setting("train.objective", "observes {} values at a time, and the limit is {}",
                         objective_->observation_size(), max_observation_size);
    }
    return add_sources("train.objective", objective_->sources(spec_.folder()));
  }

  Result<> add_strategy() {
    const auto strategy = TRY(at("train.strategy", registry_.make<Strategy>(train_.strategy())));
    traits_ = strategy->traits();
    if (!train_.has_population()) {
      train_.set_population(
          static_cast<std::uint32_t>(strategy->default_population(spec_.dimension())));
    }
    Result<> checked = strategy->check(spec_.dimension(), train_.population());
    if (!checked) {
      checked.error().key.insert(0, "train.");
    }
    return checked;
  }

  Result<> add_corpus() {
    std::vector<Item> items = TRY(at("train.objective", objective_->corpus(spec_.folder())));
    if (items.empty()) {
      return train_.has_corpus() ? bad_setting("train.corpus", "the objective lists no items")
                                 : Result<>();
    }
    if (train_.validation().has_episodes()) {
      return bad_setting("train.validation.episodes",
                         "is for an objective without a corpus; see train.corpus.validation");
    }
    if (train_.corpus().whole() && train_.corpus().has_buckets()) {
      return bad_setting("train.corpus.buckets", "has no effect with `whole: true`");
    }
    std::ranges::sort(items, {}, &Item::name);
    std::string listing;
    for (const auto& [name, size, revision] : items) {
      listing += fmt::format("{} {} {} {}\n", name.size(), name, size, revision);
    }
    spec_.set_corpus_sha256(to_hex(sha256({listing})));
    *start_.mutable_corpus() = TRY(divide_corpus(std::move(items), train_));
    return {};
  }

  /// Hashes all that decides a score. Call it before other files, such as a schedule's, are added.
  void measure_objective_hash() {
    pb::RunSpec relevant;
    *relevant.mutable_files() = spec_.files();
    relevant.mutable_experiment()->set_seed(spec_.experiment().seed());
    relevant.mutable_experiment()->set_setup(spec_.experiment().setup());
    const std::map<std::string, std::string> env(spec_.experiment().env().begin(),
                                                 spec_.experiment().env().end());
    pb::Train& train = *relevant.mutable_experiment()->mutable_train();
    *train.mutable_objective() = train_.objective();
    if (validates(train_)) {
      train.mutable_validation()->set_episodes(train_.validation().episodes());
    }
    spec_.set_objective_hash(sha256({relevant.SerializeAsString(), fmt::format("{}", env),
                                     spec_.corpus_sha256(), start_.corpus().SerializeAsString()}));
  }

  [[nodiscard]] std::size_t count_items(pb::CorpusItem::Split split) const {
    return std::ranges::count(start_.corpus().items(), split, &pb::CorpusItem::split);
  }

  Result<> check_training() {
    const std::size_t items = count_items(pb::CorpusItem::TRAIN);
    if (start_.has_corpus() && items == 0) {
      return bad_setting("train.corpus", "holds out every item, and leaves none to train on");
    }
    const std::size_t each =
        train_.corpus().whole() ? items : std::min<std::size_t>(items, train_.corpus().buckets());
    if (each * train_.population() > max_evaluations_per_generation) {
      return bad_setting("train.corpus",
                         "makes {} evaluations of items a generation; the limit is {}",
                         each * train_.population(), max_evaluations_per_generation);
    }
    if (train_.save_best() && spec_.dimension() > max_dimension_with_state) {
      return bad_setting("train.save_best", "is limited to {} parameters",
                         max_dimension_with_state);
    }
    // These are only warnings, so that one file can try several strategies through --set.
    const auto ignore = [&](const char* key, bool given) {
      if (given) {
        submission_.warnings.push_back(
            fmt::format("train.{} has no effect, as this strategy sizes its own steps", key));
      }
    };
    ignore("shaping", !traits_.uses_shaping && train_.shaping() != pb::Train::RANK);
    if (!traits_.uses_optimizer) {
      ignore("optimizer", submission_.names_optimizer);
      ignore("lr_schedule", train_.has_lr_schedule());
      train_.clear_lr_schedule();
    }
    return {};
  }

  Result<> add_scoring(const ScoringOptions& options) {
    pb::Scoring& scoring = *spec_.mutable_scoring();
    scoring.set_episodes(options.episodes.value_or(100));
    if (start_.has_corpus() ? options.episodes.has_value() : !options.split.empty()) {
      return bad_input("{} is for an objective {} a corpus",
                       start_.has_corpus() ? "--episodes" : "--split",
                       start_.has_corpus() ? "without" : "with");
    }
    if (options.split.empty() && count_items(pb::CorpusItem::TEST) > 0) {
      scoring.set_split(pb::CorpusItem::TEST);
    }
    for (const auto split :
         {pb::CorpusItem::TRAIN, pb::CorpusItem::VALIDATION, pb::CorpusItem::TEST}) {
      if (options.split == lower_case(pb::CorpusItem::Split_Name(split))) {
        scoring.set_split(split);
      }
    }
    if (scoring.has_split() && count_items(scoring.split()) == 0) {
      return bad_input("the experiment has no {} items; see train.corpus", options.split);
    }
    train_.set_initial("--policy");
    train_.clear_lr_schedule();
    TRY(add_initial(options.policy));
    return keep_split_of_policy(start_, spec_, Path("troupe-runs") / spec_.experiment().name(),
                                std::filesystem::weakly_canonical(options.policy).parent_path());
  }

  Result<> add_initial(const Path& file) {
    const std::string name = spec_.has_scoring() ? file.string() : train_.initial();
    const PolicyFile policy = TRY(read_policy(file, spec_.dimension()));
    if (const std::string layout = objective_->layout();
        !policy.layout.empty() && !layout.empty() && policy.layout != layout) {
      return fail("{} is for other features or another shape: it has {}", name,
                  describe_difference(policy.layout, layout));
    }
    if (policy.parameters.size() != spec_.dimension()) {
      return fail("{} holds {}, but the objective has dimension {}; save a vector of that size",
                  name, count_of(policy.parameters.size(), "value"), spec_.dimension());
    }
    const std::size_t observed = policy.observations.mean.size();
    if (observed > 0 && observed != objective_->observation_size()) {
      return fail("{} normalises {} at a time, but the objective observes {}", name,
                  count_of(observed, "value"), objective_->observation_size());
    }
    if (observed == 0 && objective_->observation_size() > 0 &&
        std::ranges::any_of(policy.parameters, [](float value) { return value != 0; })) {
      submission_.warnings.push_back(name + " has no statistics to normalise observations with");
    }
    start_.mutable_model()->set_parameters(std::string(bytes_of(policy.parameters)));
    *start_.mutable_observations() = as_message(policy.observations);
    add_digest(spec_, train_.initial(),
               sha256({bytes_of(policy.parameters), start_.observations().SerializeAsString()}));
    return {};
  }

  Result<> add_schedule() {
    if (traits_.uses_optimizer &&
        registry_.parse_params(Schedule::kind, detail::client_schedule_name, "")) {
      if (train_.has_lr_schedule()) {
        submission_.warnings.emplace_back(
            "train.lr_schedule: the schedule passed in code wins over this one");
      }
      train_.mutable_lr_schedule()->Clear();
      train_.mutable_lr_schedule()->set_type(std::string(detail::client_schedule_name));
    }
    std::vector<std::string> warnings;
    if (const auto schedule =
            TRY(at("train.lr_schedule", make_schedule(registry_, train_, &warnings)))) {
      TRY(add_sources("train.lr_schedule", schedule->sources(spec_.folder())));
    }
    for (const std::string& warning : warnings) {
      submission_.warnings.push_back("train.lr_schedule: " + warning);
    }
    return {};
  }

  Result<> add_sources(const std::string& part, const std::vector<Source>& sources) {
    for (const auto& [key, path] : sources) {
      add_digest(spec_, path.string(),
                 TRY(at(fmt::format("{}.params.{}", part, key),
                        sha256_of_file(Path(spec_.folder()) / path))));
    }
    return {};
  }

  Submission& submission_;
  const Registry& registry_;
  pb::RunSpec& spec_;
  pb::Train& train_;
  std::unique_ptr<Objective> objective_;
  Strategy::Traits traits_;
  pb::Checkpoint start_;
};

}  // namespace

Result<> complete_training(Submission& submission, const Registry& registry,
                           const std::optional<ScoringOptions>& scoring) {
  return TrainingSetup(submission, registry).complete(scoring);
}

void add_digest(pb::RunSpec& spec, const std::string& path, const std::string& digest) {
  if (std::ranges::count(spec.files(), path, &pb::FileDigest::path) == 0) {
    pb::FileDigest& file = *spec.add_files();
    file.set_path(path);
    file.set_sha256(to_hex(digest));
  }
}

}  // namespace troupe
