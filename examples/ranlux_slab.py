"""Monte Carlo that draws inside its own CuPy kernel: photons that scatter through a slab.

A photon flies an exponential distance along a line, and then goes forwards or backwards with equal chance.
The share that gets through an optical depth tau is exactly 1 / (1 + tau / 2). This needs a GPU:

    .venv/bin/python examples/ranlux_slab.py
"""

import cupy
import numpy as np

from verikernels import ranlux

ENGINE, STREAMS, PHOTONS, ROUNDS, TAU = "james_lux3", 2**16, 100, 4, 3.0
KERNEL = r"""
extern "C" __global__ void scatter(unsigned *states, int n_streams, int photons, double tau, int *through) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= n_streams) return;
  ranlux::Stream stream(states, n_streams, k);
  for (int photon = 0; photon < photons; photon++) {
    double depth = 0, direction = 1;
    while (true) {
      depth -= direction * log(1 - stream.uniform());
      if (depth < 0 || depth > tau) break;
      direction = stream.uniform() < 0.5 ? 1 : -1;
    }
    through[k] += depth > tau;
  }
  stream.save();
}
"""

scatter = cupy.RawKernel(ranlux.cuda_header(ENGINE) + KERNEL, "scatter")
states = ranlux.Generator(ENGINE, seed=1, streams=STREAMS).device_states()
through = cupy.zeros(STREAMS, np.int32)
for _ in range(ROUNDS):
    scatter(
        (STREAMS // 128,), (128,), (states, np.int32(STREAMS), np.int32(PHOTONS), np.float64(TAU), through)
    )

total = STREAMS * PHOTONS * ROUNDS
share = int(through.sum()) / total
error = np.sqrt(share * (1 - share) / total)
print(f"transmitted {share:.5f} +- {error:.5f}; exactly {1 / (1 + TAU / 2):.5f}")
