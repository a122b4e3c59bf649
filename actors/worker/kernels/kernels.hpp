#pragma once

// Vector kernels, compiled for several instruction sets, of which the CPU's best is chosen.
//
// All targets must give the same bits. So a kernel uses only operations that IEEE 754 fixes (add,
// subtract, multiply, divide, square root, round, compare), fuses none of them, and adds in an
// order that does not depend on the number of lanes. That rules out Highway's MulAdd, SumOfLanes
// and math library, and glibc's too.

#include <span>

#include "actors/worker/kernels/noise.hpp"

namespace troupe::kernels {

/// out = center + term. `out` may be `center` itself.
void perturb(const float* center, noise::Term term, std::span<float> out);

/// out = center + scale * term, coordinate by coordinate.
void perturb_scaled(const float* center, const float* scale, noise::Term term,
                    std::span<float> out);

/// out = the terms added up, first to last.
void sum_terms(std::span<const noise::Term> terms, std::span<float> out);

bool all_finite(std::span<const float> values);

struct MomentumStep {
  float rate;
  float momentum;
  /// 1 - momentum, rounded once from the exact setting.
  float gain;
};

void momentum_step(const MomentumStep& step, const float* gradient, float* velocity,
                   std::span<float> parameters);

struct AdamStep {
  /// The learning rate with both bias corrections folded in.
  float rate;
  float beta1;
  float gain1;
  float beta2;
  float gain2;
  float epsilon;
};

void adam_step(const AdamStep& step, const float* gradient, float* first_moment,
               float* second_moment, std::span<float> parameters);

// The test functions are sums of one term for each coordinate, and for Rosenbrock's each but the
// last. Terms are added in float, so callers pass a block at a time and add the results in double.
double sphere(std::span<const float> x);
double rastrigin(std::span<const float> x);
double rosenbrock(std::span<const float> x);

}  // namespace troupe::kernels
