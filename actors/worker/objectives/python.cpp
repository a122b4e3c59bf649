#include "actors/worker/objectives/python.hpp"

#include <algorithm>
#include <cmath>

#include "actors/base/hash.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/base/text.hpp"
#include "actors/process/losses.hpp"
#include "actors/worker/objectives/items.hpp"
#include "actors/worker/objectives/objectives.hpp"

namespace troupe {
namespace {

/// The params that name Python code, by key.
PythonReferences references(const pb::PythonParams& params) {
  PythonReferences named;
  if (params.has_function()) {
    named.emplace_back("function", params.function());
  }
  if (params.has_factory()) {
    named.emplace_back("factory", params.factory());
  }
  if (params.has_report()) {
    named.emplace_back("report", params.report());
  }
  if (params.has_baseline()) {
    named.emplace_back("baseline", params.baseline());
  }
  return named;
}

Result<> validate(const pb::PythonParams& params) {
  if (params.has_function() == params.has_factory()) {
    return bad_setting(
        params.has_factory() ? "factory" : "function",
        "set exactly one of 'function' and 'factory', such as function: file.py:name");
  }
  if (params.has_args() && !params.has_factory()) {
    return bad_setting("args", "only a 'factory' takes arguments");
  }
  if (params.has_baseline() && params.items().empty()) {
    return bad_setting("baseline", "needs 'items' to be the baseline of");
  }
  for (const auto& [key, reference] : references(params)) {
    TRY(check_python_reference(key, reference));
  }
  return {};
}

}  // namespace

Result<std::vector<Item>> PythonObjective::corpus(const Path& folder) const {
  return list_items(folder, params_.items());
}

std::vector<Source> PythonObjective::sources(const Path& folder) const {
  return python_sources(folder, references(params_));
}

Result<> PythonObjective::prepare(const Workplace& workplace) {
  workplace_ = &workplace;
  exchange_ = TRY(Exchange::create(dimension()));
  python_ = std::make_unique<Interpreter>(workplace);
  return set_up();
}

void PythonObjective::evaluate(const Candidates& candidates, Rewards& rewards) {
  if (params_.has_observations()) {
    candidates.fill(0, 0, exchange_->vector(0));
    rewards.push_back(call_once("evaluate_one", {candidates.seed(0), validating()}));
    return;
  }
  if (Result<> revived = revive(); !revived) {
    rewards.emplace_back(Failure(std::move(revived.error())));
    return;
  }
  const std::size_t count = std::min(candidates.size(), exchange_->slots());
  for (std::size_t i = 0; i < count; ++i) {
    candidates.fill(i, 0, exchange_->vector(i));
    exchange_->set_seed(i, candidates.seed(i));
  }
  exchange_->begin();
  auto reply = python_->call("evaluate", {count, validating()}, [this] {
    return evaluation_deadline(*workplace_, exchange_->started());
  });
  const std::size_t finished = std::min(exchange_->finished(), count);
  for (std::size_t i = 0; i < finished; ++i) {
    rewards.emplace_back(exchange_->reward(i));
  }
  read_figures(finished);
  if (!reply && finished < count) {
    rewards.emplace_back(Failure(std::move(reply.error())));
  }
}

Result<double> PythonObjective::cost(std::span<const float> x, const std::string& item,
                                     std::uint32_t seed) {
  std::ranges::copy(x, exchange_->vector(0).begin());
  return call_once("evaluate_one", {seed, validating(), to_hex(item)});
}

Result<double> PythonObjective::baseline(const std::string& item) {
  return params_.has_baseline() ? call_once("baseline", {to_hex(item)}) : Objective::baseline(item);
}

Result<std::vector<Figure>> PythonObjective::report(std::span<const float> parameters) {
  TRY(revive());
  TRY(send_statistics());
  std::ranges::copy(parameters, exchange_->vector(0).begin());
  const Instant deadline = setup_deadline();
  const auto reply =
      TRY(within_setup_limit("the report", python_->call("report", nlohmann::json::array(),
                                                         [deadline] { return deadline; })));
  std::vector<Figure> figures;
  for (const auto& figure : reply) {
    figures.push_back({figure.at(0).get<std::string>(), figure.at(1).get<double>()});
  }
  return figures;
}

Result<double> PythonObjective::call_once(std::string_view method,
                                          const std::vector<nlohmann::json>& arguments) {
  TRY(revive());
  TRY(send_statistics());
  const Instant deadline = evaluation_deadline(*workplace_, Clock::now());
  const auto seen = TRY(python_->call(method, arguments, [deadline] { return deadline; }));
  for (const auto& summary : seen) {
    normalizer().record(Moments{summary.at(0), summary.at(1), summary.at(2)});
  }
  read_figures(1);
  return exchange_->reward(0);
}

void PythonObjective::read_figures(std::size_t count) {
  for (std::size_t slot = 0; slot < count; ++slot) {
    if (const std::string_view text = exchange_->figures(slot); !text.empty()) {
      for (const auto& pair : nlohmann::json::parse(text)) {
        add_figure(pair.at(0), pair.at(1).is_null() ? NAN : pair.at(1).get<double>(), slot);
      }
    }
  }
}

Result<> PythonObjective::send_statistics() {
  auto rows = shifts_and_factors(normalizer().statistics(), observation_size());
  if (rows != sent_statistics_) {
    const Instant deadline = setup_deadline();
    TRY(python_->call("use_statistics", nlohmann::json::array({rows}),
                      [deadline] { return deadline; }));
    sent_statistics_ = std::move(rows);
  }
  return {};
}

Instant PythonObjective::setup_deadline() const {
  return Clock::now() + from_seconds(params_.setup_timeout());
}

template <class T>
Result<T> PythonObjective::within_setup_limit(std::string_view what, Result<T> result) const {
  if (!result && python_->timed_out()) {
    return fail("{} timed out after {} (the objective's setup_timeout)", what,
                format_seconds(params_.setup_timeout()));
  }
  return result;
}

Result<> PythonObjective::set_up() {
  const Instant deadline = setup_deadline();
  sent_statistics_.clear();
  // A new interpreter does not know which slots its forerunner has left figures in.
  exchange_->clear_figures();
  nlohmann::json request{{"dimension", dimension()},
                         {"slots", exchange_->slots()},
                         {"key", params_.items().empty() ? "reward" : "cost"},
                         {"observations", observation_size()}};
  for (const auto& [key, reference] : references(params_)) {
    request[key] = reference;
  }
  request["args"] = nlohmann::json::parse(params_.has_args() ? params_.args() : "{}");
  return within_setup_limit("Python's set-up", python_->start({.command = params_.interpreter(),
                                                               .module = "_objective",
                                                               .settings = request,
                                                               .descriptors = {exchange_->fd()},
                                                               .needs_numpy = true},
                                                              deadline));
}

Result<> PythonObjective::revive() {
  Result<> ready = python_->alive() ? Result<>() : set_up();
  if (!ready) {
    ready.error().fault = Fault::lost;
  }
  return ready;
}

void register_python_objective(Registry& registry) {
  registry.add<Objective, pb::PythonParams>(
      "python", [](const pb::PythonParams& params) -> Result<std::unique_ptr<Objective>> {
        TRY(validate(params));
        return std::make_unique<PythonObjective>(params);
      });
}

}  // namespace troupe
