import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import featherlite
from featherlite.schema import dtype_of

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SETUPTOOLS = PYPROJECT["tool"]["setuptools"]
DEPENDENCIES = list(map(Requirement, PYPROJECT["project"]["dependencies"]))
FOLDERS = {name: ROOT / folder for name, folder in SETUPTOOLS["package-dir"].items() if name != "featherlite"}


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_every_folder_of_code_is_a_package():
    """setuptools finds those by itself."""
    files = [folder / path for folder in FOLDERS.values() for path in files_under(folder)]
    assert {path.parent for path in files if not path.with_name("__init__.py").exists()} == set()


def test_every_file_of_the_tree_is_chosen_for_the_wheel():
    """An editable install finds any file, so what a wheel would lack shows only in the settings."""
    package_data, top = SETUPTOOLS["package-data"], ROOT / SETUPTOOLS["package-dir"]["featherlite"]
    files = [("featherlite", path.relative_to(top)) for path in top.iterdir() if path.is_file()]
    files += [(name, path) for name, folder in FOLDERS.items() for path in files_under(folder)]

    def is_chosen(name, path):
        package = ".".join((name, *path.parent.parts))
        patterns = ["*.py", *package_data["*"], *package_data.get(package, [])]
        return any(map(path.match, patterns))

    assert {("featherlite", Path("py.typed")), ("featherlite.schema", Path("limits.py"))} <= set(files)
    assert [file for file in files if not is_chosen(*file)] == []


@pytest.mark.parametrize("name", FOLDERS)
def test_the_installed_package_has_every_file_of_the_tree(name):
    installed = Path(import_module(name).__file__).parent
    if installed.samefile(FOLDERS[name]):
        pytest.skip("featherlite runs from the tree, so there is no installed copy to compare")
    assert files_under(installed) == files_under(FOLDERS[name])


@pytest.mark.parametrize(
    ("system", "machine", "python", "compiled"),
    [
        ("linux", "x86_64", "3.11", "ml_dtypes llvmlite"),
        ("linux", "aarch64", "3.14", "ml_dtypes llvmlite"),
        ("win32", "AMD64", "3.12", "ml_dtypes llvmlite"),
        ("win32", "ARM64", "3.13", "ml_dtypes llvmlite"),
        ("darwin", "arm64", "3.14", "ml_dtypes llvmlite"),
        ("darwin", "x86_64", "3.13", "ml_dtypes llvmlite-0.45"),
        ("darwin", "x86_64", "3.14", "ml_dtypes"),
        ("linux", "armv7l", "3.11", ""),
        ("linux", "armv6l", "3.11", ""),
        ("linux", "riscv64", "3.11", "ml_dtypes"),
        ("emscripten", "wasm32", "3.14", "ml_dtypes"),
    ],
)
def test_each_system_is_asked_only_for_wheels_that_it_has(system, machine, python, compiled):
    environment = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    chosen = [each for each in DEPENDENCIES if each.marker and each.marker.evaluate(environment)]
    assert [each.name + "-0.45" * ("0.50" not in each.specifier) for each in chosen] == compiled.split()


def test_the_documented_way_for_alpine_names_every_other_dependency():
    everywhere = " ".join(each.name for each in DEPENDENCIES if not each.marker)
    assert f"pip install --no-deps . && pip install {everywhere}\n" in (ROOT / "docs/limits.md").read_text("utf-8")


def test_without_ml_dtypes_only_its_types_are_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert dtype_of.__wrapped__("float16").itemsize == 2
    with pytest.raises(ValueError, match=r"bfloat16 .* `pip install ml_dtypes`"):
        dtype_of.__wrapped__("bfloat16")


def test_importing_loads_nothing_heavy():
    program = "import sys, featherlite, featherlite.testing; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=True).stdout
    heavy = {"llvmlite", "PIL", "rich", "ml_dtypes", "pyopencl", "ai_edge_litert", "featherlite.models"}
    assert "numpy" in modules.split()
    assert not heavy & set(modules.split())


def test_the_public_names_are_these():
    assert sorted(featherlite.__all__) == [
        "CompiledModel",
        "Embedder",
        "Interpreter",
        "Kernel",
        "LanguageModel",
        "Limits",
        "OpResolverType",
        "Registry",
        "SignatureRunner",
        "TensorBuffer",
        "load_delegate",
        "replace_litert",
    ]
