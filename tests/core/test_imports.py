import pytest

from memgym_envs.registry import find_env
from memgym_envs.utils.imports import resolve


@pytest.mark.parametrize("find", [resolve, find_env])
@pytest.mark.parametrize(
    ("module", "advice"),
    [
        ("needs_a_package", "'not_installed'. needs_a_package imports it, so install it"),
        ("needs_an_extra", r'In a MemGym checkout, run: pip install ".\[llm\]"$'),
        ("plain_module.py", "without .py"),
        ("elsewhere.module", "'elsewhere'. Run the command in the folder that holds it"),
    ],
)
def test_a_users_module_that_fails_to_import_says_why(find, module, advice, tmp_path, monkeypatch):
    (tmp_path / "plain_module.py").touch()
    (tmp_path / "needs_a_package.py").write_text("import not_installed")
    (tmp_path / "needs_an_extra.py").write_text(
        "from memgym_envs.utils.imports import require\nrequire('not_installed', 'llm')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises((ValueError, ModuleNotFoundError), match=advice):
        find(f"{module}:Name")
