"""Scripts that reproduce the tables and figures of jaxcal's sources. Run them with ``python -m experiments``."""
