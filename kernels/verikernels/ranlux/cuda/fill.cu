// Fills an array with the next numbers of many streams, and jumps states ahead.
//
// A stream's blocks are cut into segments, so that even a single stream fills the device. A thread owns
// one segment of one lane, and reaches its start by at most 8 multiplications. The numbers do not depend
// on the cut. States are (19, lane). Limits: 2^64 blocks a jump, 2^31 numbers a segment.
#include "../../_runtime/headers/warps.cuh"
#include "engine.cuh"

using ranlux::Engine, ranlux::Window, ranlux::word, ranlux::WORDS;

// RAW is the integer as a float, and INTEGER has its bits in a float's place.
enum Kind : int { FROM_PYTHON(ranlux.problem.engines.Kind) };

// Passed by value, and built by solve.py.
struct Request {
  const word *states;
  word *after;          // null, or where the states go once `n_whole` blocks are spent
  const word *factors;  // for jumps by blocks
  void *out;
  int64 n_streams, count;
  int64 first_block, spent;  // where to start: blocks beyond the states, and numbers into that block
  int64 n_whole, span, n_segments, kind;
};

// factors is (8, 256, 18): the factor that jumps by each value of each byte of `distance`.
__device__ __forceinline__ void jump(Window &window, const word *factors, uint64 distance) {
#pragma unroll 1
  for (; distance; distance >>= 8, factors += 256 * WORDS) {
    if (distance % 256 == 0) continue;
    word factor[WORDS];
#pragma unroll
    for (int i = 0; i < WORDS; i++) factor[i] = __ldg(factors + distance % 256 * WORDS + i);
    window.multiply(factor);
  }
}

// A thread owns one lane. Each run of `share` consecutive lanes jumps by the same distance.
__global__ void __launch_bounds__(128) jump_each(word *states, const word *factors, const uint64 *distances, int64 n_lanes, int64 share) {
  const int64 lane = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (lane >= n_lanes) return;
  Window window;
  window.load(states, n_lanes, lane);
  jump(window, factors, distances[lane / share]);
  window.store(states, n_lanes, lane);
}

// Calls put(j, number) for the lane's next block, and again for a number that needs padding or lies in a tail.
template <class E, class T, class Put>
__device__ __forceinline__ void draw_block(Window &window, int kind, Put put) {
  const Window before = window;
  window.step<24>();
  const auto each = [&](auto convert) {
#pragma unroll
    for (int j = 0; j < E::KEPT; j++)
      put(j, convert(E::BITS == 24 ? window.digit(j) : uint64(window.digit(2 * j + 1)) << 24 | window.digit(2 * j)));
  };
  if (kind == UNIFORM) {
    each([](uint64 output) { return ranlux::uniform_of<E, T>(output); });
    if constexpr (E::PADDED) {
      word lowest = ~0u;
#pragma unroll
      for (int j = 0; j < 24; j++) lowest = min(lowest, window.digit(j));
      if (lowest < ranlux::PAD_BELOW) {
#pragma unroll
        for (int j = 0; j < 24; j++)
          if (window.digit(j) < ranlux::PAD_BELOW) put(j, ranlux::padded(window.digit(j), j < 9 ? before.digit(j + 15) : window.digit(j - 9)));
      }
    }
  } else if (kind == NORMAL) {
    // A warp would run the tails' long formula for nearly every j, if each lane did not save its own for last.
    word tails = 0, bit = 1;
    each([&](uint64 output) {
      const double q = ranlux::from_middle(output, E::UNIT);
      tails |= ranlux::is_central(q) ? 0 : bit, bit <<= 1;
      return T(ranlux::central_normal(q));
    });
    for (; tails; tails &= tails - 1) {
      const int j = __ffs(tails) - 1;
      put(j, T(ranlux::tail_normal(ranlux::from_middle(ranlux::output_at<E>(window, j), E::UNIT))));
    }
  } else if constexpr (sizeof(T) == 4) {
    each([](uint64 output) { return __uint_as_float(output); });
  } else {
    each([&](uint64 output) { return kind == RAW ? double(output) : __longlong_as_double(output); });
  }
  E::discard(window);
}

// A lane's state at the start of its segment, and what it must write back.
template <class E>
struct Segment {
  Window window;
  int64 lane, start;  // `start` is the place in the stream's output of the segment's first number
  int keep_at;        // after so many blocks the state is the one for `after`

  __device__ __forceinline__ Segment(const Request &r, int64 lane, int64 segment) : lane(lane), start(segment * r.span * E::BLOCK - r.spent) {
    const int64 until = r.n_whole - segment * r.span;
    keep_at = r.after && segment < r.n_segments && until >= 0 && until < r.span + (segment + 1 == r.n_segments) ? until : -1;
    window.load(r.states, r.n_streams * E::COPIES, lane);
    jump(window, r.factors, r.first_block + segment * r.span);
  }

  __device__ __forceinline__ void keep(const Request &r, int block) const {
    if (block == keep_at) window.store(r.after, r.n_streams * E::COPIES, lane);
  }
};

// out is (draw, stream), so a warp's stores lie side by side.
template <class E, class T>
__global__ void __launch_bounds__(64, 8) across_streams(Request r) {
  const int64 id = int64(blockIdx.x) * blockDim.x + threadIdx.x, n_lanes = r.n_streams * E::COPIES;
  if (id >= n_lanes * r.n_segments) return;
  Segment<E> own(r, id % n_lanes, id / n_lanes);
  const int64 first = own.start + own.lane % E::COPIES;
  T *out = static_cast<T *>(r.out) + first * r.n_streams + own.lane / E::COPIES;
  const unsigned from = max(-first, 0LL), length = min(max(r.count - first - from, 0LL), 1LL << 31);
  for (int block = 0;; block++, out += E::BLOCK * r.n_streams) {
    own.keep(r, block);
    if (block == r.span) return;
    draw_block<E, T>(own.window, r.kind, [&](int j, T number) {
      if (block * E::BLOCK + j * E::COPIES - from < length) out[j * n_lanes] = number;
    });
  }
}

constexpr int ROW_BYTES = 768, LINE_BYTES = 128;

// How many blocks before `out` a cache line starts, or 0. Rows that straddle lines are written more slowly.
template <int BLOCKS, int BLOCK_BYTES>
__device__ __forceinline__ int blocks_into_line(const void *out) {
  int lead = 0;
  if constexpr (BLOCKS * BLOCK_BYTES % LINE_BYTES == 0) {
#pragma unroll
    for (int k = BLOCKS - 1; k >= 0; k--)
      if (reinterpret_cast<uint64>(out) % LINE_BYTES == k * BLOCK_BYTES % LINE_BYTES) lead = k;
  }
  return lead;
}

// out is (stream, draw). A block is one warp. Each segment gathers a row of a few of the engine's blocks in
// shared memory, and the warp writes the rows one by one. A segment's first row has `lead` blocks too few.
template <class E, class T>
__global__ void __launch_bounds__(32, 16) along_streams(Request r) {
  constexpr int BLOCKS = (ROW_BYTES / sizeof(T) + E::BLOCK - 1) / E::BLOCK, ROW = BLOCKS * E::BLOCK;
  // An odd number of 16-byte pieces a row keeps the lanes off each other's banks.
  constexpr int PIECE = 16 / sizeof(T), PIECES = (ROW + PIECE - 1) / PIECE, ROWS = 32 / E::COPIES;
  struct __align__(16) Piece { T numbers[PIECE]; };
  struct __align__(16) Target { T *out; int from; unsigned length; };
  __shared__ Piece rows[ROWS][PIECES | 1];
  __shared__ Target targets[ROWS];
  const int lane = threadIdx.x;

  const int64 item = (int64(blockIdx.x) * 32 + lane) / E::COPIES, stream = min(item / r.n_segments, r.n_streams - 1);
  const bool active = item < r.n_streams * r.n_segments;
  Segment<E> own(r, stream * E::COPIES + lane % E::COPIES, active ? item % r.n_segments : r.n_segments);
  T *const out = static_cast<T *>(r.out) + stream * r.count + own.start;
  const int lead = blocks_into_line<BLOCKS, E::BLOCK * sizeof(T)>(out), from = max(-own.start, 0LL), span = r.span;
  const Target target{out - lead * E::BLOCK, from + lead * E::BLOCK, unsigned(active ? min(r.count - own.start, r.span * E::BLOCK) - from : 0)};
  if (lane % E::COPIES == 0) targets[lane / E::COPIES] = target;
  const bool in_pieces = __all_sync(WHOLE_WARP, (reinterpret_cast<uint64>(target.out) / sizeof(T) | target.from | target.length | ROW) % PIECE == 0);
  const int turns = span + BLOCKS - warp_min(unsigned(BLOCKS - lead));
  T *own_row = rows[lane / E::COPIES]->numbers + lane % E::COPIES;

  for (int turn = 0; turn < turns;) {
    const int done = turn * E::BLOCK;
#pragma unroll 1
    for (int at = 0; at < ROW; at += E::BLOCK, turn++) {
      if (unsigned(turn - lead) >= span) continue;
      own.keep(r, turn - lead);
      draw_block<E, T>(own.window, r.kind, [&](int j, T number) { own_row[at + j * E::COPIES] = number; });
    }
    __syncwarp();  // the rows and targets are complete
    if (in_pieces) {
#pragma unroll 8
      for (int row = 0; row < ROWS; row++) {
        const Target other = targets[row];
        __builtin_assume(__isGlobal(other.out));
#pragma unroll
        for (int k = 0, piece = lane; k < (PIECES + 31) / 32; k++, piece += 32)
          if (const int at = done + piece * PIECE; piece < PIECES && unsigned(at - other.from) < other.length)
            *reinterpret_cast<Piece *>(other.out + at) = rows[row][piece];
      }
    } else {
#pragma unroll 4
      for (int row = 0; row < ROWS; row++) {
        const Target other = targets[row];
        __builtin_assume(__isGlobal(other.out));
        const T *numbers = rows[row]->numbers;
#pragma unroll
        for (int k = 0, at = lane; k < (ROW + 31) / 32; k++, at += 32)
          if (at < ROW && unsigned(done + at - other.from) < other.length) other.out[done + at] = numbers[at];
      }
    }
    __syncwarp();  // the rows are free again
  }
  own.keep(r, span);
}
