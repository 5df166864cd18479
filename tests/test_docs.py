"""The manual's examples are run as a reader would run them, page by page."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from regcheck.cli import build_app
from regcheck.pipeline.registration import Registration
from tests.shared import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FIRST = ROOT / "docs/first-model.md"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def follow(page, cli, names):
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "yaml" and text.startswith("# "):
            Path(text.split()[1]).write_text(text)
        elif language == "yaml":
            whole = {"name": "m", "reference": "r.csv", "formula": "y ~ x"} | yaml.safe_load(text)
            Registration.parse(whole, Path(), page.name)
        elif language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                type_in(*step.splitlines(), cli=cli, names=names)
        elif language == "sh":  # Servers and installs, which other tests run.
            for line in re.findall(r"^regcheck ([^&\n]+)", text, re.MULTILINE):
                build_app().parse_args(shlex.split(line, comments=True), exit_on_error=False)


def type_in(command, *shown, cli, names):
    status = re.search(r"# exit status (\d)", command)
    words = [names.get(f"${word}", word) for word in shlex.split(command, comments=True)[1:]]
    outcome = cli(*words, status=int(status[1]) if status else 0)
    for line in shown:
        assert " ".join(line.split()) in outcome.text
    if words[0] == "check" and status:
        names["$RUN"] = cli("runs", "--json").json[0]["id"]
        cases = cli("queue", "list", "--run", names["$RUN"], "--json").json
        names["$CASE"] = cases[0]["id"] if cases else None


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, cli):
    names = {}
    if "](first-model.md)" in page.read_text():
        follow(FIRST, cli, names)
    follow(page, cli, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_script_draws_each_picture(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/make_pictures.py", tmp_path], check=True)

    kept = {path.name for path in (ROOT / "docs/findings").glob("*.png")}
    assert {path.name for path in tmp_path.glob("*.png")} == kept
