# The cheapest service station whose customers wait at most 0.5 on average. Fast servers cost more.
kernel: devs
fixed: {model: queue, arrival_rate: 3, arrivals: 1000}
replicates: 8
outputs:
  cost: "servers * (1 + service_rate ** 2)"
optimize:
  over: {servers: [1, 8], service_rate: [0.3, 5]}
  minimize: cost
  constraints: ["mean_wait <= 0.5"]
verify_budget_s: 1
