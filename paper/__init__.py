"""The paper, in Typst. ``python -m paper`` builds it from the stored results."""
