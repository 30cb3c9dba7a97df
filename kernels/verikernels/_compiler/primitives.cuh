// The names that generated code uses, as in primitives.py. A host compiler can build this file too.
#pragma once
#include "../_runtime/headers/splitmix.cuh"
#ifndef __CUDACC__
#include <string.h>
#endif

using float64 = double;
constexpr bool True = true, False = false;

template <class To, class From>
PORTABLE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

PORTABLE float64 as_float(int64 word) { return same_bits<float64>(word); }
PORTABLE int64 as_word(float64 x) { return same_bits<int64>(x); }
PORTABLE int64 magnitude(int64 n) { return n < 0 ? -n : n; }
PORTABLE float64 magnitude(float64 x) { return fabs(x); }
PORTABLE bool is_outside(uint64 place, uint64 length) { return place >= length; }
PORTABLE float64 square_root(float64 x) { return sqrt(x); }

template <class T>
PORTABLE T pick(bool test, T first, T second) { return test ? first : second; }

// These follow Python: the quotient is rounded down, so the remainder has the divisor's sign.
PORTABLE int64 floor_divide(int64 a, int64 b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
PORTABLE int64 modulo(int64 a, int64 b) { return a - floor_divide(a, b) * b; }

PORTABLE float64 modulo(float64 a, float64 b) {
  const float64 rest = fmod(a, b);
  return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// The quotient would be a whole number without rounding error, so the last line rounds it to the nearest one.
PORTABLE float64 floor_divide(float64 a, float64 b) {
  const float64 rest = fmod(a, b), quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  return quotient == 0 ? copysign(0.0, a / b) : floor(quotient) + (quotient - floor(quotient) > 0.5);
}

// As in primitives.py, the library is called only for the floats that are not normal.
PORTABLE int exponent_field(float64 x) { return int(as_word(x) >> 52) & 2047; }
PORTABLE bool is_normal(float64 x) { return unsigned(exponent_field(x) - 1) < 2046; }

PORTABLE float64 mantissa_of(float64 x) {
  int exponent;
  return is_normal(x) ? as_float((as_word(x) & ~(2047LL << 52)) | 1022LL << 52) : frexp(x, &exponent);
}

PORTABLE int64 exponent_of(float64 x) {
  if (is_normal(x)) return exponent_field(x) - 1022;
  int exponent;
  frexp(x, &exponent);
  return magnitude(x) < INF ? exponent : 0;
}

PORTABLE float64 scaled(float64 x, int64 exponent) {
  if (exponent > -1023 && exponent <= 1023) return x * as_float((exponent + 1023) << 52);
  return ldexp(x, int(exponent > 4096 ? 4096 : exponent < -4096 ? -4096 : exponent));
}

PORTABLE int64 stepped(uint64 stream) { return stream + SPLITMIX_STEP; }
