# A kernel of one's own, in a Python file beside the study.
kernel: kepler.py
sweep:
  - grid:
      eccentricity: [0, 0.3, 0.6, 0.9]
      mean_anomaly: {start: 0, stop: 3.14, num: 50}
