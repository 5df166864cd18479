"""Email, chat and webhooks, through apprise."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import apprise

from regcheck.credentials import reveal
from regcheck.errors import ConfigurationError
from regcheck.store.outbox import Alert

_TYPES = {"critical": apprise.NotifyType.FAILURE, "warning": apprise.NotifyType.WARNING}
_TIMEOUT = 30
_CHATTY_LOGGERS = ("apprise", "urllib3.connectionpool", "urllib3.connection")


def open_channel(reference: str) -> apprise.NotifyBase:
    """The service behind a reference. A mistyped or unsafe URL is refused, and never quoted."""
    asset = apprise.AppriseAsset(
        app_id="regcheck", app_desc="regcheck", app_url="", image_url_mask="", image_url_logo=""
    )
    with _without_logs():
        service = apprise.Apprise.instantiate(reveal(reference).strip(), asset=asset)
    if service is None:
        raise ConfigurationError(
            f"{reference} does not hold an apprise URL such as mailtos://, slack://, workflows:// "
            "or jsons://, or a part of it is missing."
        )
    if getattr(service, "secure_mode", None) == "insecure" and service.password:
        raise ConfigurationError(
            f"{reference} would send a mail password without TLS. Use mailtos:// instead."
        )
    return service


def send(reference: str, alert: Alert) -> str | None:
    """Deliver one alert. Returns why that failed, or None."""
    try:
        service = open_channel(reference)
    except ConfigurationError as error:
        return str(error)
    service.overflow_mode = apprise.OverflowMode.TRUNCATE  # The link comes early for this reason.
    with _without_logs():
        result = apprise.Apprise([service]).notify(
            title=_inert(alert.title),
            body=f"{_inert(alert.body)}\n\nAlert id: {alert.id}",
            notify_type=_TYPES.get(alert.severity, apprise.NotifyType.INFO),
            body_format=apprise.NotifyFormat.TEXT,
            timeout=_TIMEOUT,
        )
    return None if result else f"the {service.service_name} service refused it or did not answer"


def _inert(text: str) -> str:
    """Names of files and columns must not become a mention or a link in a chat.

    >>> _inert("<at>all</at> [x](y)") == "\\u2039at\\u203aall\\u2039/at\\u203a [x] (y)"
    True
    """
    text = re.sub(r"<(?=[^\s=])([^>]*)>", "\u2039\\1\u203a", text).replace("](", "] (")
    return text.replace("@", "@\u200b")


@contextmanager
def _without_logs() -> Iterator[None]:
    """These libraries log a URL's path, which for a webhook is the secret."""

    def refuse(_: logging.LogRecord) -> bool:
        return False

    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).addFilter(refuse)
    try:
        yield
    finally:
        for name in _CHATTY_LOGGERS:
            logging.getLogger(name).removeFilter(refuse)
