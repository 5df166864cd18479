import os
import sys

import pytest

from regcheck.flows.server import local_server
from regcheck.settings import Settings


@pytest.fixture(scope="package")
def prefect_server(tmp_path_factory):
    """A real server. Prefect must not be imported before it has started."""
    assert "prefect" not in sys.modules
    settings, before = Settings(home=tmp_path_factory.mktemp("prefect")), dict(os.environ)
    with local_server(settings) as url:
        yield url, settings.home / "prefect"
    for name in [name for name in os.environ if name.startswith("PREFECT_") and name not in before]:
        del os.environ[name]
