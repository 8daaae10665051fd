"""The inputs and jobs of the benchmark `sweep`."""
