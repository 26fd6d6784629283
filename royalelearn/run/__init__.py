"""The shell around the kernels: the only code with files, clocks and signals."""
