# The walk's gap against its effort. Each tenfold rise in walkers or steps closes only a little more of it.
kernel: knapsack
fixed: {family: uncorrelated, n_items: 100, method: walk}
sweep:
  - grid:
      walkers: [1, 10, 100, 1000]
      steps: [100, 1000, 10000]
replicates: 3
verify_budget_s: 2
