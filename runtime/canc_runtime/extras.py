"""The optional parts of canc: whether one is installed, and the command that installs it."""

import importlib.util
import shlex
import sys

from canc_runtime.errors import MissingExtra

_SERVER = ("alembic", "fastapi", "sqlalchemy", "uvicorn")
# By pyproject.toml's name: what needs it, and its modules, each named as its distribution is.
EXTRAS = {
    "cluster": ("a Dask scheduler", ("dask", "distributed")),
    "fleet": ("the fleet server", _SERVER),
    "lightgbm": ("LightGBM", ("lightgbm",)),
    "lsp": ("the language server", ("pygls",)),
    "postgresql": ("PostgreSQL", (*_SERVER, "psycopg")),
    "reports": ("an HTML report", ("jinja2", "plotly")),
}


def require(extra: str) -> None:
    """Call this before importing the extra's libraries, and before any long work."""
    if command := install_command_if_missing(extra):
        raise MissingExtra(f"{EXTRAS[extra][0]} needs canc's extra `{extra}`; install it with: {command}")


def install_command_if_missing(extra: str) -> str | None:
    """It names the libraries and not canc, whose wheel or repository may be gone, and which no index holds."""
    modules = EXTRAS[extra][1]
    if all(map(importlib.util.find_spec, modules)):
        return None
    from importlib.metadata import requires

    marked = (line.replace('"', "'").partition(";") for line in requires("canc") or ())
    libraries = [library for library, _, marker in marked if f"extra == '{extra}'" in marker]
    return shlex.join([*_installer(), *(libraries or modules)])


def _installer() -> list[str]:
    """An environment that uv made has no pip."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    return ["uv", "pip", "install", "--python", sys.executable]
