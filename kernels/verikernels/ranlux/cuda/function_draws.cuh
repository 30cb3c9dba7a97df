// The draws of a compiled function, as random_engines.py describes them. A thread owns one stream, in local
// memory. A host compiler can build this too.
#ifndef __CUDACC__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __double_as_longlong as_word
#define __longlong_as_double as_float
#endif
#include "engine.cuh"

using Chosen =
#include <generated engine>
    ;

// `outputs` is a ring with room for two blocks.
struct PointStream {
  ranlux::Window windows[Chosen::COPIES];
  uint64 outputs[2 * Chosen::BLOCK];
  int next, n_left;
};

constexpr int STREAM_WORDS = sizeof(PointStream) / sizeof(int64);

PORTABLE void begin_draws(int64 *stream, const int64 *start, const int64 *) {
  PointStream &own = *reinterpret_cast<PointStream *>(stream);
  for (int copy = 0; copy < Chosen::COPIES; copy++)
    own.windows[copy].load(reinterpret_cast<const ranlux::word *>(start), Chosen::COPIES, copy);
  own.next = own.n_left = 0;
}

static __device__ __noinline__ void add_block(PointStream &own) {
  uint64 *const block = own.outputs + (own.next + own.n_left) % (2 * Chosen::BLOCK);
#pragma unroll 1
  for (int copy = 0; copy < Chosen::COPIES; copy++) {
    ranlux::Window window = own.windows[copy];
    window.step<24>();
#pragma unroll
    for (int j = 0; j < Chosen::KEPT; j++) block[j * Chosen::COPIES + copy] = ranlux::output_at<Chosen>(window, j);
    Chosen::discard(window);
    own.windows[copy] = window;
  }
  own.n_left += Chosen::BLOCK;
}

// When one thread of a warp runs out, all that have room make a block with it, and so need not do it alone
// later. That changes no number.
PORTABLE uint64 next_output(PointStream &own) {
#ifdef __CUDACC__
  if (__any_sync(__activemask(), own.n_left == 0) && own.n_left <= Chosen::BLOCK) add_block(own);
#else
  if (own.n_left <= Chosen::BLOCK) add_block(own);
#endif
  const uint64 output = own.outputs[own.next];
  own.next = own.next + 1 == 2 * Chosen::BLOCK ? 0 : own.next + 1, own.n_left--;
  return output;
}

PORTABLE float64 next_draw(int64 *stream) {
  PointStream &own = *reinterpret_cast<PointStream *>(stream);
  uint64 bits = next_output(own);
  if (Chosen::BITS == 24) bits = bits << 24 | next_output(own);
  return bits ? float64(bits) * 0x1p-48 : 0x1p-49;
}
