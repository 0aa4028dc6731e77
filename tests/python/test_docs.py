"""Every example, and every Python snippet of the manual, runs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_plot_is_drawn_and_shown_in_the_manual(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / "draw_all.py", tmp_path], check=True)
    pictures = sorted(path.name for path in tmp_path.iterdir())
    assert len(pictures) == len(list(ROOT.glob("examples/plot_*.py")))
    assert all(f"images/{name}" in (ROOT / "docs" / "examples.md").read_text() for name in pictures)


@pytest.mark.parametrize(
    ("name", "output"),
    [("demo", "diabetes"), ("stream_parquet", "accuracy (1.00|0.99)"), ("stream_text", "'food' 'sport'")],
)
def test_scripts(name, output, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(output, capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    text, names = page.read_text(), {}
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, names)
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link
