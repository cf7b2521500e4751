"""The shape of the tree. `make lint` holds its imports to their layers."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SPECS = sorted((ROOT / "specs").rglob("*.canspec"))

HEAVY = {"can", "cantools", "dask", "jax", "numpy", "onnx", "polars", "scipy", "sklearn", "tvm", "unicorn", "xgboost"}


def test_the_architecture_page_gives_every_part_in_its_layer():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (contract,) = (each for each in project["contracts"] if each.get("containers") == ["canc"])
    enforced = {name: depth for depth, layer in enumerate(contract["layers"], 1) for name in re.findall(r"\w+", layer)}
    page = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"(?m)^\| (\d+) \|([^|]*)\|", page)
    described = {name: int(depth) for depth, names in rows for name in re.findall(r"`(\w+)(?:/|\.py)`", names)}
    folder = ROOT / "compiler/canc"
    present = {path.stem for path in folder.glob("[a-z]*.py")} | {p.parent.name for p in folder.glob("*/__init__.py")}
    assert described == enforced
    assert set(described) == present
    assert all(f"| `{package}` |" in page for package in project["root_packages"])


def test_checking_a_spec_loads_no_numerical_library():
    script = (
        "import sys; from canc.cli import main; "
        "assert not any(main(['check', spec]) for spec in sys.argv[1:]); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script, *SPECS], capture_output=True, text=True, check=True)
    assert "canc.operators.networks" in loaded.stdout.split()
    assert not HEAVY & set(loaded.stdout.split())
