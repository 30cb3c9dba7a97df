# Which projects to fund. `profit_curve` has the best return for every budget up to the point's own.
kernel: knapsack
fixed: {file: data/projects.csv}
sweep:
  - grid:
      capacity: [50, 100, 150.5]
keep: [profit_curve]
