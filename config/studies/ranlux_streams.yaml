# Tests of many disjoint streams, of which no number is stored.
kernel: ranlux
fixed: {streams: 256, count: 2000}
sweep:
  - grid:
      distribution: [uniform, normal]
replicates: 3
