"""`canc init --example`: a copy of a shipped spec, or of the example firmware."""

from __future__ import annotations

from pathlib import Path

from canc_runtime.errors import CancError
from canc_runtime.files import StrPath, replacing
from canspec.diagnostics import suggest

_SHIPPED = Path(__file__).with_name("example-files")  # in a checkout, links into specs/ and examples/

EXAMPLES = {
    "quickstart": "Rules, trees and a network on a simulated vehicle",
    "atben": "A deep forest on selected columns of a table",
    "battery_capacity": "An LSTM that predicts a cell's capacity",
    "deepxg": "A dense network on the fields that XGBoost selects",
    "lstm_autoencoder": "An LSTM autoencoder on decoded signals",
    "mosaic_cnn": "Signatures, then a CNN on mosaics of IDs",
    "rbm_augment": "A classifier trained with attacks that an RBM generates",
    "uart_firmware": "Not a spec: a folder with a firmware that links a built detector",
}


def init_example(name: str, output: StrPath | None = None, *, force: bool = False) -> Path:
    """Write one of EXAMPLES: a spec and the files that it names, by default as NAME.canspec, or the folder NAME."""
    if name not in EXAMPLES:
        raise CancError(f"there is no example `{name}`; {suggest(name, EXAMPLES)}")
    if (_SHIPPED / name).is_dir():
        output = Path(output or name)
        sources = {output / file.name: file for file in (_SHIPPED / name).iterdir() if file.is_file()}
    else:
        output = Path(output or f"{name}.canspec")
        files = (_SHIPPED / "specs").rglob(f"{name}.can*")
        sources = {output if file.suffix == ".canspec" else output.parent / file.name: file for file in files}
    copies = {path: source.read_bytes() for path, source in sources.items()}
    for path, content in copies.items():
        if not (force or (path.is_file() and path.read_bytes() == content)):
            refuse_losing_edits(path)
    for path, content in copies.items():
        with replacing(path) as file:
            file.write(content)
    return output


def refuse_losing_edits(path: Path) -> None:
    if path.is_dir():
        raise CancError(f"{path} is a folder; name the file to write, such as {path / 'car.canspec'}")
    if path.exists() and path.stat().st_size:
        raise CancError(f"{path} exists and may hold your edits; choose another name, or pass --force to replace it")
