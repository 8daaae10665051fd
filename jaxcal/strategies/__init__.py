"""Which runs to make next."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["search"])[0]
