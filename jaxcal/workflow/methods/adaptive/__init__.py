"""The strategies of the method ``Adaptive``, which choose each run in the light of those before it."""
