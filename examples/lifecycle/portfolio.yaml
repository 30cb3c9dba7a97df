# Your own life-cycle model: the share of savings in stocks, by age and risk aversion.
kernel: lifecycle
fixed: {model: portfolio.py}
sweep:
  - grid: {sigma: [5, 10]}
keep: [policy]
