import re
from pathlib import Path

import pytest

from scripts.reads_table import page

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_table_of_reads_is_that_of_their_declarations():
    assert (ROOT / "docs/reads.md").read_text() == page()


def test_every_link_between_pages_leads_somewhere():
    links = [
        (path, link)
        for path in PAGES
        for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", path.read_text())
    ]
    assert links
    assert [(path.name, link) for path, link in links if not (path.parent / link).exists()] == []


@pytest.mark.parametrize("name", ["README.md", "docs/stores.md", "docs/computing.md"])
def test_the_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
