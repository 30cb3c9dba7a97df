# The first numbers of four reference programs, and those after a long jump.
kernel: ranlux
fixed: {seed: 12345, count: 1000}
sweep:
  - grid:
      engine: [james_lux3, gsl_ranlxd2, std_ranlux48, ranluxpp]
      skip: [0, "100000000000000000000"]
keep: [numbers]
