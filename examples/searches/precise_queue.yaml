# The mean wait to within 0.01. A busier station needs more replicates for that.
kernel: devs
fixed: {model: queue, servers: 2, arrivals: 2000}
sweep:
  - grid:
      arrival_rate: [1.0, 1.4, 1.7]
replicates: {until: {mean_wait: 0.01}, max: 100000}
verify_budget_s: 1
