"""One BLAS thread while regcheck computes.

Its matrices are narrow, and NumPy and SciPy each bring a pool of threads that spin against the
other's: with them, a check takes longer and twice the processor time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the controller looks for it.
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _controller().limit(limits=1, user_api="blas"):
        yield
