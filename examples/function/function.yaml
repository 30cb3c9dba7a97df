# A plain Python function of one point: an epidemic, by SciPy's solve_ivp.
kernel: epidemic.py:simulate
sweep:
  - grid:
      rate: {start: 0.15, stop: 0.5, num: 8}
      recovery: [0.05, 0.1]
timeout_s: 60
