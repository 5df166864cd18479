"""Settings that belong to a site, read from the environment."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    """Each is the environment variable ``REGCHECK_<NAME>``.

    Attributes
    ----------
    home : Path
        Where state lives.
    database_url : str, optional
        A PostgreSQL URL. Without it, the store is a SQLite file in `home`.
    alert_url : str, optional
        An apprise URL that gets the alerts of every model that names no channel.
    base_url : str
        Where people reach the stewards' pages. Alerts link to it.
    scratch : Path, optional
        Where a large batch waits while it is checked. By default a folder in `home`.
    dask_address : str, optional
        A Dask scheduler, whose workers then check large files. They must all see `scratch`.
    """

    model_config = SettingsConfigDict(env_prefix="REGCHECK_", env_ignore_empty=True, frozen=True)

    home: Path = Path("~/.regcheck")
    database_url: SecretStr | None = None
    alert_url: SecretStr | None = None
    base_url: str = "http://127.0.0.1:8420"
    scratch: Path | None = None
    dask_address: str | None = None

    @field_validator("home", "scratch")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @property
    def scratch_root(self) -> Path:
        return self.scratch or self.home / "scratch"

    def folder(self, *names: str) -> Path:
        """`home` or a folder under it, made if need be so that only its owner can enter."""
        path = self.home
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in names:
            path /= name
            path.mkdir(mode=0o700, exist_ok=True)
        return path

    def secret(self, name: str, fresh: str) -> str:
        """The secret that is kept in `home` under this name; `fresh` becomes it if there is
        none.
        """
        path = self.folder() / name
        if not path.exists():
            with tempfile.NamedTemporaryFile("w", dir=self.home) as file, suppress(FileExistsError):
                file.write(fresh)
                file.flush()
                os.link(
                    file.name, path
                )  # Whole or not at all, even if two processes start at once.
        return path.read_text()


def write_private(path: Path, text: str) -> None:
    """Write a new file that only its owner can read."""
    with open(
        path, "x", encoding="utf-8", opener=lambda p, flags: os.open(p, flags, 0o600)
    ) as file:
        file.write(text)


def silence_prefect_telemetry() -> None:
    """Prefect reports usage unless told not to, and reads these when it is imported."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
