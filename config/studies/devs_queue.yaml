# Waiting at a station with two servers, as its load rises. Erlang's formula gives 0.33, 0.96 and 4.26.
kernel: devs
fixed: {model: queue, servers: 2, arrivals: 5000}
sweep:
  - grid:
      arrival_rate: [1.0, 1.4, 1.8]
replicates: 20
verify_budget_s: 2
