"""Room on disk for what is too large for memory. It is cleared as soon as nothing needs it."""

from __future__ import annotations

import hashlib
import io
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from regcheck.errors import StoreError

if TYPE_CHECKING:
    from filelock import BaseFileLock

MOST_IN_MEMORY = 2**26  # Bytes.
_PREFIX = "regcheck-"
_LOCK = "regcheck-scratch.lock"  # No folder without it is ever removed.
_TIME_TO_LOCK = 2  # Seconds. The maker of a younger lock file may not hold it yet.


class Folder:
    """A private folder under `root`, which lasts as long as this object.

    It is locked meanwhile, so that one left by a killed process can be told apart and removed.
    """

    def __init__(self, root: Path) -> None:
        with writing_in(root):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            for other in root.glob(f"{_PREFIX}*/{_LOCK}"):
                with suppress(OSError):  # It is in use, another user's, or already gone.
                    if time.time() - other.stat().st_mtime > _TIME_TO_LOCK:
                        _remove(other.parent, _lock(other.parent))
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
            weakref.finalize(self, _remove, self.path, _lock(self.path))


def _lock(folder: Path) -> BaseFileLock:
    from filelock import FileLock

    lock = FileLock(folder / _LOCK, thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove(folder: Path, lock: BaseFileLock) -> None:
    lock.release()
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """A full disk is no fault of the batch's."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"The scratch folder {folder} cannot be written: {error.strerror or error}. Make room, "
            "or set REGCHECK_SCRATCH to another folder."
        ) from None


class Spool(io.RawIOBase):
    """Bytes that are written once and then read. With a `scratch` folder, many go to a file."""

    def __init__(self, scratch: Path | None) -> None:
        self.scratch, self.size = scratch, 0
        self._hash = hashlib.sha256()
        self._sink = io.BytesIO()
        self._folder: Folder | None = None

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        length = memoryview(data).nbytes
        self._hash.update(data)
        self.size += length
        if self.scratch is None or (self.size <= MOST_IN_MEMORY and self._folder is None):
            return self._sink.write(data)
        path = self.path()
        with writing_in(self.scratch), path.open("ab") as file:
            return file.write(data)

    def path(self) -> Path:
        """The bytes as a file, to which they are moved if need be."""
        assert self.scratch is not None
        if self._folder is None:
            folder = Folder(self.scratch)
            with writing_in(self.scratch), self.open() as held:
                (folder.path / "bytes").write_bytes(held.read())
            self._folder, self._sink = folder, io.BytesIO()
        return self._folder.path / "bytes"

    def open(self) -> BinaryIO:
        return self.path().open("rb") if self._folder else io.BytesIO(self._sink.getvalue())
