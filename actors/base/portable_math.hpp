#pragma once

// glibc's pow, exp, log and cos choose their code by the CPU, and differ in the last bit. These use
// only operations that IEEE 754 fixes, and are within a few units in the last place.

#include <cmath>
#include <cstdint>
#include <numbers>

namespace troupe::portable {

inline double power(double base, std::uint64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    result *= exponent % 2 == 1 ? base : 1;
  }
  return result;
}

/// For x > 0, from the series of 2 atanh((m - 1) / (m + 1)) for its mantissa m in [1, 2).
inline double log(double x) {
  int exponent = 0;
  const double mantissa = 2 * std::frexp(x, &exponent);
  const double ratio = (mantissa - 1) / (mantissa + 1);
  double sum = 0;
  for (int odd = 39; odd > 0; odd -= 2) {
    sum = sum * ratio * ratio + 1.0 / odd;
  }
  return (exponent - 1) * std::numbers::ln2 + 2 * ratio * sum;
}

/// For |x| < 700, as 2^k exp(r) with |r| <= ln(2) / 2.
inline double exp(double x) {
  const double halvings = std::round(x / std::numbers::ln2);
  // ln 2 in two parts, of which the first times `halvings` is exact.
  const double rest = x - halvings * 0x1.62e42fee00000p-1 - halvings * 0x1.a39ef35793c76p-33;
  double sum = 1;
  for (int order = 14; order > 0; --order) {
    sum = 1 + sum * rest / order;
  }
  return std::ldexp(sum, static_cast<int>(halvings));
}

/// (1 + cos(pi x)) / 2 for x in [0, 1], as sin^2(pi (1 - x) / 2), which is exact at its zero.
inline double half_cosine(double x) {
  if (x == 0) {
    return 1;
  }
  const double angle = std::numbers::pi / 2 * (1 - x);
  double sum = 1;
  for (int odd = 25; odd > 1; odd -= 2) {
    sum = 1 - sum * angle * angle / (odd * (odd - 1));
  }
  return angle * sum * angle * sum;
}

}  // namespace troupe::portable
