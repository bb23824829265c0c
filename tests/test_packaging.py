import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

import featherlite

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
FOLDERS = {name: ROOT / folder for name, folder in SETUPTOOLS["package-dir"].items() if name != "featherlite"}


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_every_package_in_the_tree_is_listed():
    found = {
        ".".join((name, *path.parent.parts))
        for name, folder in FOLDERS.items()
        for path in files_under(folder)
        if path.name == "__init__.py"
    }
    assert found | {"featherlite"} == set(SETUPTOOLS["packages"])


def test_every_file_of_the_tree_is_chosen_for_the_wheel():
    """An editable install finds any file, so what a wheel would lack shows only in the settings."""
    package_data, top = SETUPTOOLS["package-data"], ROOT / SETUPTOOLS["package-dir"]["featherlite"]
    files = [("featherlite", path.relative_to(top)) for path in top.iterdir() if path.is_file()]
    files += [(name, path) for name, folder in FOLDERS.items() for path in files_under(folder)]

    def is_chosen(name, path):
        package = ".".join((name, *path.parent.parts))
        patterns = ["*.py", *package_data["*"], *package_data.get(package, [])]
        return package in SETUPTOOLS["packages"] and any(map(path.match, patterns))

    assert {("featherlite", Path("py.typed")), ("featherlite.schema", Path("reader.py"))} <= set(files)
    assert [file for file in files if not is_chosen(*file)] == []


@pytest.mark.parametrize("name", FOLDERS)
def test_the_installed_package_has_every_file_of_the_tree(name):
    installed = Path(import_module(name).__file__).parent
    if installed.samefile(FOLDERS[name]):
        pytest.skip("featherlite runs from the tree, so there is no installed copy to compare")
    assert files_under(installed) == files_under(FOLDERS[name])


def test_importing_loads_nothing_heavy():
    program = "import sys, featherlite, featherlite.testing; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=True).stdout
    heavy = {"llvmlite", "PIL", "typer", "rich", "ml_dtypes", "pyopencl", "ai_edge_litert", "featherlite.models"}
    assert "numpy" in modules.split()
    assert not heavy & set(modules.split())


def test_the_public_names_are_these():
    assert sorted(featherlite.__all__) == [
        "Interpreter",
        "Kernel",
        "LanguageModel",
        "Limits",
        "OpResolverType",
        "Registry",
        "SignatureRunner",
        "load_delegate",
        "replace_litert",
    ]
