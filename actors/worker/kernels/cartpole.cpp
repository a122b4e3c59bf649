// The rules for equal bits in kernels.hpp hold here too.

#include "actors/worker/kernels/cartpole.hpp"

#include <initializer_list>
#include <numbers>

#include "actors/worker/kernels/instruction_set.hpp"

#define HWY_DISABLED_TARGETS HWY_SSSE3
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "actors/worker/kernels/cartpole.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::CappedTag<float, CartPoles::lanes>;
using V = hn::Vec<D>;
using Row = CartPoles::Row;

constexpr float gravity = 9.8F;
constexpr float pole_mass = 0.1F;
constexpr float total_mass = 1.1F;
constexpr float half_pole = 0.5F;
constexpr float force = 10.0F;
constexpr float time_step = 0.02F;
constexpr float max_position = 2.4F;
constexpr auto max_angle = static_cast<float>(12 * std::numbers::pi / 180);

HWY_INLINE V all(float value) { return hn::Set(D(), value); }

HWY_INLINE V load(const Row& row, std::size_t lane) { return hn::LoadU(D(), &row[lane]); }

HWY_INLINE void store(V value, Row& row, std::size_t lane) { hn::StoreU(value, D(), &row[lane]); }

/// The coefficients run from the highest power down.
template <class... Rest>
HWY_INLINE V polynomial(V x, float highest, Rest... rest) {
  V sum = all(highest);
  ((sum = hn::Add(hn::Mul(sum, x), all(rest))), ...);
  return sum;
}

/// The [9/8] Pade approximant, within 1e-5 everywhere. Min and Max would treat NaN unequally.
HWY_INLINE V tanh(V x) {
  const V limit = all(6.3F);
  x = hn::IfThenElse(hn::Lt(hn::Abs(x), limit), x,
                     hn::IfThenElse(hn::Lt(x, hn::Zero(D())), hn::Neg(limit), limit));
  const V x2 = hn::Mul(x, x);
  return hn::Div(hn::Mul(x, polynomial(x2, 1.0F, 990.0F, 135135.0F, 4729725.0F, 34459425.0F)),
                 polynomial(x2, 45.0F, 13860.0F, 945945.0F, 16216200.0F, 34459425.0F));
}

/// The force that each lane's policy chooses: to the right if its second output is the larger.
HWY_INLINE V push(CartPoles& carts, std::size_t lane) {
  const Row* weights = carts.parameters.data();
  const Row* in = carts.state.data();
  const std::size_t layers = carts.widths.size() - 1;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    const std::size_t inputs = carts.widths[layer];
    const std::size_t outputs = carts.widths[layer + 1];
    const Row* biases = weights + inputs * outputs;
    Row* out = carts.activations.data() + layer % 2 * (carts.activations.size() / 2);
    for (std::size_t o = 0; o < outputs; ++o) {
      V sum = load(biases[o], lane);
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < inputs; ++i) {
        sum = hn::Add(sum, hn::Mul(load(*weights++, lane), load(in[i], lane)));
      }
      store(sum, out[o], lane);
    }
    // A loop of its own, whose short independent turns the CPU can overlap.
    for (std::size_t o = 0; o < outputs && layer + 1 < layers; ++o) {
      store(tanh(load(out[o], lane)), out[o], lane);
    }
    weights += outputs;
    in = out;
  }
  return hn::IfThenElse(hn::Gt(load(in[1], lane), load(in[0], lane)), all(force), all(-force));
}

/// One Euler step. Returns whether a running episode ended.
HWY_INLINE bool step(CartPoles& carts, std::size_t lane) {
  const auto was_running = hn::Gt(load(carts.running, lane), hn::Zero(D()));
  if (hn::AllFalse(D(), was_running)) {
    return false;
  }
  const V applied = push(carts, lane);
  const V velocity = load(carts.state[1], lane);
  const V angle = load(carts.state[2], lane);
  const V spin = load(carts.state[3], lane);

  // Taylor series, exact to float precision within the 12 degrees that an episode allows.
  const V angle2 = hn::Mul(angle, angle);
  const V sine = hn::Mul(angle, polynomial(angle2, 1.0F / 120, -1.0F / 6, 1.0F));
  const V cosine = polynomial(angle2, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const V swing = hn::Mul(all(pole_mass * half_pole), hn::Mul(hn::Mul(spin, spin), sine));
  const V drive = hn::Mul(hn::Add(applied, swing), all(1 / total_mass));
  const V inertia =
      polynomial(hn::Mul(cosine, cosine), -half_pole * pole_mass / total_mass, half_pole * 4 / 3);
  const V spin_rate =
      hn::Div(hn::Sub(hn::Mul(all(gravity), sine), hn::Mul(cosine, drive)), inertia);
  const V acceleration =
      hn::Sub(drive, hn::Mul(all(pole_mass * half_pole / total_mass), hn::Mul(spin_rate, cosine)));

  const auto advance = [&](Row& row, V rate) HWY_ATTR {
    const V next =
        hn::Add(load(row, lane), hn::IfThenElseZero(was_running, hn::Mul(all(time_step), rate)));
    store(next, row, lane);
    return next;
  };
  const auto on_track = hn::Le(hn::Abs(advance(carts.state[0], velocity)), all(max_position));
  const auto upright = hn::Le(hn::Abs(advance(carts.state[2], spin)), all(max_angle));
  advance(carts.state[1], acceleration);
  advance(carts.state[3], spin_rate);
  const V steps = hn::Add(load(carts.steps, lane), load(carts.running, lane));
  store(steps, carts.steps, lane);

  const auto goes_on =
      hn::And(hn::And(on_track, upright), hn::Lt(steps, all(CartPoles::step_limit)));
  store(hn::IfThenElseZero(goes_on, load(carts.running, lane)), carts.running, lane);
  return !hn::AllFalse(D(), hn::AndNot(goes_on, was_running));
}

}  // namespace

HWY_FLATTEN void run_until_one_ends(CartPoles& carts) {
  for (bool ended = false; !ended;) {
    for (std::size_t lane = 0; lane < CartPoles::lanes; lane += hn::Lanes(D())) {
      ended |= step(carts, lane);
    }
  }
}

}  // namespace troupe::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels {

void run_until_one_ends(CartPoles& carts) { TROUPE_DISPATCH(run_until_one_ends)(carts); }

}  // namespace troupe::kernels
#endif
