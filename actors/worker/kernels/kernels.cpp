#include "actors/worker/kernels/kernels.hpp"

#include <algorithm>
#include <array>

#include "actors/worker/kernels/instruction_set.hpp"

#define HWY_DISABLED_TARGETS HWY_SSSE3
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "actors/worker/kernels/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Calls `body(tag, index)` for whole vectors, then for each element that is left.
template <class Body>
HWY_INLINE void for_each_vector(std::size_t count, const Body& body) {
  const hn::ScalableTag<float> whole;
  const std::size_t lanes = hn::Lanes(whole);
  std::size_t i = 0;
  HWY_UNROLL(4)
  for (; i + lanes <= count; i += lanes) {
    body(whole, i);
  }
  for (; i < count; ++i) {
    body(hn::CappedTag<float, 1>(), i);
  }
}

template <class D>
HWY_INLINE auto load_term(D d, noise::Term term, std::size_t i) {
  const auto entries = hn::LoadU(hn::Rebind<std::int16_t, D>(), term.entries + i);
  return hn::Mul(hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), entries)),
                 hn::Set(d, term.factor));
}

/// keep * average + gain * sample
template <class D, class V>
HWY_INLINE V decay(D d, float keep, V average, float gain, V sample) {
  return hn::Add(hn::Mul(hn::Set(d, keep), average), hn::Mul(hn::Set(d, gain), sample));
}

// A sum has this many partial sums on every target, however many of them fit in one vector.
constexpr std::size_t partial_sums = 16;
// Four terms are added as a tree before they join a partial sum, to hide the adder's latency.
constexpr std::size_t group_size = 4 * partial_sums;

/// Adds `term(tag, x + i)` for i < count. A term may read `lookahead` elements past its own.
template <std::size_t lookahead, class Term>
HWY_INLINE double sum_over(const float* x, std::size_t count, const Term& term) {
  const hn::CappedTag<float, partial_sums> d;
  const std::size_t whole = count - count % group_size;
  std::array<float, group_size + lookahead> rest{};
  std::copy(x + whole, x + count + lookahead, rest.data());

  std::array<float, partial_sums> sums{};
  for (std::size_t lane = 0; lane < partial_sums; lane += hn::Lanes(d)) {
    const auto group = [&](const auto& at) HWY_ATTR {
      return hn::Add(hn::Add(at(lane), at(lane + partial_sums)),
                     hn::Add(at(lane + 2 * partial_sums), at(lane + 3 * partial_sums)));
    };
    auto sum = hn::Zero(d);
    for (const float* start = x; start != x + whole; start += group_size) {
      sum = hn::Add(sum, group([&](std::size_t i) HWY_ATTR { return term(d, start + i); }));
    }
    if (whole != count) {
      sum = hn::Add(sum, group([&](std::size_t i) HWY_ATTR {
                      const std::size_t present = count - whole - std::min(i, count - whole);
                      return hn::IfThenElseZero(hn::FirstN(d, present), term(d, rest.data() + i));
                    }));
    }
    hn::StoreU(sum, d, sums.data() + lane);
  }
  std::array<double, 4> quarters{};
  for (std::size_t i = 0; i < partial_sums; ++i) {
    quarters[i % 4] += static_cast<double>(sums[i]);
  }
  return (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]);
}

}  // namespace

HWY_FLATTEN void perturb(const float* center, noise::Term term, std::span<float> out) {
  for_each_vector(out.size(), [=](auto d, std::size_t i) HWY_ATTR {
    hn::StoreU(hn::Add(hn::LoadU(d, center + i), load_term(d, term, i)), d, out.data() + i);
  });
}

HWY_FLATTEN void perturb_scaled(const float* center, const float* scale, noise::Term term,
                                std::span<float> out) {
  for_each_vector(out.size(), [=](auto d, std::size_t i) HWY_ATTR {
    const auto step = hn::Mul(hn::LoadU(d, scale + i), load_term(d, term, i));
    hn::StoreU(hn::Add(hn::LoadU(d, center + i), step), d, out.data() + i);
  });
}

HWY_FLATTEN void sum_terms(std::span<const noise::Term> terms, std::span<float> out) {
  std::ranges::fill(out, 0.0F);
  // Four terms for each pass over `out`, still added one after another.
  for (; terms.size() >= 4; terms = terms.subspan(4)) {
    const std::array four{terms[0], terms[1], terms[2], terms[3]};
    for_each_vector(out.size(), [=](auto d, std::size_t i) HWY_ATTR {
      auto sum = hn::Add(hn::LoadU(d, out.data() + i), load_term(d, four[0], i));
      sum = hn::Add(sum, load_term(d, four[1], i));
      sum = hn::Add(sum, load_term(d, four[2], i));
      hn::StoreU(hn::Add(sum, load_term(d, four[3], i)), d, out.data() + i);
    });
  }
  for (const noise::Term& term : terms) {
    perturb(out.data(), term, out);
  }
}

HWY_FLATTEN bool all_finite(std::span<const float> values) {
  bool finite = true;
  for_each_vector(values.size(), [&](auto d, std::size_t i) HWY_ATTR {
    finite &= hn::AllTrue(d, hn::IsFinite(hn::LoadU(d, values.data() + i)));
  });
  return finite;
}

HWY_FLATTEN void momentum_step(const MomentumStep& step, const float* gradient, float* velocity,
                               std::span<float> parameters) {
  for_each_vector(parameters.size(), [=](auto d, std::size_t i) HWY_ATTR {
    const auto v =
        decay(d, step.momentum, hn::LoadU(d, velocity + i), step.gain, hn::LoadU(d, gradient + i));
    hn::StoreU(v, d, velocity + i);
    float* at = parameters.data() + i;
    hn::StoreU(hn::Add(hn::LoadU(d, at), hn::Mul(hn::Set(d, step.rate), v)), d, at);
  });
}

HWY_FLATTEN void adam_step(const AdamStep& step, const float* gradient, float* first_moment,
                           float* second_moment, std::span<float> parameters) {
  for_each_vector(parameters.size(), [=](auto d, std::size_t i) HWY_ATTR {
    const auto g = hn::LoadU(d, gradient + i);
    const auto m = decay(d, step.beta1, hn::LoadU(d, first_moment + i), step.gain1, g);
    const auto v = decay(d, step.beta2, hn::LoadU(d, second_moment + i), step.gain2, hn::Mul(g, g));
    hn::StoreU(m, d, first_moment + i);
    hn::StoreU(v, d, second_moment + i);
    const auto move =
        hn::Div(hn::Mul(hn::Set(d, step.rate), m), hn::Add(hn::Sqrt(v), hn::Set(d, step.epsilon)));
    float* at = parameters.data() + i;
    hn::StoreU(hn::Add(hn::LoadU(d, at), move), d, at);
  });
}

HWY_FLATTEN double sphere(std::span<const float> x) {
  return sum_over<0>(x.data(), x.size(), [](auto d, const float* at) HWY_ATTR {
    const auto v = hn::LoadU(d, at);
    return hn::Mul(v, v);
  });
}

HWY_FLATTEN double rastrigin(std::span<const float> x) {
  return sum_over<0>(x.data(), x.size(), [](auto d, const float* at) HWY_ATTR {
    // 10 - 10 cos(2 pi x) = 20 sin^2(pi r), where r is x less the nearest integer. The polynomial
    // is a minimax fit of sqrt(20) sin(pi r) on |r| <= 1/2, good to 1e-6 of its value.
    const auto v = hn::LoadU(d, at);
    const auto r = hn::Sub(v, hn::Round(v));
    const auto r2 = hn::Mul(r, r);
    auto sine = hn::Add(hn::Mul(hn::Set(d, -2.4972217F), r2), hn::Set(d, 11.375347F));
    sine = hn::Add(hn::Mul(sine, r2), hn::Set(d, -23.10917F));
    sine = hn::Mul(hn::Add(hn::Mul(sine, r2), hn::Set(d, 14.049616F)), r);
    return hn::Add(hn::Mul(v, v), hn::Mul(sine, sine));
  });
}

HWY_FLATTEN double rosenbrock(std::span<const float> x) {
  if (x.empty()) {
    return 0;
  }
  return sum_over<1>(x.data(), x.size() - 1, [](auto d, const float* at) HWY_ATTR {
    const auto v = hn::LoadU(d, at);
    const auto valley = hn::Sub(hn::LoadU(d, at + 1), hn::Mul(v, v));
    const auto offset = hn::Sub(hn::Set(d, 1.0F), v);
    return hn::Add(hn::Mul(hn::Set(d, 100.0F), hn::Mul(valley, valley)), hn::Mul(offset, offset));
  });
}

}  // namespace troupe::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels {

void perturb(const float* center, noise::Term term, std::span<float> out) {
  TROUPE_DISPATCH(perturb)(center, term, out);
}

void perturb_scaled(const float* center, const float* scale, noise::Term term,
                    std::span<float> out) {
  TROUPE_DISPATCH(perturb_scaled)(center, scale, term, out);
}

void sum_terms(std::span<const noise::Term> terms, std::span<float> out) {
  TROUPE_DISPATCH(sum_terms)(terms, out);
}

bool all_finite(std::span<const float> values) { return TROUPE_DISPATCH(all_finite)(values); }

void momentum_step(const MomentumStep& step, const float* gradient, float* velocity,
                   std::span<float> parameters) {
  TROUPE_DISPATCH(momentum_step)(step, gradient, velocity, parameters);
}

void adam_step(const AdamStep& step, const float* gradient, float* first_moment,
               float* second_moment, std::span<float> parameters) {
  TROUPE_DISPATCH(adam_step)(step, gradient, first_moment, second_moment, parameters);
}

double sphere(std::span<const float> x) { return TROUPE_DISPATCH(sphere)(x); }

double rastrigin(std::span<const float> x) { return TROUPE_DISPATCH(rastrigin)(x); }

double rosenbrock(std::span<const float> x) { return TROUPE_DISPATCH(rosenbrock)(x); }

}  // namespace troupe::kernels
#endif
