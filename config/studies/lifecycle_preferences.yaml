# How welfare depends on risk aversion and patience.
kernel: lifecycle
sweep:
  - grid:
      sigma: [1, 2, 5]
      beta: {start: 0.90, stop: 0.99, num: 10}
