"""The method ``Direct``, and the ways in which a sampler calls the simulator itself."""
