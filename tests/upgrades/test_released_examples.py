"""The Python examples in the released docs still run: each page's, in order, as one program."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT, examples, require

RELEASE = "33abd3c"
# Their examples need servers and extras.
NOT_SELF_CONTAINED = ("frameworks.md", "web-app.md")


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, encoding="utf-8").stdout


def programs(folder):
    pages = [folder / "README.md", *sorted((folder / "docs").glob("*.md"))]
    return {page.name: "\n".join(examples(page)) for page in pages if page.name not in NOT_SELF_CONTAINED}


@pytest.mark.timeout(600)
def test_released_examples_run(tmp_path):
    paths = shutil.which("git") and git("ls-tree", "--name-only", RELEASE, "README.md", "docs/").splitlines()
    (tmp_path / "docs").mkdir()
    for path in require(paths, f"git and commit {RELEASE}"):
        if path.endswith(".md"):
            (tmp_path / path).write_text(git("show", f"{RELEASE}:{path}"), encoding="utf-8")
    released, tested_already = programs(tmp_path), set(programs(ROOT).values())
    assert released["README.md"]

    failures = []
    for name, text in released.items():
        if text and text not in tested_already:
            folder = tmp_path / name.removesuffix(".md")
            folder.mkdir()
            (folder / "example.py").write_text(text, encoding="utf-8")
            done = subprocess.run([sys.executable, folder / "example.py"], cwd=folder, capture_output=True, text=True)
            if done.returncode:
                failures.append(f"{name}:\n{done.stderr}")
    assert not failures, "\n".join(failures)
