"""The engineer's jobs, composed from the parts."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["distribution", "emulator", "result", "run_sources", "scoring"])[0]
