"""Bounded minimisers for a cheap loss. Each stays in its box."""
