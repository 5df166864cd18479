"""Who works on a large batch's blocks: a few threads, or the workers of a Dask cluster."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from regcheck.errors import ConfigurationError, RegcheckError
from regcheck.progress import advance

T = TypeVar("T")

_MOST_THREADS = 3  # Each holds a block, so this bounds the memory.
_PATIENCE = 30  # Seconds to wait for a cluster that has no worker.
_UNSEEN = (
    "A Dask worker cannot see the scratch folder. Set REGCHECK_SCRATCH to a folder that every "
    "worker has at the same path."
)


@dataclass(frozen=True)
class Workers:
    """`address` is that of a Dask scheduler."""

    address: str | None = None

    def run(self, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
        """The jobs' results in order, with only a few of them under way at a time."""
        if self.address is not None:
            return _on_cluster(self.address, jobs)
        return _in_threads(jobs)


def _in_threads(jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        yield from _in_order(jobs, pool.submit, lambda future: future.result(), threads + 1)


def _on_cluster(address: str, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    """A job keeps nothing in its worker, so Dask can give a dead worker's jobs to another."""
    client = _client(address)
    from distributed import CancelledError, KilledWorker

    def result(future: Any) -> Any:
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                _await_workers(client)

    try:
        ahead = 3 * _await_workers(client)
        yield from _in_order(jobs, partial(client.submit, pure=False), result, ahead)
    except FileNotFoundError:
        raise ConfigurationError(_UNSEEN) from None
    except KilledWorker:
        raise RegcheckError(
            "Several Dask workers died on the same block. Give them more memory."
        ) from None
    except (CancelledError, OSError):
        _client.cache_clear()
        raise RegcheckError(f"The connection to the Dask scheduler at {address} broke.") from None


def _await_workers(client: Any) -> int:
    """Their number of threads."""
    try:
        client.wait_for_workers(1, timeout=_PATIENCE)
    except TimeoutError:
        raise RegcheckError(f"The Dask cluster has had no worker for {_PATIENCE} s.") from None
    return max(sum(client.nthreads().values()), 1)


def workers_that_see(address: str, path: Path) -> int:
    """Raises an error unless that is all of a cluster's workers."""
    client = _client(address)
    _await_workers(client)
    seen = client.run(os.path.exists, os.fspath(path))
    if not all(seen.values()):
        raise ConfigurationError(_UNSEEN)
    return len(seen)


@cache
def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ConfigurationError(
            "A Dask cluster needs the extra: pip install 'regcheck[dask]'"
        ) from None
    try:
        return Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError):
        raise RegcheckError(f"No Dask scheduler answers at {address}.") from None


def _in_order(
    jobs: Sequence[Callable[[], T]],
    submit: Callable[[Any], Any],
    result: Callable[[Any], T],
    ahead: int,
) -> Iterator[T]:
    pending = deque(map(submit, jobs[:ahead]))
    for done in range(len(jobs)):
        outcome = result(pending.popleft())
        pending.extend(map(submit, jobs[done + ahead : done + ahead + 1]))
        advance(done + 1, len(jobs))
        yield outcome
