"""Package attributes that are imported on first use, so that a command loads only the libraries that it needs."""

import ast
import importlib
import sys
from collections.abc import Callable
from pathlib import Path


def lazy_exports(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for the names that it imports under `if TYPE_CHECKING`."""
    module = sys.modules[package]
    homes = {
        alias.asname or alias.name: (node.module, alias.name)
        for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }

    def export(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home, own_name = homes[name]
        return getattr(importlib.import_module(home), own_name)

    return export, lambda: list(module.__all__)
