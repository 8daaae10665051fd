"""Emulators of a simulator's output."""
