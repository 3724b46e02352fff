import ast
import re
import subprocess
import sys

import pytest
from paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A part may import only those before it.
FLOORS = [
    "utils",
    "memory_spaces",
    "models",
    "rm",
    "sandbox",
    "wrappers",
    "track",
    "episode",
    "env",
]
FLOORS += ["forks", "registry", "tracks", "agents", "harness", "training", "evolution", "viewer"]
FLOORS += ["conformance", "cli"]
BRIEFLY = {"learn_memory.py": ["--episodes", "16", "--test-tasks", "2"]}


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, _, rest = (prefix + alias.name).partition(".")
                assert top not in FLOORS, f"{file} must import {top} through memgym_envs"
                if top == "memgym_envs" and rest != "__version__":
                    yield rest.partition(".")[0]


@pytest.mark.parametrize("floor", FLOORS)
def test_imports_run_downward(floor):
    folder = (ROOT / "memgym_envs" / floor).resolve()
    files = list(folder.rglob("*.py")) if folder.is_dir() else [folder.with_suffix(".py")]
    used = {part for file in files for part in imported_parts(file)}
    assert used <= set(FLOORS[: FLOORS.index(floor) + 1])


def python_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.heavy
@pytest.mark.parametrize(
    "file",
    [*filter(python_in, PAGES), *sorted(ROOT.glob("examples/*.py"))],
    ids=lambda file: str(file.relative_to(ROOT)),
)
def test_the_code_in_docs_and_examples_runs(file, tmp_path):
    (tmp_path / "script.py").write_text(
        python_in(file) if file.suffix == ".md" else file.read_text()
    )
    command = [sys.executable, "script.py", *BRIEFLY.get(file.name, ())]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_links_between_pages_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
