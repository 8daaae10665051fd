"""Fits and posteriors of a simulator that is cheap enough to be evaluated directly.

Gauss-Newton steps find the modes, and the curvature there starts and preconditions the samplers. The loops run in NumPy
and ask for whole batches, so a prior, a constraint or a noise model may call the user's Python.
"""
