kernel: lifecycle
fixed: {n_ages: 3, n_income: 2, a_max: 9, survival: [0.9, 0.8, 0], retirement_age: 2, pension: 1}
sweep:
  - grid: {sigma: [2, 2000], n_assets: [5, 7]}
targets: {wealth_gini: 0.5}
keep: [value, policy]
