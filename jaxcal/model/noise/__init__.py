"""The error model: how measurements differ from a simulator's output, and the likelihood that follows."""
