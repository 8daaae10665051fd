"""The default without a budget: Gauss-Newton descents on a cheap simulator, and samplers that use their curvature."""
