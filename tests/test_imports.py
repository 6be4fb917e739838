"""Imports run one way, as docs/architecture.md lists the parts, and loading the package stays light."""

import ast
import graphlib
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports():
    """For each module of the package, the others that it imports, even inside a function."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("localfit/**/*.py")
    }
    for module, path in files.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                found |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
        yield module, found & set(files)


def test_no_module_imports_from_a_row_above_its_own():
    table = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    rows = {part.strip("/"): i for i, row in enumerate(table) for part in re.findall(r"`([\w/]+)`", row)}

    def row_of(module):
        parts = module.split(".")[1:]
        return (rows | {"__init__": -1})["/".join(parts) if "/".join(parts) in rows else parts[0]]

    edges = [(module, other) for module, others in imports() for other in others]
    assert len(edges) > 300
    assert [edge for edge in edges if row_of(edge[0]) > row_of(edge[1])] == []


def test_there_is_no_cycle():
    assert len(list(graphlib.TopologicalSorter(dict(imports())).static_order())) > 100


def test_importing_loads_none_of_the_slow_libraries():
    slow = "scipy.special", "scipy.stats", "scipy.spatial", "scipy.sparse", "matplotlib", "narwhals", "tqdm"
    code = f"import sys, localfit; print([name for name in {slow} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
