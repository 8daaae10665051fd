"""A named sampler or optimiser, run on an emulator or on the simulator itself."""
