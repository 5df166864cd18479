"""Check every registered model's new batches. Add the site's own steps around it.

python flows/scheduled_monitor.py
"""

from regcheck.flows import monitor  # Before Prefect, so that its telemetry is off.

# isort: split
from prefect import flow


@flow(name="scheduled-monitor")
def scheduled_monitor(models: list[str] | None = None) -> dict[str, list[str]]:
    """Returns the verdicts of the new batches, by model."""
    return monitor(models)


if __name__ == "__main__":
    print(scheduled_monitor())
