// The covariance matrix adaptation evolution strategy, with the positive weights and the rates of
// Hansen, "The CMA Evolution Strategy: A Tutorial" (2016). The diagonal form learns faster, as in
// Ros and Hansen, "A Simple Modification in CMA-ES Achieving Linear Time and Space Complexity".
//
// Candidates are center + sigma * root * z, where root is the covariance's symmetric square root.
// So the whitened step, which adapts sigma, is simply the weighted mean of the z.

#include "actors/trainer/strategies/linear_algebra.hpp"
#include "actors/trainer/strategies/self_adapting.hpp"
#include "messages/strategies.pb.h"

namespace troupe {
namespace {

constexpr std::size_t largest_full_by_default = 100;
/// The root travels with every batch.
constexpr std::size_t largest_full = 500;
/// The root is float32, whose precision is about the square root of this.
constexpr double max_condition = 1e13;

template <class Field>
auto view(Field* field) {
  return std::span(field->mutable_data(), static_cast<std::size_t>(field->size()));
}

/// These depend on the weights, and so on how many candidates survived.
struct Rates {
  Rates(double n, double effective, bool full)
      : selected(effective),
        sigma_path((effective + 2) / (n + effective + 5)),
        damping(1 + 2 * std::max(0.0, std::sqrt((effective - 1) / (n + 1)) - 1) + sigma_path),
        covariance_path((4 + effective / n) / (n + 4 + 2 * effective / n)) {
    const double speed = full ? 1 : (n + 2) / 3;
    rank_one = speed * 2 / ((n + 1.3) * (n + 1.3) + effective);
    const double learnt = std::max(0.0, effective - 2 + 1 / effective);
    rank_many = std::min(0.99 - rank_one, speed * 2 * learnt / ((n + 2) * (n + 2) + effective));
  }

  double selected;
  double sigma_path;
  double damping;
  double covariance_path;
  double rank_one;
  double rank_many;
};

class CmaEs final : public SelfAdapting {
public:
  explicit CmaEs(const pb::CmaEsParams& params) : covariance_(params.covariance()) {}

  [[nodiscard]] Result<> check(std::size_t dimension, std::size_t population) const override {
    if (covariance_ == pb::CmaEsParams::FULL && dimension > largest_full) {
      return bad_setting("strategy.params.covariance",
                         "'full' is limited to {} parameters, and there are {}; use 'diagonal'",
                         largest_full, dimension);
    }
    return SelfAdapting::check(dimension, population);
  }

  void start(const pb::Train& train, std::span<const float> center,
             std::string_view saved) override {
    n_ = center.size();
    first_sigma_ = train.sigma();
    full_ = n_ > 1 && (covariance_ == pb::CmaEsParams::FULL ||
                       (covariance_ == pb::CmaEsParams::AUTO && n_ <= largest_full_by_default));
    const auto entries = static_cast<int>(full_ ? n_ * n_ : n_);
    state_.ParseFromArray(saved.data(), static_cast<int>(saved.size()));
    if (state_.covariance_size() != entries) {
      state_.Clear();
      state_.set_sigma(std::clamp(train.sigma(), least_deviation, most_deviation));
      state_.mutable_sigma_path()->Resize(static_cast<int>(n_), 0);
      state_.mutable_covariance_path()->Resize(static_cast<int>(n_), 0);
      state_.mutable_covariance()->Resize(entries, 0);
      for (std::size_t i = 0; i < n_; ++i) {
        variance(i) = 1;
      }
    }
    if (state_.root().empty()) {
      take_root();
    } else {
      root_ = std::make_shared<std::vector<float>>(state_.root().begin(), state_.root().end());
    }
  }

  void ask(Parameters& parameters) const override {
    parameters.sigma = static_cast<float>(state_.sigma());
    parameters.spread = root_;
    parameters.antithetic = false;
  }

  void tell(const Generation& generation, std::span<float> center) override {
    const Survivors survivors(generation.rewards, false);
    const double wider = widening(survivors, state_.sigma(), first_sigma_);
    // Equal rewards select nothing. The mean of all candidates would be a step at random.
    if (std::ranges::min(survivors.values) == std::ranges::max(survivors.values)) {
      state_.set_sigma(std::min(state_.sigma() * portable::exp(wider), most_deviation));
      return;
    }
    const std::vector<double> weights =
        weights_by_rank(survivors.values, logarithmic_weights(survivors.values.size(), 1));
    const Rates rates(static_cast<double>(n_), 1 / dot(weights, weights), full_);
    const std::span<double> covariance = view(state_.mutable_covariance());
    for (double& entry : covariance) {
      entry *= 1 - rates.rank_one - rates.rank_many;
    }

    std::vector<double> z(n_);
    std::vector<double> mean_z(n_);
    for (std::size_t k = 0; k < weights.size(); ++k) {
      if (weights[k] > 0) {
        generation.directions.read(generation.number, survivors.directions[k], z);
        for (std::size_t i = 0; i < n_; ++i) {
          mean_z[i] += weights[k] * z[i];
        }
        add_square(rates.rank_many * weights[k], times_root(z));
      }
    }
    const std::vector<double> step = times_root(mean_z);
    for (std::size_t i = 0; i < n_; ++i) {
      center[i] += static_cast<float>(state_.sigma() * step[i]);
    }

    state_.set_updates(state_.updates() + 1);
    const double path_length = extend_sigma_path(rates, mean_z);
    extend_covariance_path(rates, step, path_length);
    const double growth = std::min(1.0, rates.sigma_path / rates.damping * (path_length - 1));
    state_.set_sigma(state_.sigma() * portable::exp(growth + wider));
    // A decomposition costs n^3, and the matrix moves little in this many generations.
    const double interval = 1 / (10 * static_cast<double>(n_) * (rates.rank_one + rates.rank_many));
    if (!full_ || state_.updates() % (1 + static_cast<std::uint64_t>(interval)) == 0) {
      take_root();
    }
  }

  [[nodiscard]] std::string save() const override { return state_.SerializeAsString(); }

private:
  double& variance(std::size_t i) {
    return view(state_.mutable_covariance())[full_ ? i * (n_ + 1) : i];
  }

  [[nodiscard]] std::vector<double> times_root(const std::vector<double>& z) const {
    std::vector<double> product(n_);
    for (std::size_t i = 0; i < n_; ++i) {
      for (std::size_t j = full_ ? 0 : i; j < (full_ ? n_ : i + 1); ++j) {
        product[i] += static_cast<double>((*root_)[full_ ? i * n_ + j : i]) * z[j];
      }
    }
    return product;
  }

  /// covariance += weight * y * y'
  void add_square(double weight, std::span<const double> y) {
    const std::span<double> covariance = view(state_.mutable_covariance());
    for (std::size_t i = 0; i < n_; ++i) {
      for (std::size_t j = full_ ? 0 : i; j < (full_ ? n_ : i + 1); ++j) {
        covariance[full_ ? i * n_ + j : i] += weight * (y[i] * y[j]);
      }
    }
  }

  static void extend(std::span<double> path, double rate, double gain,
                     const std::vector<double>& step) {
    const double factor = std::sqrt(rate * (2 - rate) * gain);
    for (std::size_t i = 0; i < path.size(); ++i) {
      path[i] = (1 - rate) * path[i] + factor * step[i];
    }
  }

  /// Returns the path's length, over the length that random selection would give it.
  double extend_sigma_path(const Rates& rates, const std::vector<double>& mean_z) {
    const std::span<double> path = view(state_.mutable_sigma_path());
    extend(path, rates.sigma_path, rates.selected, mean_z);
    const auto n = static_cast<double>(n_);
    return std::sqrt(dot(path, path)) / (std::sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n)));
  }

  /// The path stalls while sigma is far too small, or the covariance would grow in its place.
  void extend_covariance_path(const Rates& rates, const std::vector<double>& step,
                              double sigma_path_length) {
    const double settled = 1 - portable::power(1 - rates.sigma_path, 2 * state_.updates());
    const bool stalls =
        sigma_path_length / std::sqrt(settled) >= 1.4 + 2 / (static_cast<double>(n_) + 1);
    const std::span<double> path = view(state_.mutable_covariance_path());
    extend(path, rates.covariance_path, stalls ? 0 : rates.selected, step);
    if (stalls) {
      const double regained = rates.rank_one * rates.covariance_path * (2 - rates.covariance_path);
      for (double& entry : view(state_.mutable_covariance())) {
        entry *= 1 + regained;
      }
    }
    add_square(rates.rank_one, path);
  }

  /// Moves the covariance's scale into sigma first, so that neither drifts out of range.
  void take_root() {
    double largest = 0;
    for (std::size_t i = 0; i < n_; ++i) {
      largest = std::max(largest, variance(i));
    }
    const std::span<double> covariance = view(state_.mutable_covariance());
    for (double& entry : covariance) {
      entry /= largest;
    }
    for (double& entry : view(state_.mutable_covariance_path())) {
      entry /= std::sqrt(largest);
    }
    state_.set_sigma(
        std::clamp(state_.sigma() * std::sqrt(largest), least_deviation, most_deviation));

    auto root = std::make_shared<std::vector<float>>(covariance.size());
    if (full_) {
      Matrix matrix(n_, n_);
      std::ranges::copy(covariance, matrix.values.begin());
      std::ranges::transform(square_root(matrix, max_condition).values, root->begin(),
                             [](double entry) { return static_cast<float>(entry); });
      std::ranges::copy(matrix.values, covariance.begin());
      state_.mutable_root()->Assign(root->begin(), root->end());
    } else {
      for (std::size_t i = 0; i < n_; ++i) {
        covariance[i] = std::max(covariance[i], 1 / (max_condition * max_condition));
        (*root)[i] = static_cast<float>(std::sqrt(covariance[i]));
      }
    }
    root_ = std::move(root);
  }

  pb::CmaEsParams::Covariance covariance_;
  std::size_t n_ = 0;
  double first_sigma_ = 0;
  bool full_ = false;
  pb::CmaEsState state_;
  std::shared_ptr<const std::vector<float>> root_;
};

}  // namespace

void register_cma_es(Registry& registry) {
  registry.add<Strategy, pb::CmaEsParams, CmaEs>("cma_es");
}

}  // namespace troupe
