"""References to secrets. Only the reference is ever stored."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator

from regcheck.errors import ConfigurationError
from regcheck.settings import silence_prefect_telemetry

_REFERENCE = re.compile(r"env:[A-Za-z_]\w*|block:[a-z0-9-]+")


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def _require_reference(text: str) -> str:
    if not is_reference(text):
        raise ValueError(
            "a URL can hold a password or a token, so it is never stored. Put it in an environment "
            "variable and write env:NAME, or in a Prefect Secret block and write block:name"
        )
    return text


Reference = Annotated[str, AfterValidator(_require_reference)]


def reveal(reference: str) -> str:
    """The secret that ``env:NAME`` or ``block:name`` stands for."""
    place, _, name = reference.partition(":")
    if place == "env":
        if not os.environ.get(name):
            raise ConfigurationError(f"The environment variable {name} is not set.")
        return os.environ[name]
    silence_prefect_telemetry()
    from prefect.blocks.system import Secret

    try:
        return str(Secret.load(name, _sync=True).get())  # type: ignore[call-arg, union-attr]
    except Exception as error:  # Prefect's client raises many kinds, and may quote its URL.
        raise ConfigurationError(
            f"The Prefect Secret block {name!r} cannot be loaded ({type(error).__name__})."
        ) from None
