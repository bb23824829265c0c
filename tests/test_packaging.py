import subprocess
import sys
import tomllib
from pathlib import Path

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


def test_the_installed_package_has_every_file_of_the_tree():
    for name, folder in FOLDERS.items():
        installed = Path(__import__(name, fromlist=["_"]).__file__).parent
        assert files_under(installed) == files_under(folder)


def test_importing_loads_nothing_heavy():
    program = "import sys, featherlite, featherlite.testing; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=True).stdout
    heavy = {"llvmlite", "PIL", "typer", "rich", "ml_dtypes", "pyopencl", "ai_edge_litert"}
    assert "numpy" in modules.split()
    assert not heavy & set(modules.split())


def test_the_public_names_are_these():
    assert sorted(featherlite.__all__) == [
        "Interpreter",
        "Kernel",
        "Limits",
        "OpResolverType",
        "Registry",
        "SignatureRunner",
        "load_delegate",
        "replace_litert",
    ]
