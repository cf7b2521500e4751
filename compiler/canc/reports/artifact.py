"""The sections that come from the artifact alone: its training, its cost, and what it was made from."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version

from canc.reports import charts
from canc.reports.charts import Json, axis, chart, named_axis
from canc.reports.page import Block, Chart, Section, Table, Text
from canc.train.curves import CURVES_FILE
from canc_runtime.artifact import Artifact
from canc_runtime.manifest import Manifest

_MEMORY = {"flash_bytes": "Flash", "ram_bytes": "RAM"}
_LAYER_COLUMNS = {
    "parameters": "Parameters",
    "flash_bytes": "Flash bytes",
    "ram_bytes": "RAM bytes",
    "instructions": "Instructions",
}
_MOST_LAYERS_DRAWN = 40
_ORDERS_APART = 30  # a loss that falls by more than this factor gets a logarithmic axis


def subject(artifact: Artifact) -> str:
    manifest = artifact.manifest
    return f"{artifact.folder.resolve().name}, built for {manifest['target']}; artifact {manifest['digest'][:12]}"


def training_section(artifact: Artifact) -> Section:
    stages = json.loads((artifact.folder / CURVES_FILE).read_bytes())["stages"]
    blocks: list[Block] = []
    for stage, curves in stages.items():
        for curve in curves:
            blocks += [Text(f"{stage}: {curve['step']}", "heading"), _curve_chart(curve)]
    if blocks:
        how = "An epoch's training loss is the mean over its batches. Boosted trees are measured on a sample of rows."
        blocks.insert(0, Text(f"The loss while each model learned, on its training and validation data. {how}"))
    if without := [stage for stage, curves in stages.items() if not curves] if stages else artifact.manifest["stages"]:
        blocks.append(Text(f"No curve for {', '.join(without)}: only networks and boosted trees learn step by step."))
    return Section("Training", blocks)


def _curve_chart(curve: Json) -> Chart:
    lines = [
        {
            "x": curve["at"],
            "y": curve[split],
            "name": name,
            "mode": "lines+markers" if len(curve["at"]) <= 50 else "lines",
            "marker": {"size": 5},
            "line": {"color": colour, "dash": dash},
        }
        for split, name, colour, dash in (
            ("train", "training", charts.BLUE, "solid"),
            ("validation", "validation", charts.ORANGE, "dash"),
        )
        if curve[split]
    ]
    kept = {"type": "line", "x0": curve["kept"], "x1": curve["kept"], "yref": "paper", "y0": 0, "y1": 1}
    kept |= {"line": {"color": charts.GREY, "width": 1}, "name": f"kept: {curve['unit']} {curve['kept']}"}
    losses = curve["train"] + curve["validation"]
    is_steep = max(losses) > _ORDERS_APART * min(losses) > 0
    return chart(
        "Training curve",
        lines,
        260,
        xaxis=axis(curve["unit"].capitalize(), **({"dtick": 1} if curve["at"][-1] <= 12 else {})),
        yaxis=axis("Loss", **({"type": "log", "tickformat": ".3~g"} if is_steep else {"rangemode": "tozero"})),
        shapes=[kept | {"showlegend": True}],
        showlegend=True,
        hovermode="x unified",
    )


def cost_section(manifest: Manifest) -> Section:
    cost, budget = manifest["cost"], manifest["budget"]
    counted = (
        "Instructions are counted in an emulator, not on a board. A bound holds for any input."
        if "instructions" in cost
        else "Instructions are counted only for Cortex-M targets."
    )
    blocks: list[Block] = [
        Text(f"What the code takes on {manifest['target']}, as measured when it was built. {counted}"),
        _cost_table(_totals(manifest)),
        _memory_chart(cost, budget),
        _cost_table(_stage_rows(cost, budget)),
    ]
    blocks += [Text(f"{name} has no bound: {reason}") for name, reason in cost.get("unbounded", {}).items()]
    for stage, own in cost["stages"].items():
        if layers := own.get("layers"):
            blocks += [Text(f"Layers of {stage}", "heading"), *_layer_blocks(layers, budget)]
    if manifest["models"]:
        key = "(reused) is scratch memory that layers share, and (shared) is what belongs to no one layer."
        blocks.append(Text(key, "aside"))
    return Section("Cost", blocks)


def _cost_table(rows: Iterable[Sequence[str]]) -> Table:
    """Without the columns that have no figure, such as those of a budget that was not set."""
    columns = (column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"})
    return Table.of(zip(*columns, strict=True))


def _share(used: float, limit: float | None) -> str:
    return f"{used / limit:.1%}" if limit else "-"


def _totals(manifest: Manifest) -> Iterator[Sequence[str]]:
    cost, budget = manifest["cost"], manifest["budget"]
    each, call = ("a frame", "a step") if manifest["kind"] == "detector" else ("an inference", "an inference")
    lines = {
        "flash_bytes": ("Flash, bytes", budget["flash_bytes"]),
        "ram_bytes": ("RAM with the stack, bytes", budget["ram_bytes"]),
        "verifier_flash_bytes": ("Flash of the pack verifier, not counted above", None),
        "instructions": (f"Instructions {each}, mean", None),
        "worst_step_instructions": (f"Instructions {call}, worst seen", None),
        "step_instructions_bound": (f"Instructions {call}, bound", budget.get("step_instructions")),
        "poll_instructions_bound": ("Instructions a poll, bound", None),
        "cycles": (f"Cycles {each}, an estimate", None),
    }
    yield "In all", "Takes", "Budget", "Of the budget"
    for key, (title, limit) in lines.items():
        if key in cost:
            yield title, f"{cost[key]:,}", f"{limit:,}" if limit else "-", _share(cost[key], limit)
    if "load_share" in cost:
        used, limit = cost["load_share"], cost["load"]["allowed_share"]
        yield "Processor load with saturated buses, an estimate", f"{used:.1%}", f"{limit:.0%}", _share(used, limit)


def _parts(cost: Json) -> Json:
    return {**cost["stages"], "(stack)": {"flash_bytes": 0, "ram_bytes": cost["stack_bytes"]}}


def _stage_rows(cost: Json, budget: Mapping[str, int | None]) -> Iterator[Sequence[str]]:
    counts = {"worst_instructions": "Instructions, worst seen", "instructions_bound": "Instructions, bound"}
    yield "Stage", "Flash bytes", "Of the budget", "RAM bytes", "Of the budget", *counts.values()
    for stage, own in _parts(cost).items():
        memory = (cell for key in _MEMORY for cell in (f"{own[key]:,}", _share(own[key], budget[key])))
        yield stage, *memory, *(f"{own[key]:,}" if key in own else "-" for key in counts)


def _memory_chart(cost: Json, budget: Mapping[str, int | None]) -> Chart:
    wholes = {key: budget[key] or cost[key] or 1 for key in _MEMORY}
    colours = iter(charts.COLOURS * len(cost["stages"]))
    parts = [(stage, own, next(colours)) for stage, own in _parts(cost).items()]
    if any(budget[key] for key in _MEMORY):
        parts.append(("free", {key: wholes[key] - cost[key] for key in _MEMORY}, charts.PALE))
    data = [
        charts.bars(
            stage,
            [own[key] / wholes[key] for key in _MEMORY],
            [f"{charts.inert(stage)}: {own[key]:,} bytes" for key in _MEMORY],
            colour,
        )
        for stage, own, colour in parts
    ]
    names = [
        f"{title}, of {'the budget' if budget[key] else 'the total (no budget)'}" for key, title in _MEMORY.items()
    ]
    xaxis = axis(tickformat=".0%", range=[0, 1])
    return chart("Memory by stage", data, 180, xaxis=xaxis, yaxis=named_axis(names), barmode="stack", showlegend=True)


def _layer_blocks(layers: list[Json], budget: Mapping[str, int | None]) -> list[Block]:
    keys = [key for key in _LAYER_COLUMNS if key in layers[0]]
    shown = [layer for layer in layers if "fused_into" in layer or any(layer[key] for key in keys)]
    total = {"name": "Total", **{key: sum(layer[key] for layer in layers) for key in keys}}
    rows = [("Layer", *(_LAYER_COLUMNS[key] for key in keys), "Of the flash budget")]
    for layer in [*shown, total]:
        name = layer["name"] + (f", fused into {layer['fused_into']}" if "fused_into" in layer else "")
        rows.append((name, *(f"{layer[key]:,}" for key in keys), _share(layer["flash_bytes"], budget["flash_bytes"])))
    drawn = [layer for layer in shown if not layer["name"].startswith("(") and "fused_into" not in layer]
    return [*([_layer_chart(drawn, keys[1:])] if 1 < len(drawn) <= _MOST_LAYERS_DRAWN else []), _cost_table(rows)]


def _layer_chart(layers: list[Json], keys: list[str]) -> Chart:
    data = []
    axes: Json = {}
    for place, key in enumerate(keys):
        values = [layer[key] for layer in layers]
        texts = [f"{value:,}" for value in values]
        data.append(charts.labelled_bars(key, values, texts, charts.COLOURS[place], xaxis=f"x{place + 1}"))
        axes[f"xaxis{place + 1 if place else ''}"] = axis(
            _LAYER_COLUMNS[key],
            domain=[place / len(keys), (place + 0.94) / len(keys)],
            range=[0, 1.3 * max(*values, 1)],
            showticklabels=False,
            showgrid=False,
            side="top",
            anchor="y",
        )
    yaxis, margin = named_axis([layer["name"] for layer in layers]), {"l": 120, "r": 20, "t": 40, "b": 6}
    return chart("Cost by layer", data, 50 + 24 * len(layers), yaxis=yaxis, margin=margin, **axes)


def provenance_section(artifact: Artifact, evaluated: Mapping[str, str | None]) -> Section:
    """`evaluated` holds each file's hash, or None for one that could be read only once."""
    manifest, sources = artifact.manifest, artifact.manifest["sources"]
    main = [manifest["binary"], *(model["onnx"] for model in manifest["models"].values())]
    made = {
        "The artifact (its manifest's digest)": manifest["digest"],
        "The spec (spec.canspec in it)": sources["spec"],
    }
    made |= {name: manifest["files"][name] for name in main}
    files = [(name, digest or "not a plain file") for name, digest in evaluated.items()]
    built = ", ".join(f"{name} {number}" for name, number in manifest["versions"].items())
    precision = manifest.get("quantization", {}).get("precision", "float")
    facts = [
        ("Build", ""),
        ("Target", manifest["target"] + (", run in an emulator" if manifest["emulator"] else "")),
        ("Precision", precision),
        ("Seed", str(sources["seed"])),
        *(("Spec overridden", f"{name} = {value}") for name, value in sources.get("overrides", {}).items()),
        ("Built with", built),
        ("Evaluated with", f"canc {version('canc')}"),
    ]
    how = (
        "Hashes of files are SHA-256, as sha256sum gives them. The artifact's digest covers its manifest, which holds "
        "the hash of each of its files; they were checked before this run. Training data is hashed as canc read it, "
        "so those hashes are the manifest's and not those of the files."
    )
    tables = {"Evaluated on": files, "Artifact": made.items(), "Trained and validated on": sources["data"].items()}
    hashes = [Table([(title, "Hash"), *rows], hashes=[1]) for title, rows in tables.items()]
    return Section("Hashes and versions", [Text(how), *hashes, Table(facts, words=[1])])
