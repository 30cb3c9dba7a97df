# The fewest agents who answer 80% of the calls that they take within 20 seconds, and lose at most 3% of all.
kernel: devs
fixed: {model: call_centre.py, until: 480}
sweep:
  - grid: {growth: [1, 1.5]}
replicates: 40
outputs:
  cost: "8 * 30 * agents"
optimize:
  over: {agents: [4, 30]}
  minimize: cost
  constraints: ["wait_share_above <= 0.2", "lost <= 0.03"]
verify_budget_s: 1
