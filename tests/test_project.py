import ast
import importlib
import re
import subprocess
import sys
from collections import Counter

import pytest
from paths import ROOT

from memgym_envs import env_ids

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# A part may import only those before it.
FLOORS = ["utils", "memory_spaces", "models", "rm", "sandbox", "wrappers", "track", "episode"]
FLOORS += ["env", "forks", "registry", "tracks", "agents", "harness", "training", "evolution"]
FLOORS += ["viewer", "conformance", "cli"]
SOURCES = [
    file
    for folder in ("memgym_envs", "memory_spaces", "rm", "wrappers")
    for file in (ROOT / folder).rglob("*.py")
]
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


TRACK_NAME = re.compile(
    r"(?i:amemgym|longchat|memcalib|crafter|nethack|minihack|tau2|codeqa|webarena|synthetic)"
    r"|(?<![A-Za-z])(?i:(?:swe|dr)(?![a-z]))|(?:Swe|Dr|Web)(?![a-z])"
)
MAY_NAME_TRACKS = {
    "memgym_envs/registry.py": "the table of tracks",
    "memgym_envs/cli/__init__.py": "the table of commands",
    "memgym_envs/agents/reader.py": "the reasoner of DR and CodeQA, at its documented path",
    "memgym_envs/harness/logs/chat.py": "the log formats of SWE-agent and tau2-bench",
    "memgym_envs/harness/logs/claude_code.py": "its word for a message that no model wrote",
    "memgym_envs/utils/output_layouts.py": "the table of what each command stores",
}


def is_general(file):
    """A track's own code is in its folder, or in a module that is named for it."""
    parts = file.relative_to(ROOT).with_suffix("").parts
    return not any(TRACK_NAME.search(part) or part == "web" for part in parts)


def track_names_in(source):
    """In imports, identifiers and strings, but not docstrings, help or the default of --env."""
    nodes, spared = list(ast.walk(ast.parse(source))), set()
    for node in nodes:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_docstring or (isinstance(node, ast.keyword) and node.arg == "help"):
            spared.add(node.value)
        elif isinstance(node, ast.arguments) and "import typer" in source:
            defaults = zip(reversed(node.args), reversed(node.defaults), strict=False)
            spared.update(default for argument, default in defaults if argument.arg == "env")
    texts = []
    for node in (each for each in nodes if each not in spared):
        texts += (value for _, value in ast.iter_fields(node) if isinstance(value, str))
        if isinstance(node, ast.ImportFrom):
            texts += (f"{node.module}.{alias.name}" for alias in node.names)
    return [text for text in texts if TRACK_NAME.search(text) or re.search(r"\.web\b", text)]


def test_no_general_module_names_a_track():
    files = filter(is_general, SOURCES)
    found = {file.relative_to(ROOT).as_posix(): track_names_in(file.read_text()) for file in files}
    naming = {file: names for file, names in found.items() if names}
    assert {file: names for file, names in naming.items() if file not in MAY_NAME_TRACKS} == {}
    assert naming.keys() == MAY_NAME_TRACKS.keys()


def test_the_search_for_tracks_names_knows_every_track():
    assert all(TRACK_NAME.search(each) for each in env_ids() if each.startswith("MemGym/"))
    for folder in (ROOT / "memgym_envs/tracks").glob("[a-z]*/"):
        assert track_names_in(f"from memgym_envs.tracks import {folder.name}")
    assert track_names_in("if isinstance(track, DockerSweTrack): pass")
    assert not track_names_in('"""On SWE."""\nanswer = sweep(DROP, "WEBP")')


def test_a_public_class_shares_its_name_with_no_class_or_alias():
    nodes = [node for file in SOURCES for node in ast.parse(file.read_text()).body]
    classes = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assigned = (ast.unparse(node) for node in nodes if isinstance(node, ast.Assign))
    # A command's flag and a type variable stand for no thing of their own.
    aliases = {line.split()[0] for line in assigned if not re.search(r"Annotated|TypeVar", line)}
    shared = [name for name, count in classes.items() if count > 1 or name in aliases]
    assert [name for name in shared if not name.startswith("_")] == []


def test_no_folder_is_crowded():
    files = [*SOURCES, *PAGES, *ROOT.glob("tests/**/*.py"), *ROOT.glob("benchmarks/**/*.py")]
    sizes = Counter(file.parent for file in files if file.name != "__init__.py")
    assert [folder for folder, size in sizes.items() if size > 22] == []


def names_in_the_api_reference():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/api/*.md"))
    return set(re.findall(r"(?:^::: |`)(memgym_envs[\w.]+)", text, re.M))


@pytest.mark.parametrize(
    "package", ["", ".wrappers", ".rm", ".models", ".memory_spaces", ".agents", ".training"]
)
def test_the_api_reference_has_what_the_packages_export(package):
    module = importlib.import_module(f"memgym_envs{package}")
    exported = {f"{module.__name__}.{name}" for name in module.__all__}
    assert exported - names_in_the_api_reference() == set()


def test_every_name_in_the_api_reference_can_be_imported():
    needs_an_extra = {"LangChainModel", "MemGymLoop"}
    for path in names_in_the_api_reference():
        module, _, name = path.rpartition(".")
        assert name in needs_an_extra or hasattr(importlib.import_module(module), name), path


def memgym_names_in(text):
    """Those that it imports, and those that it spells out in full."""
    for module, names in re.findall(r"from (memgym_envs[\w.]*) import (\([^)]*|[\w, ]+)", text):
        yield from (f"{module}.{each.split()[0]}" for each in names.strip("(, \n").split(","))
    yield from re.findall(r"(?<!-m )\bmemgym_envs(?:\.\w+)+", text)


def test_the_manual_and_examples_use_only_names_in_the_api_reference():
    listed = names_in_the_api_reference()
    modules = {name[: dot.start()] for name in listed for dot in re.finditer(r"\.", name)}
    files = [*PAGES, *ROOT.glob("examples/*.py")]
    used = {(name, file.name) for file in files for name in memgym_names_in(file.read_text())}
    assert ("memgym_envs.wrappers.MemRMReward", "README.md") in used
    assert sorted(each for each in used if each[0] not in listed | modules) == []


def test_importing_the_package_loads_only_the_registry():
    code = "import sys, memgym_envs; print(*(m for m in sys.modules if 'memgym_envs.' in m))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["memgym_envs.registry"]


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
