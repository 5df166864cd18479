"""Commands for whoever runs the installation."""

from __future__ import annotations

import os
import signal
from contextlib import ExitStack
from dataclasses import asdict

from cyclopts import App

from regcheck.cli.conventions import FAILURE, Json, open_store, print_json, show


def add_commands(app: App) -> None:
    alerts = App(name="alerts", help="See, retry and test alerts.", group="Operations", sort_key=2)
    alerts.command(list_alerts, name="list")
    alerts.command(send)
    alerts.command(try_channels, name="test")
    app.command(alerts)
    app.command(serve, group="Operations", sort_key=1)
    app.command(doctor, group="Operations", sort_key=4)


def doctor() -> int:
    """Check the store, its migrations, Prefect, and each model's source and channels."""
    from regcheck.pipeline.doctor import examine
    from regcheck.render import text

    healthy = True
    for symptom in examine():
        mark = text.plain("ok", "green") if symptom.healthy else text.plain("FAIL", "bold red")
        show(text.hanging(mark, f"{symptom.part}: {symptom.detail}", width=4))
        healthy &= symptom.healthy
    return 0 if healthy else FAILURE


def serve(*, prefect_port: int | None = None) -> None:
    """Run the registered schedules on Prefect, and deliver alerts, until interrupted.

    Without PREFECT_API_URL, it starts a private Prefect server on this machine.

    Parameters
    ----------
    prefect_port
        That server's port. By default any free one.
    """
    from regcheck.flows.server import local_server
    from regcheck.render import text

    store = open_store()
    os.environ["REGCHECK_HOME"] = str(store.settings.home)  # For flow runs, whatever their folder.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        if not os.environ.get("PREFECT_API_URL"):
            with text.progress("Starting Prefect", always=True):
                show(
                    "Prefect is at "
                    f"{stack.enter_context(local_server(store.settings, prefect_port))}"
                )
        from regcheck.flows import schedules

        if not schedules.scheduled_models(store):
            show("No model has a schedule yet. One that is registered later will be picked up.")
        try:
            schedules.serve(store, show)
        except KeyboardInterrupt:
            show("Stopped.")


def list_alerts(*, model: str | None = None, limit: int = 20, json: Json = False) -> None:
    """List the latest alerts, and how their deliveries stand."""
    from regcheck.render import text
    from regcheck.store import outbox

    with open_store().reading() as connection:
        alerts = outbox.list_alerts(connection, model=model, limit=max(limit, 0))
    if json:
        print_json([asdict(a) | {"deliveries": [asdict(d) for d in sent]} for a, sent in alerts])
        return
    rows = [
        [
            f"{alert.created_at:%Y-%m-%d %H:%M}",
            text.coloured(alert.severity),
            alert.title,
            "\n".join(f"{d.channel}: {d.state}" for d in deliveries) or "no channel",
        ]
        for alert, deliveries in alerts
    ]
    show(
        text.table(["When (UTC)", "Severity", "Alert", "Delivery"], rows) if rows else "No alerts."
    )


def send(*, digest: bool = False) -> int:
    """Try every waiting delivery now.

    Parameters
    ----------
    digest
        Write today's digests first.
    """
    from regcheck.alerts.delivery import deliver_due
    from regcheck.pipeline.overview import write_digests

    store = open_store()
    if digest:
        write_digests(store)
    delivered, waiting = deliver_due(store, force=True)
    show(f"Delivered {delivered}; still waiting {waiting}.")
    return FAILURE if waiting else 0


def try_channels() -> int:
    """Send a test message through each channel."""
    from regcheck.alerts import channels
    from regcheck.pipeline.overview import all_channels
    from regcheck.store.outbox import Alert

    alert = Alert(
        id="test", model="", severity="info", title="regcheck: a test", body="This channel works."
    )
    errors = {
        reference: channels.send(reference, alert) for reference in all_channels(open_store())
    }
    show(
        *(
            f"{reference}: {f'failed: {error}' if error else 'delivered'}"
            for reference, error in errors.items()
        )
    )
    if not errors:
        show("No channel is set. Set REGCHECK_ALERT_URL, or give a model `channels`.")
    return FAILURE if any(errors.values()) else 0
