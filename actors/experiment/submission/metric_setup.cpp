#include "actors/experiment/submission/metric_setup.hpp"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "actors/base/text.hpp"
#include "actors/experiment/metric_path.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/tuner/metrics/log_parser.hpp"

namespace troupe {
namespace {

using re2::RE2;

/// The goal that the words of a metric's name imply, as in `val/top1_acc`, `valAcc` and `mAP50`.
std::optional<pb::Metric::Goal> known_goal(const std::string& name) {
  static const RE2 hump(R"(([a-z\d])([A-Z]))");
  static const RE2 end_of_capitals("([A-Z])([A-Z][a-z])");
  static const RE2 joined_split("(^|[^a-z])(train|valid|val|eval|test|dev)([a-z])");
  static const RE2 joined_score(R"(([a-z\d])(score))");
  static const RE2 negated_likelihood(
      R"((?:^-2?|(?:^|[^a-z])(?:neg(?:ative)?|minus|n))[-_ .]*)"
      R"((?:(?:marginal[-_ .]*)?(?:log[-_ .]*)?(?:lik|elbo)|log[-_ .]*(?:prob|marginal)))");
  static const RE2 negated_error(R"((?:^|_)neg_.*(?:error|loss|deviance|brier))");
  static const RE2 lower(
      R"(loss|error|(?:^|[^a-z])(?:err|ppl|perplexity|r?msl?e|mae|mape|wer|cer|eer|fid|lpips|brier|)"
      R"(nll|bpc|bpb|ece|fpr|fnr|latency|(?:run)?time|cost|regret|penalty|gap|drop|std|var)(?:$|[^a-z]))");
  static const RE2 higher(
      R"(accuracy|throughput|likelihood|(?:^|[^a-z])(?:(?:pass|hits?|hr)(?:@|_?at_?)k?|hits|em|)"
      R"(log_?lik|log_?probs?|elbo|sharpe|sortino|calmar|acc|(?:roc|pr)?auc(?:pr)?|au(?:roc|prc?)|f1|f_?beta|)"
      R"(f_?(?:score|measure)|precision|prec|recall|sensitivity|specificity|m?ap|m?iou|jaccard|dice|)"
      R"((?:sacre)?bleu|chrf|rouge(?:l|lsum)?|meteor|cider|psnr|ssim|r2|top_?[15]|rewards?|rew|returns?|)"
      R"(n?dcg|mrr|exact_match|mcc|matthews|pearsonr?|spearmanr?|kappa|explained_variance|)"
      R"((?:win|success|hit|pass)_rate|ips|fps|qps|mfu|tflops|per_s(?:ec(?:ond)?)?)(?:$|[^a-z])|/s(?:ec)?(?:$|[^a-z]))");
  static const RE2 score("scores?(?:$|[^a-z])");
  // These decide only for a score: `anomaly_auc` is to be high.
  static const RE2 low_score(
      R"(anomal|outlier|distance|divergence|deviance|entropy|bouldin|frechet|hamming|toxic|risk|)"
      R"((?:^|[^a-z])(?:kld?|kid|ter|crps|niqe|brisque|[ab]ic|smape)(?:$|[^a-z]))");
  std::string parted = name;
  RE2::GlobalReplace(&parted, hump, R"(\1_\2)");
  RE2::GlobalReplace(&parted, end_of_capitals, R"(\1_\2)");
  parted = lower_case(parted);
  RE2::GlobalReplace(&parted, joined_split, R"(\1\2_\3)");
  RE2::GlobalReplace(&parted, joined_score, R"(\1_\2)");
  const std::string words = lower_case(name) + ' ' + parted;
  const auto has = [&words](const RE2& sign) { return RE2::PartialMatch(words, sign); };
  if (has(negated_error) && !has(negated_likelihood)) {
    return pb::Metric::MAXIMIZE;
  }
  if (has(lower) || has(negated_likelihood)) {
    return pb::Metric::MINIMIZE;
  }
  if (has(higher)) {
    return pb::Metric::MAXIMIZE;
  }
  if (has(score)) {
    return has(low_score) ? pb::Metric::MINIMIZE : pb::Metric::MAXIMIZE;
  }
  return std::nullopt;
}

/// Whether the path holds this placeholder, with no wildcard beside it that could stand for a part
/// of another trial's value.
bool is_set_apart_by(const std::string& path, const std::string& name) {
  return RE2::PartialMatch(
      path, fmt::format(R"((?:^|[^*?\]])\{{{}\}}(?:$|[^*?\[]))", RE2::QuoteMeta(name)));
}

bool is_private(const std::string& path, const pb::RunSpec& spec) {
  const pb::Experiment& experiment = spec.experiment();
  if (path.find("../") != std::string::npos && path.rfind("../") > path.find('{')) {
    return false;
  }
  // With `files`, each trial works in a copy of its own.
  if (is_set_apart_by(path, "output_dir") ||
      (!experiment.files().empty() && !path.starts_with('/') && !path.starts_with("../"))) {
    return true;
  }
  const auto in_path = [&](const auto& named) { return is_set_apart_by(path, named.name()); };
  const pb::Tune& tune = experiment.tune();
  return !traits_of(spec).tunes_layouts() &&
         (tune.repeats() == 1 || is_set_apart_by(path, "repeat")) &&
         std::ranges::all_of(tune.space(),
                             [&](const pb::Dimension& dimension) {
                               return dimension.choices_size() == 1 || in_path(dimension);
                             }) &&
         (tune.points_size() < 2 || std::ranges::all_of(tune.points(0).values(), in_path));
}

Result<> check_file(const std::string& key, const pb::Metric& metric, const pb::RunSpec& spec) {
  const pb::Experiment& experiment = spec.experiment();
  if (metric.file().empty()) {
    return bad_setting(key, "must not be empty");
  }
  if (experiment.has_train()) {
    return bad_setting(key, "is for a `job`; `train` gives its metrics itself");
  }
  const pb::Tune& tune = experiment.tune();
  if (experiment.has_tune() && tune.parallel() != 1 &&
      (!traits_of(spec).tunes_layouts() || tune.has_parallel()) &&
      !is_private(metric.file(), spec) && !metric_file_in_checkpoints(metric, experiment.job())) {
    return bad_setting(key,
                       "trials that run at the same time could read each other's {}. Have the "
                       "command write it below {{output_dir}}, and name it so here; or set "
                       "tune.parallel to 1",
                       quote(metric.file()));
  }
  return {};
}

Result<> check_each(const std::string& key,
                    const google::protobuf::RepeatedPtrField<pb::Metric>& metrics,
                    const pb::RunSpec& spec) {
  std::int64_t ranks = 0;
  for (const pb::Group& group : groups_of(spec.experiment().job())) {
    ranks += std::int64_t{group.nodes().min()} * group.procs_per_node();
  }
  for (const pb::Metric& metric : metrics) {
    if (metric.name().empty() || (metric.has_step() && metric.step().empty())) {
      return bad_setting(key, "a name must not be empty");
    }
    if (metric.rank() >= ranks || metric.rank() < -ranks) {
      return bad_setting(key + ".rank", "the job has {}", count_of(ranks, "rank"));
    }
    if (const Result<> sound =
            metric.has_pattern() ? check_metric_pattern(metric.pattern()) : Result<>();
        !sound) {
      return bad_setting(key + ".pattern", "{}", sound.error().message);
    }
    if (metric.has_file()) {
      TRY(check_file(key + ".file", metric, spec));
    }
  }
  return {};
}

}  // namespace

void imply_goals(pb::RunSpec& spec, pb::Metric::Goal otherwise) {
  for (pb::Metric& metric : *spec.mutable_experiment()->mutable_tune()->mutable_metric()) {
    if (!metric.has_goal()) {
      metric.set_goal(known_goal(metric.name()).value_or(otherwise));
      spec.add_implied_goals(metric.name());
    }
  }
}

Result<> check_metrics(const pb::RunSpec& spec) {
  const pb::Experiment& experiment = spec.experiment();
  const pb::Tune& tune = experiment.tune();
  if (tune.metric().empty() && (tune.has_early_stop() || tune.has_trial_time() ||
                                traits_of(spec).needs_metric() || runs_best(tune))) {
    return bad_setting("tune.metric", "missing; add one such as {{name: loss, goal: minimize}}");
  }
  return check_each("tune.metric", tune.metric(), spec);
}

Result<> complete_recorded_metrics(pb::RunSpec& spec) {
  for (pb::Metric& metric : *spec.mutable_experiment()->mutable_metrics()) {
    if (std::ranges::count(spec.experiment().tune().metric(), metric.name(), &pb::Metric::name) >
        0) {
      return bad_setting("metrics", "{} is in tune.metric already", quote(metric.name()));
    }
    metric.set_goal(metric.has_goal() ? metric.goal()
                                      : known_goal(metric.name()).value_or(pb::Metric::MINIMIZE));
  }
  return check_each("metrics", spec.experiment().metrics(), spec);
}

}  // namespace troupe
