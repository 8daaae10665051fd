"""The strategies for a random simulator, and the detector that hands a study over to them."""
