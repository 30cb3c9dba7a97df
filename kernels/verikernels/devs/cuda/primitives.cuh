// What generated models use beyond the compiler's primitives. cpu/primitives.py has the same functions, and
// explains them. A host compiler can build this file too.
#pragma once
#include "../../_compiler/primitives.cuh"
#include <generated sizes>

struct Layout {
  int64 at[N_LAYOUT];

  PORTABLE int64 operator[](int place) const { return at[place]; }
  PORTABLE int64 of(int group, int field) const { return at[At::CLASSES + group * N_OF + field]; }
};

template <class T>
struct ReadOnly {
  const T *data;

#ifdef __CUDACC__
  PORTABLE T operator[](int64 place) const { return __ldg(data + place); }
#else
  PORTABLE T operator[](int64 place) const { return data[place]; }
#endif
};
using Constants = ReadOnly<int64>;
using Graph = ReadOnly<int>;

PORTABLE int64 fold(uint64 digest, uint64 word) { return (digest ^ digest >> 32) * 0xbf58476d1ce4e5b9ULL + word; }
PORTABLE int64 canonical(float64 x) { return x == x ? as_word(x + 0.0) : -1; }

template <class Memory>
PORTABLE int64 next_marked(const Memory &m, const Layout &L, int64 coupling, int64 end, int64 step) {
  for (int level = 2; coupling < end && level >= 0;) {
    const int shift = 5 * level + 5;
    if (m[L[At::MARKS] + level * L[At::N_MARKS] + (coupling >> shift)] == step) level--;
    else coupling = ((coupling >> shift) + 1) << shift, level = 2;
  }
  return coupling;
}

#include <generated functions>
