# Monte Carlo with RANLUX: the share of photons that gets through a slab.
kernel: photons.py:transmit
fixed: {rng: ranluxpp}
sweep:
  - grid:
      depth: [0.5, 1, 2, 3, 5]
replicates: 200
