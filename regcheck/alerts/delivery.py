"""Empty the outbox. Delivery is at least once, and a failure is tried again without end."""

from collections import defaultdict
from datetime import timedelta

from regcheck.store import outbox
from regcheck.store.database import Store
from regcheck.store.outbox import Alert, Delivery
from regcheck.store.tables import now

_FIRST_WAIT = timedelta(minutes=1)
_LONGEST_WAIT = timedelta(hours=1)
_HOLDS_UP_FOR = 3  # Attempts.
_MOST_PASSED_OVER = 2


def deliver_due(store: Store, *, force: bool = False) -> tuple[int, int]:
    """Try each delivery that is due, or with `force` every one.

    Returns (delivered, still waiting).
    """
    with store.reading() as connection:
        waiting = outbox.undelivered(connection)
    channels = defaultdict(list)
    for alert, delivery in waiting:
        channels[delivery.channel].append((alert, delivery))
    delivered = sum(
        _in_order(store, own, force=force)
        for own in channels.values()
        if force or any(delivery.due_at <= now() for _, delivery in own)
    )
    return delivered, len(waiting) - delivered


def _in_order(store: Store, waiting: list[tuple[Alert, Delivery]], *, force: bool) -> int:
    """One channel's alerts, so that "cleared" does not arrive before what it clears.

    A new alert is reason to try the failed ones before it early.
    """
    from regcheck.alerts.channels import send  # apprise takes a second to load.

    delivered, passed_over = 0, 0
    for alert, delivery in waiting:
        if delivery.attempts and not delivery.last_error and delivery.due_at > now() and not force:
            break  # Another process is sending it.
        wait = min(_FIRST_WAIT * 2 ** min(delivery.attempts, 10), _LONGEST_WAIT)
        with store.writing() as connection:
            if not outbox.claim(connection, delivery, wait):
                break
        error = send(delivery.channel, alert)
        with store.writing() as connection:
            outbox.conclude(connection, delivery, error)
            if error:
                outbox.postpone(connection, delivery.channel, wait)
        delivered += error is None
        if error:
            passed_over += 1
            # The rest need not each wait for a timeout, unless this one alone may be at fault.
            if delivery.attempts < _HOLDS_UP_FOR or passed_over > _MOST_PASSED_OVER:
                break
    return delivered
