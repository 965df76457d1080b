"""The manual's commands run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import free_port

from dhsl_dist.preparation.generate import generate_shop

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_quick_start_and_the_recommending_page_run_as_written(tmp_path):
    log = generate_shop(tmp_path, users=200, items=100, events=3000, format="csv")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PET_MASTER_PORT": str(free_port())}
    text = (ROOT / "README.md").read_text() + (ROOT / "docs/recommending.md").read_text()
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text, re.S)
    assert len(blocks) == 5
    for language, code in blocks:
        line = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    users = {line.split(",")[0] for line in log.read_text().splitlines()[1:]}
    assert (tmp_path / "top10.csv").read_text().count("\n") == 1 + 10 * len(users)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
