// Signed 128-bit integers, as in int128.py.
#pragma once
#include "common.cuh"

struct Wide {
  uint64 low;
  int64 high;
};

PORTABLE Wide times(int64 a, int64 b) {
#ifdef __CUDACC__
  return {uint64(a) * uint64(b), __mul64hi(a, b)};
#else
  return {uint64(a) * uint64(b), int64(__int128(a) * b >> 64)};
#endif
}

PORTABLE Wide operator+(Wide a, Wide b) { return {a.low + b.low, a.high + b.high + (a.low + b.low < a.low)}; }
PORTABLE Wide operator-(Wide a, Wide b) { return {a.low - b.low, a.high - b.high - (a.low < b.low)}; }
PORTABLE bool operator<(Wide a, Wide b) { return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low)); }
PORTABLE bool operator<=(Wide a, Wide b) { return !(b < a); }
PORTABLE bool is_negative(Wide a) { return a.high < 0; }
PORTABLE Wide positive_part(Wide a) { return is_negative(a) ? Wide{} : a; }

// Converts to a double, with a relative error of at most 2^-51.
PORTABLE double rounded(Wide a) {
  const Wide size = is_negative(a) ? Wide{} - a : a;
  const double value = double(size.high << 1 | int64(size.low >> 63)) * 0x1p63 + double(int64(size.low << 1 >> 1));
  return is_negative(a) ? -value : value;
}

// Divides, rounding down, and clamps the result to the range from 0 to 2^62 - 1.
PORTABLE int64 quotient(Wide a, int64 divisor) {
  int64 found = 0;
#pragma unroll 1
  for (int64 bit = 1LL << 61; bit; bit /= 2)
    if (times(found | bit, divisor) <= a) found |= bit;
  return found;
}

PORTABLE int64 common_divisor(int64 a, int64 b) {
  while (b && a != 1) {
    const int64 rest = a % b;
    a = b, b = rest;
  }
  return a;
}
