"""The built-in strategies, and the models and likelihoods that they work on."""
