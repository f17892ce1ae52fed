import ast

import pytest

from support import ROOT

HOST_LIBRARIES = {"tensorflow", "keras", "sklearn", "matplotlib", "onnx", "distributed", "optuna"}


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
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            assert not {name.split(".")[0] for name in names} & forbidden, file
