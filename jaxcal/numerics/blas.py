"""BLAS threads spin between calls. On small arrays they gain nothing, and take the cores from XLA and the simulator."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import scipy.linalg  # noqa: F401, so that its BLAS is loaded before the libraries are listed
from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)


def one_blas_thread(when: bool = True) -> AbstractContextManager:
    """A scope that holds for the whole process, so the user's simulator must not be called in it."""
    return _thread_pools().limit(limits=1, user_api="blas") if when else nullcontext()
