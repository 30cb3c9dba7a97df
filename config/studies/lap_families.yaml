# How the least cost, and the work to find it, grow with size. For uniform costs the mean tends to pi^2 / 6.
kernel: lap
sweep:
  - grid:
      family: [uniform, geometric, low_rank, machol_wien]
      n_rows: [16, 64, 256]
replicates: 4
