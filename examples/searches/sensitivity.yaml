# Which of three uncertain parameters matters most for wealth?
kernel: lifecycle
fixed: {n_ages: 20, retirement_age: 15, n_income: 3, n_assets: 100, replacement_rate: 0.4}
sweep:
  - sensitivity:
      n: 256
      ranges:
        beta: [0.92, 0.99]
        sigma: [1.5, 4]
        r: {dist: norm, loc: 0.04, scale: 0.01}
outputs:
  peak_assets: "max(mean_assets)"
verify_budget_s: 1
