#include "apps/inlining/policy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "actors/base/portable_math.hpp"
#include "actors/base/text.hpp"
#include "actors/worker/kernels/noise.hpp"
#include "apps/inlining/features.hpp"

namespace troupe::inlining {
namespace {

/// In standard deviations. A rare feature would otherwise outvote all the rest.
constexpr float input_limit = 3;
constexpr std::size_t max_width = 4096;

/// sign(x) log(1 + |x|)
float compress(std::int64_t value) {
  const auto compute = [](double size) { return static_cast<float>(portable::log(1 + size)); };
  static const auto small = [&] {
    std::array<float, 1024> table{};
    for (std::size_t size = 0; size < table.size(); ++size) {
      table[size] = compute(static_cast<double>(size));
    }
    return table;
  }();
  const double size = std::abs(static_cast<double>(value));
  const float compressed =
      size < small.size() ? small[static_cast<std::size_t>(size)] : compute(size);
  return value < 0 ? -compressed : compressed;
}

/// Takes as many weights as there are inputs off the front.
float weigh(std::span<const float>& weights, const std::vector<float>& inputs) {
  const float sum = std::inner_product(inputs.begin(), inputs.end(), weights.begin(), 0.0F);
  weights = weights.subspan(inputs.size());
  return sum;
}

}  // namespace

Shape Shape::standard(std::vector<std::size_t> hidden) {
  return {standard_features(), std::move(hidden)};
}

std::string Shape::layout() const {
  return fmt::format("llvm_inlining hidden=[{}] features={}", fmt::join(hidden, ";"),
                     fmt::join(features, ","));
}

Result<Shape> Shape::parse(std::string_view layout) {
  const std::size_t open = layout.find('[') + 1;
  Shape shape{split(layout.substr(layout.rfind('=') + 1), ','), {}};
  for (const std::string& word : split(layout.substr(open, layout.find(']') - open), ';')) {
    const double width = parse_number(word).value_or(0);
    shape.hidden.push_back(width >= 1 && width <= max_width ? static_cast<std::size_t>(width) : 1);
  }
  if (shape.layout() != layout) {
    return fail("it was not trained by llvm_inlining");
  }
  return shape;
}

// The parameters: a bias and a weight for each feature. Then each hidden layer's weights by rows,
// and its biases. Last, a weight for each output of the last layer.
std::size_t Shape::dimension() const {
  std::size_t count = 1 + features.size();
  std::size_t inputs = features.size();
  for (const std::size_t width : hidden) {
    count += (inputs + 1) * width;
    inputs = width;
  }
  return hidden.empty() ? count : count + inputs;
}

void Shape::initialize(std::uint64_t seed, std::span<float> parameters) const {
  std::size_t inputs = features.size();
  parameters = parameters.subspan(1 + inputs);
  for (std::size_t layer = 0; layer < hidden.size(); inputs = hidden[layer++]) {
    noise::add_initial(seed, layer, 1 / std::sqrt(static_cast<float>(inputs)),
                       parameters.first(inputs * hidden[layer]));
    parameters = parameters.subspan((inputs + 1) * hidden[layer]);
  }
}

Policy::Policy(const Shape& shape, std::span<const float> parameters, Normalizer& normalizer)
    : shape_(shape),
      parameters_(parameters),
      normalizer_(normalizer),
      cost_place_(static_cast<std::size_t>(std::ranges::find(shape.features, cost_feature) -
                                           shape.features.begin())) {}

// The vote is the stronger, the further the cost is from breaking even. Small parameters then
// change only the close calls. Under an even vote, they change nothing until they change the
// clearest cases too, and training stalls.
float Policy::vote(std::span<const std::int64_t> values, bool by_default) const {
  constexpr float least = 0.01F;
  const float strength =
      cost_place_ < values.size()
          ? least + std::abs(compress(values[cost_place_]) - compress(break_even))
          : 1;
  return by_default ? strength : -strength;
}

bool Policy::inlines(std::span<const std::int64_t> values, bool by_default) {
  inputs_.resize(values.size());
  std::ranges::transform(values, inputs_.begin(), compress);
  normalizer_.normalize(inputs_);
  for (float& input : inputs_) {
    input = std::clamp(input, -input_limit, input_limit);
  }
  std::span<const float> weights = parameters_.subspan(1);
  const float score = vote(values, by_default) + parameters_[0] + weigh(weights, inputs_);
  for (const std::size_t width : shape_.hidden) {
    outputs_.resize(width);
    std::ranges::generate(outputs_, [&] { return weigh(weights, inputs_); });
    for (std::size_t i = 0; i < width; ++i) {
      outputs_[i] = std::max(0.0F, outputs_[i] + weights[i]);
    }
    weights = weights.subspan(width);
    inputs_.swap(outputs_);
  }
  return score + (shape_.hidden.empty() ? 0 : weigh(weights, inputs_)) > 0;
}

Result<SavedPolicy> SavedPolicy::read(const Path& file) {
  PolicyFile saved = TRY(read_policy(file, 0));
  const auto wrong = [&](const std::string& why) {
    return fail("cannot use {}: {}", file.string(), why);
  };
  if (saved.layout.empty()) {
    if (std::ranges::any_of(saved.parameters, [](float value) { return value != 0; })) {
      return wrong(
          "it does not say which features it is for; use a file that llvm_inlining's training "
          "saved, as it is");
    }
    return SavedPolicy{.shape = {}, .parameters = {0}};
  }
  auto shape = Shape::parse(saved.layout);
  if (!shape) {
    return wrong(shape.error().message);
  }
  if (saved.parameters.size() != shape->dimension() ||
      (saved.observations.count > 0 && saved.observations.mean.size() != shape->features.size())) {
    return wrong("its parameters do not fit the features that it lists");
  }
  SavedPolicy policy{std::move(*shape), std::move(saved.parameters)};
  policy.normalizer.use(std::move(saved.observations));
  return policy;
}

}  // namespace troupe::inlining
