# A compiled function with random draws: how likely is a major outbreak, and how large is it?
kernel: outbreak.py:simulate
sweep:
  - grid:
      r0: {start: 0.8, stop: 3, num: 12}
replicates: 500
