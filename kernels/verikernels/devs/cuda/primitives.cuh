// What generated models use beyond the compiler's primitives. cpu/primitives.py has the same functions, and
// explains them. A host compiler can build this file too.
#pragma once
#include "../../_compiler/primitives.cuh"

#include <generated sizes>

constexpr int N_OF = FROM_PYTHON(devs.problem.layout.N_OF);
constexpr int N_EVENT_WORDS = FROM_PYTHON(devs.problem.layout.N_EVENT_WORDS);
constexpr int64 NEVER = FROM_PYTHON(devs.problem.layout.NEVER);
constexpr int64 SITE_BITS = FROM_PYTHON(devs.problem.layout.SITE_BITS);
constexpr int64 WIDE_ROW = FROM_PYTHON(devs.problem.layout.WIDE_ROW);
constexpr int64 COUNT_BITS = FROM_PYTHON(devs.problem.limits.COUNT_BITS);
constexpr int64 MOST_COMPONENTS = FROM_PYTHON(devs.problem.limits.MOST_COMPONENTS);
constexpr int64 PREFIX_TRANSITIONS = FROM_PYTHON(devs.problem.limits.PREFIX_TRANSITIONS);

namespace Header { enum { FROM_PYTHON(devs.problem.layout.Header) }; }
namespace At { enum { FROM_PYTHON(devs.problem.layout.At) }; }
namespace Of { enum { FROM_PYTHON(devs.problem.layout.Of) }; }
namespace Event { enum { FROM_PYTHON(devs.problem.layout.Event) }; }
namespace Kind { enum { FROM_PYTHON(devs.problem.layout.Kind) }; }
namespace Phase { enum { FROM_PYTHON(devs.problem.layout.Phase) }; }
namespace Site { enum { FROM_PYTHON(devs.problem.layout.Site) }; }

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
PORTABLE int64 claim(const Memory &m, int64 place, int64 n) { return m.add(place, n); }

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
