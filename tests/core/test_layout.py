import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from support import ROOT

HOST_LIBRARIES = {"tensorflow", "keras", "sklearn", "matplotlib", "onnx", "distributed", "optuna"}
# ROS comes from the user's own installation, and no package of it can be required.
USERS_OWN = {"rclpy", "diagnostic_msgs"}


def imports_in(folder):
    path = ROOT / folder
    files = [path] if path.is_file() else list(path.rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module == "neuromast":
                yield from (f"neuromast.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module or ""


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("edge_runtime", {"neuromast_train", "neuromast_export", "neuromast_firmware"}),
        ("edge_runtime", HOST_LIBRARIES),
        ("train", {"neuromast_export", "neuromast_firmware"}),
        ("firmware_support", {"neuromast", "neuromast_train", "neuromast_export"}),
    ],
)
def test_imports_go_one_way(folder, forbidden):
    assert not {name.split(".")[0] for name in imports_in(folder)} & forbidden


@pytest.mark.parametrize("part", ["bundle.py", "outputs", "recordings"])
def test_storage_and_outputs_know_nothing_of_what_makes_the_fixes(part):
    above = {"methods", "networks", "locator", "Locator", "runtime", "cli"}
    names = [name.split(".") for name in imports_in(f"edge_runtime/neuromast/{part}")]
    assert not {name[1] for name in names if name[0] == "neuromast" and name[1:]} & above


def test_every_import_is_declared_and_public():
    def plain(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    declared = set(map(plain, project["dependencies"] + extras["host"] + extras["mavlink"]))
    declared.add("distributed")  # As dask[distributed].
    providers = packages_distributions()
    for name in {n for folder in ("edge_runtime", "train", "export") for n in imports_in(folder)}:
        top = name.split(".")[0]
        if top not in {*sys.stdlib_module_names, *USERS_OWN} and not top.startswith("neuromast"):
            assert declared & set(map(plain, providers.get(top, [top]))), name
            assert "._" not in name
