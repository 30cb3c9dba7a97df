// RANLUX's recurrence x[t] = x[t-10] - x[t-24] - borrow in base b = 2^24 (Marsaglia and Zaman; Luescher).
//
// The latest 24 digits are packed into 18 words, oldest lowest, so one subtraction takes 32 bits' worth of
// steps. A window W with borrow c stands for X = W - W / 2^336 + c, and a step divides X by b modulo
// m = b^24 - b^10 + 1, which gives jumps. A thread owns a window, in registers.
//
// Users' kernels include this, so it defines nothing outside the namespace and relies on no compiler option.
#pragma once

namespace ranlux {

using word = unsigned;
using wide = unsigned long long;
constexpr int WORDS = FROM_PYTHON(ranlux.problem.engines.WORDS);

// A chain of additions or subtractions. On the device its carry is the hardware's flag, so only one
// chain may be under way at a time.
#ifdef __CUDA_ARCH__
struct Chain {
  __device__ __forceinline__ void start_sum(word carry) { asm volatile("add.cc.u32 %0, %0, -1;" : "+r"(carry)); }
  __device__ __forceinline__ void start_difference(word borrow) { asm volatile("sub.cc.u32 %0, 0, %0;" : "+r"(borrow)); }
  __device__ __forceinline__ word add(word a, word b) {
    asm volatile("addc.cc.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  __device__ __forceinline__ word subtract(word a, word b) {
    asm volatile("subc.cc.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  __device__ __forceinline__ void add_product(bool starts, word a, word b, word &low, word &high) {
    if (starts) asm volatile("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;" : "+r"(low), "+r"(high) : "r"(a), "r"(b));
    else asm volatile("madc.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;" : "+r"(low), "+r"(high) : "r"(a), "r"(b));
  }
};
#else
struct Chain {
  wide flag;
  __device__ void start_sum(word carry) { flag = carry; }
  __device__ void start_difference(word borrow) { flag = borrow; }
  __device__ word add(word a, word b) {
    const wide sum = flag + a + b;
    return flag = sum >> 32, sum;
  }
  __device__ word subtract(word a, word b) {
    const wide difference = wide(a) - b - flag;
    return flag = difference >> 63, difference;
  }
  __device__ void add_product(bool starts, word a, word b, word &low, word &high) {
    if (starts) flag = 0;
    low = add(low, a * b), high = add(high, wide(a) * b >> 32);
  }
};
#endif

// 32 bits of the pair, from bit `shift` on.
__device__ __forceinline__ word funnel(word low, word high, int shift) {
#ifdef __CUDA_ARCH__
  return __funnelshift_r(low, high, shift);
#else
  return (wide(high) << 32 | low) >> shift;
#endif
}

// The word that lies 10 digits before word 18 + i of x. Shifts would share the adder with the
// subtractions, so most are done on the multiplier.
__device__ __forceinline__ word lagged(const word *x, int i) {
#if __CUDA_ARCH__ >= 610
  if (i % 3 < 2) return __dp2a_lo(x[i + 10], 0x0100u, x[i + 11] << 16);
#endif
  return funnel(x[i + 10], x[i + 11], 16);
}

struct Window {
  word w[WORDS], borrow;

  // States lie in memory as (19, n_lanes).
  __device__ __forceinline__ void load(const word *states, long long n_lanes, long long lane) {
#pragma unroll
    for (int i = 0; i < WORDS; i++) w[i] = states[i * n_lanes + lane];
    borrow = states[WORDS * n_lanes + lane];
  }

  __device__ __forceinline__ void store(word *states, long long n_lanes, long long lane) const {
#pragma unroll
    for (int i = 0; i < WORDS; i++) states[i * n_lanes + lane] = w[i];
    states[WORDS * n_lanes + lane] = borrow;
  }

  // `k` must be known at compile time, or the window leaves the registers.
  __device__ __forceinline__ word digit(int k) const {
    const int i = 3 * k / 4;
    return k % 4 == 3 ? w[i] >> 8 : (k % 4 ? funnel(w[i], w[i + 1], 24 * k % 32) : w[i]) & 0xffffff;
  }

  template <int STEPS>
  __device__ __forceinline__ void step() {
    constexpr int WHOLE = 3 * STEPS / 4, BITS = 24 * STEPS % 32;
    word x[WORDS + WHOLE + 1];
    Chain chain;
#pragma unroll
    for (int i = 0; i < WORDS; i++) x[i] = w[i];
    chain.start_difference(borrow);
#pragma unroll
    for (int i = 0; i < WHOLE; i++) x[WORDS + i] = chain.subtract(lagged(x, i), x[i]);
    if constexpr (BITS == 0) {
      borrow = chain.subtract(0, 0) & 1;
    } else {
      const word lag = lagged(x, WHOLE);
      x[WORDS + WHOLE] = chain.subtract(lag, x[WHOLE]);
      borrow = (x[WORDS + WHOLE] ^ lag ^ x[WHOLE]) >> BITS & 1;
    }
#pragma unroll
    for (int i = 0; i < WORDS; i++) w[i] = BITS ? funnel(x[WHOLE + i], x[WHOLE + i + 1], BITS) : x[WHOLE + i];
  }

  // Multiplies X by factor / b^72. The recurrence itself reduces the product, as in Montgomery's method:
  // it runs for 72 steps from an empty window, and each step also subtracts a digit of the product. That
  // leaves the very digits that stepping would have given.
  __device__ __forceinline__ void multiply(const word (&factor)[WORDS]) {
    word product[2 * WORDS], x[4 * WORDS] = {}, carry = 0;
    times(factor, product);
    Chain chain;
    borrow = 0;
#pragma unroll
    for (int first = 0; first < 3 * WORDS; first += WORDS) {
      word old[WORDS];
      if (first) chain.start_sum(carry);
#pragma unroll
      for (int i = 0; i < WORDS; i++) old[i] = first ? chain.add(x[first + i], first == WORDS ? product[WORDS + i] : 0) : product[i];
      if (first) carry = chain.add(0, 0);
      chain.start_difference(borrow);
#pragma unroll
      for (int i = first; i < first + WORDS; i++) x[WORDS + i] = chain.subtract(funnel(x[i + 10], x[i + 11], 16), old[i - first]);
      borrow = chain.subtract(0, 0) & 1;
    }
    borrow += carry;
#pragma unroll
    for (int i = 0; i < WORDS; i++) w[i] = x[3 * WORDS + i];
  }

 private:
  // X times the factor. Products that start at even and at odd words are summed apart, so that each is
  // one 64-bit multiply-add in a chain.
  __device__ __forceinline__ void times(const word (&factor)[WORDS], word (&product)[2 * WORDS]) const {
    word number[WORDS], sums[2][2 * WORDS + 1] = {};
    Chain chain;
    chain.start_sum(borrow);
#pragma unroll
    for (int i = 0; i < WORDS; i++) number[i] = chain.add(w[i], ~(i < 7 ? funnel(w[i + 10], w[i + 11], 16) : i == 7 ? w[17] >> 16 : 0));
    // The complement has taken 1 too many.
    chain.start_sum(1);
#pragma unroll
    for (int i = 0; i < WORDS; i++) number[i] = chain.add(number[i], 0);
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
#pragma unroll
      for (int odd = 0; odd < 2; odd++) {
        word *sum = sums[(i + odd) % 2] + i;
#pragma unroll
        for (int j = odd; j < WORDS; j += 2) chain.add_product(j == odd, number[j], factor[i], sum[j], sum[j + 1]);
        sum[WORDS + odd] = chain.add(sum[WORDS + odd], 0);
      }
    }
    chain.start_sum(0);
#pragma unroll
    for (int i = 0; i < 2 * WORDS; i++) product[i] = chain.add(sums[0][i], sums[1][i]);
  }
};

}  // namespace ranlux
