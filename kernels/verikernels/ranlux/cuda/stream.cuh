// One stream, for a thread of a user's kernel. `cuda_header` names the engine, and calls this ranlux::Stream.
//
// `states` is (20, lane), from Generator.device_states: the window, and then how many numbers of its block
// are spent. A stream has a lane for each of its engine's copies.
#pragma once
#include "engine.cuh"

namespace ranlux {

template <class E>
class BasicStream {
 public:
  __device__ __forceinline__ BasicStream(word *states, long long n_streams, long long stream)
      : states(states + stream * E::COPIES), n_lanes(n_streams * E::COPIES) {
    spent = this->states[(WORDS + 1) * n_lanes];
#pragma unroll
    for (int copy = 0; copy < E::COPIES; copy++) {
      before[copy].load(this->states, n_lanes, copy);
      block[copy] = before[copy], block[copy].template step<24>();
    }
  }

  // Writes the state back, so that the next kernel goes on from here.
  __device__ __forceinline__ void save() const {
#pragma unroll
    for (int copy = 0; copy < E::COPIES; copy++) before[copy].store(states, n_lanes, copy);
    states[(WORDS + 1) * n_lanes] = spent;
  }

  __device__ __forceinline__ wide raw() {
    if (spent == E::BLOCK) refill();
    const word j = spent / E::COPIES;
    return output_at<E>(block[spent++ % E::COPIES], j);
  }

  template <class T = double>
  __device__ __forceinline__ T uniform() {
    const wide output = raw();
    if (E::PADDED && output < PAD_BELOW)
      return padded(output, spent > 9 ? digit_at(block[0], spent - 10) : digit_at(before[0], spent + 14));
    return uniform_of<E, T>(output);
  }

  template <class T = double>
  __device__ __forceinline__ T normal() { return normal_of(raw(), E::UNIT); }

 private:
  word *states;
  long long n_lanes;
  Window before[E::COPIES], block[E::COPIES];
  word spent;

  __device__ __forceinline__ void refill() {
#pragma unroll 1
    for (int copy = 0; copy < E::COPIES; copy++) {
      Window window = block[E::COPIES > 1 ? copy : 0];
      E::discard(window);
      before[E::COPIES > 1 ? copy : 0] = window;
      window.step<24>();
      block[E::COPIES > 1 ? copy : 0] = window;
    }
    spent = 0;
  }
};

}  // namespace ranlux
