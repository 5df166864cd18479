"""Reference data that lives outside the project, in ../shared."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


def unavailable(reason):
    """Skip on a user's machine; in CI every test must run."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared_path(name):
    if not SHARED.is_dir():
        unavailable("needs the reference data in ../shared")
    return SHARED / name


def shared_json(name):
    return json.loads(shared_path(name).read_text())


def shared_table(name):
    path = shared_path(name)
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    return pd.read_csv(path, keep_default_na=False, na_values=[""])
