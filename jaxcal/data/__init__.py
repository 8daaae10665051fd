"""Series, experiments, readers and units."""
