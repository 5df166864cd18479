"""The errors that regcheck raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class RegcheckError(Exception):
    """Base of every error that regcheck raises on purpose."""


class ConfigurationError(RegcheckError, ValueError):
    """A formula, schema, registration or call is wrong, whatever the batch holds."""


class DataError(RegcheckError, ValueError):
    """The table cannot be used as it is."""


class SourceError(DataError):
    """A source cannot be reached just now, so another try may succeed."""


class DecisionError(RegcheckError):
    """A steward's decision or release is refused."""


class StoreError(RegcheckError):
    """The database cannot be reached, read or written."""


def did_you_mean(word: object, known: Iterable[object]) -> str:
    """A sentence that proposes the nearest known word, or nothing.

    >>> did_you_mean("uniqe", ["unique", "nullable"])
    " Did you mean 'unique'?"
    """
    spellings = {str(name).casefold(): str(name) for name in known}
    nearest = get_close_matches(str(word).casefold(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
