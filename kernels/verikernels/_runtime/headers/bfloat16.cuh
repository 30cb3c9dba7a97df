// Numbers with a float's range and 8 bits of precision, alone and in pairs. NVRTC does not always find CUDA's own
// header for them. GPUs before Ampere work in float, and may round the last bit differently. NaN is not kept.
#pragma once
#include "common.cuh"

struct Bfloat {
  unsigned short bits;

  PORTABLE Bfloat(float x) : bits(__float_as_uint(x) + 0x8000 >> 16) {}
  PORTABLE operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

struct TwoBfloats {
  unsigned bits;

  TwoBfloats() = default;
  PORTABLE TwoBfloats(float first, float second)
      : bits(__byte_perm(__float_as_uint(first) + 0x8000, __float_as_uint(second) + 0x8000, 0x7632)) {}
  PORTABLE float first() const { return __uint_as_float(bits << 16); }
  PORTABLE float second() const { return __uint_as_float(bits & 0xffff0000); }
};

PORTABLE TwoBfloats multiply_add(TwoBfloats a, TwoBfloats b, TwoBfloats c) {
#if __CUDA_ARCH__ >= 800
  asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c.bits) : "r"(a.bits), "r"(b.bits));
  return c;
#else
  return {__fmaf_rn(a.first(), b.first(), c.first()), __fmaf_rn(a.second(), b.second(), c.second())};
#endif
}

PORTABLE TwoBfloats operator*(TwoBfloats a, TwoBfloats b) { return multiply_add(a, b, {}); }
