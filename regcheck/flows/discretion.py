"""Keep records and passwords out of Prefect, which stores parameters and error messages."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from prefect import Flow

from regcheck.errors import RegcheckError
from regcheck.intake.files import without_secrets


class DiscreetFlow(Flow[..., Any]):
    """A flow that records a location without its credentials, and data only by its type."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {
            name: without_secrets(str(value))
            if isinstance(value, str | PathLike)
            else f"<{type(value).__name__}>"
            for name, value in parameters.items()
        }

    def with_options(self, **options: Any) -> Flow[..., Any]:
        changed = super().with_options(**options)
        changed.__class__ = DiscreetFlow  # Prefect always builds a plain Flow.
        return changed


@contextmanager
def discreet_errors() -> Iterator[None]:
    """A library's error may quote cells, so only its type and its place are passed on."""
    try:
        yield
    except RegcheckError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise RegcheckError(
            f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}. "
            "`regcheck check` on the same batch shows the whole error."
        ) from None
