"""The checks behind `verikernels.parameters`, and behind other input of the kernels."""
