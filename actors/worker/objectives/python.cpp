#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "actors/base/hash.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/base/text.hpp"
#include "actors/process/losses.hpp"
#include "actors/process/python/interpreter.hpp"
#include "actors/worker/objectives/items.hpp"
#include "actors/worker/objectives/objectives.hpp"
#include "messages/parts.pb.h"
#include "troupe/objective.hpp"

namespace troupe {
namespace {

/// Memory shared with the interpreter; _objective.py lays it out the same way. Python works
/// through many vectors for one request, and notes its progress here. So an evaluation costs no
/// system call, yet a crash or a timeout is pinned on the right one.
class Exchange {
public:
  static Result<std::unique_ptr<Exchange>> create(std::size_t dimension) {
    constexpr std::size_t preferred_floats = std::size_t{1} << 20;
    auto exchange = std::make_unique<Exchange>(
        dimension, std::clamp<std::size_t>(preferred_floats / dimension, 1, 256));
    const int fd = exchange->memory_.get();
    void* base = fd >= 0 && ::ftruncate(fd, static_cast<off_t>(exchange->size())) == 0
                     ? ::mmap(nullptr, exchange->size(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                     : MAP_FAILED;
    if (base == MAP_FAILED) {
      return system_failure("cannot create shared memory");
    }
    exchange->words_ = static_cast<std::int64_t*>(base);
    return exchange;
  }

  Exchange(std::size_t dimension, std::size_t slots) : dimension_(dimension), slots_(slots) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    if (words_ != nullptr) {
      ::munmap(words_, size());
    }
  }

  [[nodiscard]] int fd() const { return memory_.get(); }
  [[nodiscard]] std::size_t slots() const { return slots_; }

  void begin() {
    words_[0] = 0;
    words_[1] = std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  }
  [[nodiscard]] std::size_t finished() const { return static_cast<std::size_t>(word(0)); }
  /// When the current evaluation began. Python's monotonic clock is ours.
  [[nodiscard]] Instant started() const { return Instant(std::chrono::nanoseconds(word(1))); }

  void set_seed(std::size_t slot, std::uint32_t seed) { words_[2 + slot] = seed; }
  [[nodiscard]] double reward(std::size_t slot) const {
    return std::bit_cast<double>(word(2 + slots_ + slot));
  }
  std::span<float> vector(std::size_t slot) {
    return {reinterpret_cast<float*>(words_ + 2 + 2 * slots_) + slot * dimension_, dimension_};
  }

private:
  [[nodiscard]] std::int64_t word(std::size_t index) const {
    return std::atomic_ref(words_[index]).load();
  }
  [[nodiscard]] std::size_t size() const { return 16 + slots_ * (16 + dimension_ * sizeof(float)); }

  Fd memory_{::memfd_create("troupe-vectors", MFD_CLOEXEC)};
  std::int64_t* words_ = nullptr;
  std::size_t dimension_;
  std::size_t slots_;
};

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

class PythonObjective final : public Objective {
public:
  explicit PythonObjective(pb::PythonParams params) : params_(std::move(params)) {}

  [[nodiscard]] std::size_t dimension() const override { return params_.dimension(); }
  [[nodiscard]] bool has_report() const override { return params_.has_report(); }
  [[nodiscard]] std::size_t observation_size() const override { return params_.observations(); }

  [[nodiscard]] Result<std::vector<Item>> corpus(const Path& folder) const override {
    return list_items(folder, params_.items());
  }

  [[nodiscard]] std::vector<Source> sources(const Path& folder) const override {
    return python_sources(folder, references(params_));
  }

  Result<> prepare(const Workplace& workplace) override {
    workplace_ = &workplace;
    exchange_ = TRY(Exchange::create(dimension()));
    python_ = std::make_unique<Interpreter>(workplace);
    return set_up();
  }

  void evaluate(const Candidates& candidates, Rewards& rewards) override {
    if (params_.has_observations()) {
      candidates.fill(0, 0, exchange_->vector(0));
      rewards.push_back(call_once("evaluate_one", {candidates.seed(0)}));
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
    auto reply = python_->call("evaluate", nlohmann::json::array({count}), [this] {
      return evaluation_deadline(*workplace_, exchange_->started());
    });
    const std::size_t finished = std::min(exchange_->finished(), count);
    for (std::size_t i = 0; i < finished; ++i) {
      rewards.emplace_back(exchange_->reward(i));
    }
    if (!reply && finished < count) {
      rewards.emplace_back(Failure(std::move(reply.error())));
    }
  }

  Result<double> cost(std::span<const float> x, const std::string& item,
                      std::uint32_t seed) override {
    std::ranges::copy(x, exchange_->vector(0).begin());
    return call_once("evaluate_one", {seed, to_hex(item)});
  }

  Result<double> baseline(const std::string& item) override {
    return params_.has_baseline() ? call_once("baseline", {to_hex(item)})
                                  : Objective::baseline(item);
  }

  Result<std::vector<Figure>> report(std::span<const float> parameters) override {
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

private:
  /// The slower way, for evaluations that take an item or return what they observed. An item's name
  /// travels in hex, since a file's name need not be UTF-8.
  Result<double> call_once(std::string_view method, const std::vector<nlohmann::json>& arguments) {
    TRY(revive());
    TRY(send_statistics());
    const Instant deadline = evaluation_deadline(*workplace_, Clock::now());
    const auto seen = TRY(python_->call(method, arguments, [deadline] { return deadline; }));
    if (!seen.is_null()) {
      normalizer().record(Moments{seen.at(0), seen.at(1), seen.at(2)});
    }
    return exchange_->reward(0);
  }

  Result<> send_statistics() {
    auto rows = shifts_and_factors(normalizer().statistics(), observation_size());
    if (rows != sent_statistics_) {
      const Instant deadline = setup_deadline();
      TRY(python_->call("use_statistics", nlohmann::json::array({rows}),
                        [deadline] { return deadline; }));
      sent_statistics_ = std::move(rows);
    }
    return {};
  }

  [[nodiscard]] Instant setup_deadline() const {
    return Clock::now() + from_seconds(params_.setup_timeout());
  }

  template <class T>
  Result<T> within_setup_limit(std::string_view what, Result<T> result) const {
    if (!result && python_->timed_out()) {
      return fail("{} timed out after {} (the objective's setup_timeout)", what,
                  format_seconds(params_.setup_timeout()));
    }
    return result;
  }

  Result<> set_up() {
    const Instant deadline = setup_deadline();
    sent_statistics_.clear();
    nlohmann::json request{{"dimension", dimension()},
                           {"slots", exchange_->slots()},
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

  /// Replaces an interpreter that crashed or was stopped.
  Result<> revive() {
    Result<> ready = python_->alive() ? Result<>() : set_up();
    if (!ready) {
      ready.error().fault = Fault::lost;
    }
    return ready;
  }

  pb::PythonParams params_;
  const Workplace* workplace_ = nullptr;
  std::unique_ptr<Exchange> exchange_;
  std::unique_ptr<Interpreter> python_;
  std::vector<float> sent_statistics_;
};

}  // namespace

void register_python_objective(Registry& registry) {
  registry.add<Objective, pb::PythonParams>(
      "python", [](const pb::PythonParams& params) -> Result<std::unique_ptr<Objective>> {
        TRY(validate(params));
        return std::make_unique<PythonObjective>(params);
      });
}

}  // namespace troupe
