"""Tell stewards what is waiting for them: open cases, ageing ones, and held batches.

python flows/stewards_digest.py
"""

from regcheck.flows import digest  # Before Prefect, so that its telemetry is off.

# isort: split
from prefect import flow


@flow(name="stewards-digest")
def stewards_digest() -> int:
    """Returns how many models had something to tell."""
    return digest()


if __name__ == "__main__":
    print(stewards_digest())
