// The inverse normal CDF, by Wichura's AS 241 (1988). normal.py has the same operations in the same order,
// and the logarithm is our own, so both back ends give the same bits. Every multiply-add is explicit.
#pragma once

namespace ranlux {

// The highest power's coefficient comes first.
template <class... Rest>
__device__ __forceinline__ double horner(double x, double sum, Rest... coefficients) {
  ((sum = fma(sum, x, coefficients)), ...);
  return sum;
}

// From 2 atanh((f - 1) / (f + 1)), where p = f 2^e and f lies between sqrt(1/2) and sqrt(2).
__device__ __forceinline__ double minus_log(double p) {
  const long long bits = __double_as_longlong(p), e = (bits - 0x3fe6a09e667f3bcdLL) >> 52;
  const double f = __longlong_as_double(bits - e * (1LL << 52)), s = (f - 1) / (f + 1);
  const double series = horner(s * s, 2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3, 2.);
  return fma(double(-e), 0.6931471805599453, -s * series);
}

// a / b for operands far from the ends of float64's range. These are the steps of CUDA's own division, which
// rounds correctly, without its branch for other operands. So many can be in flight at once.
__device__ __forceinline__ double quotient(double a, double b) {
#ifdef __CUDA_ARCH__
  double inverse;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(b));
  inverse = __hiloint2double(__double2hiint(inverse), 1);
  const double error = fma(-b, inverse, 1.0);
  inverse = fma(inverse, fma(error, error, error), inverse);
  inverse = fma(inverse, fma(-b, inverse, 1.0), inverse);
  const double guess = a * inverse;
  return fma(inverse, fma(-b, guess, a), guess);
#else
  return a / b;
#endif
}

// The chance (output + 1/2) * unit, less 1/2. Below 2^52, an integer's bits are the mantissa of 2^52 plus it.
__device__ __forceinline__ double from_middle(unsigned long long output, double unit) {
  return fma(__longlong_as_double(0x4330000000000000LL | output) - (0x1p52 - 0.5), unit, -0.5);
}

__device__ __forceinline__ bool is_central(double q) { return fabs(q) <= 0.425; }

__device__ __forceinline__ double central_normal(double q) {
  const double r = fma(-q, q, 0.180625);
  return quotient(q * horner(r, 2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987,
                             13731.69376550946, 1971.5909503065513, 133.14166789178438, 3.3871328727963665),
                  horner(r, 5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597,
                         5394.196021424751, 687.1870074920579, 42.31333070160091, 1.0));
}

static __device__ __noinline__ double tail_normal(double q) {
  const double r = sqrt(minus_log(0.5 - fabs(q)));
  const double x = r <= 5 ? horner(r - 1.6, 0.0007745450142783414, 0.022723844989269184, 0.2417807251774506,
                                   1.2704582524523684, 3.6478483247632045, 5.769497221460691,
                                   4.630337846156546, 1.4234371107496835) /
                            horner(r - 1.6, 1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457,
                                   0.14810397642748008, 0.6897673349851, 1.6763848301838038,
                                   2.053191626637759, 1.0)
                          : horner(r - 5, 2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784,
                                   0.026532189526576124, 0.29656057182850487, 1.7848265399172913,
                                   5.463784911164114, 6.657904643501103) /
                            horner(r - 5, 2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05,
                                   0.0007868691311456133, 0.014875361290850615, 0.1369298809227358,
                                   0.599832206555888, 1.0);
  return q < 0 ? -x : x;
}

// The number below which a normal lies with chance (output + 1/2) * unit.
__device__ __forceinline__ double normal_of(unsigned long long output, double unit) {
  const double q = from_middle(output, unit);
  return is_central(q) ? central_normal(q) : tail_normal(q);
}

}  // namespace ranlux
