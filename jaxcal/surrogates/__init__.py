"""Emulators of a simulator's series, as settings with ``fit`` and a pure ``predict``.

The names in ``__init__.pyi`` load on first use, so that only the models that need them import Flax and scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
