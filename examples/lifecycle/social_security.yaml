# Your own life-cycle model: what do newborns gain if social security is abolished?
kernel: lifecycle
fixed: {model: social_security.py}
sweep:
  - grid: {replacement_rate: [0.5, 0]}
solve_for:
  over: {r: [0.01, 0.08], labour: [0.4, 0.8], transfer: [0, 0.15]}
  equations: [population_asset_gap == 0, population_labour_gap == 0, population_bequest_gap == 0]
