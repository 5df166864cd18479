"""Empty the outbox. Delivery is at least once, and a failure is tried again without end."""

from datetime import timedelta

from regcheck.store import outbox
from regcheck.store.database import Store
from regcheck.store.tables import now

_FIRST_WAIT = timedelta(minutes=1)
_LONGEST_WAIT = timedelta(hours=1)


def deliver_due(store: Store, *, force: bool = False) -> tuple[int, int]:
    """Try each delivery that is due, or with `force` every one.

    Returns (delivered, still waiting).
    """
    with store.reading() as connection:
        waiting = outbox.undelivered(connection)
    delivered, failed = 0, set()
    for alert, delivery in waiting:
        if delivery.channel in failed or (delivery.due_at > now() and not force):
            continue
        wait = min(_FIRST_WAIT * 2 ** min(delivery.attempts, 10), _LONGEST_WAIT)
        with store.writing() as connection:
            if not outbox.claim(connection, delivery, wait):
                continue
        from regcheck.alerts.channels import send  # apprise takes a second to load.

        error = send(delivery.channel, alert)
        with store.writing() as connection:
            outbox.conclude(connection, delivery, error)
        delivered += error is None
        if error:
            failed.add(delivery.channel)  # Its other alerts need not each wait for a timeout.
    return delivered, len(waiting) - delivered
