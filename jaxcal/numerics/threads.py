"""Independent compiled loops on several cores. XLA keeps a loop of small steps on one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from loky import cpu_count


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """``function`` of each item, at the caller's precision and on its device. Not for traced values."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def run(item: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):  # these scopes hold for one thread only
            return jax.block_until_ready(function(item))

    if len(items) == 1:  # it needs no thread, and only the caller's hears Ctrl-C
        return [run(items[0])]
    with ThreadPoolExecutor(cpu_count()) as threads:
        return list(threads.map(run, items))
