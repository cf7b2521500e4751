"""The few lines that end a build."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from canc.wording import hourly

if TYPE_CHECKING:
    from canc_runtime.artifact import Artifact

_LAYER_COLUMNS = {
    "parameters": "Parameters",
    "flash_bytes": "Flash bytes",
    "ram_bytes": "RAM bytes",
    "instructions": "Instructions",
}
_LONGEST_LAYER_NAME = 48
_MOST_LAYERS_NAMED = 4


def summarise(artifact: Artifact) -> str:
    manifest = artifact.manifest
    rows = [*_detection(manifest.get("validation")), *_quantization(manifest)]
    rows += _cost(manifest["cost"], manifest["budget"], manifest["kind"])
    rows += _updates(artifact)
    if unused := manifest.get("unused_stages"):
        rows.append(("Left out", f"{', '.join(unused)}: not in the cascade"))
    rows += [("Warning", f"`{line}` can never alert: normal frames score as high") for line in _dead_lines(artifact)]
    rows.append(("Files", f"{artifact.folder}: {manifest['binary']}, src/{manifest['prefix']}.h, manifest.json"))
    tables = [line for stage, own in manifest["cost"]["stages"].items() for line in _layer_table(stage, own)]
    return "\n".join([*tables, f"Built for {manifest['target']}", *(f"  {label:13}{text}" for label, text in rows)])


def _updates(artifact: Artifact) -> Iterator[tuple[str, str]]:
    if updates := artifact.manifest.get("updates"):
        limits = f", and the limits of {', '.join(updates['limits'])}" if updates["limits"] else ""
        yield "Updates", f"packs for {updates['variant']}: up to {updates['capacity']} patterns{limits}"
        flash, stack = (_size(artifact.manifest["cost"][key]) for key in ("verifier_flash_bytes", "load_stack_bytes"))
        yield "", f"not counted above: {flash} of flash for the default verifier, and {stack} of stack in load"


def _dead_lines(artifact: Artifact) -> list[str]:
    return [line for line in artifact.manifest.get("cascade", []) if line.endswith("alert if score > 1")]


def _detection(validation: dict[str, Any] | None) -> Iterator[tuple[str, str]]:
    if not validation:
        return
    if "recorded" not in validation:
        figures = ", ".join(f"{name} {value}" for name, value in _figures(validation).items())
        yield "Validation", f"{figures}, on {validation['count']:,} inputs"
        return
    recorded = validation["recorded"]
    if recorded["quiet_seconds"]:
        count, bound = recorded["false_alarms"], recorded["false_alarms_per_hour_bound"]
        yield (
            "False alarms",
            f"{count} in {recorded['quiet_seconds']:,.0f} s of validation data: under {hourly(bound)}/h at 95%",
        )
    else:
        yield "False alarms", "not measured: the validation data has no attack-free time"
    for label, found in (("Attacks", recorded), ("Simulated", validation["injected"])):
        if events := found["events"]:
            caught = ", ".join(f"{name} {count['caught']}/{count['of']}" for name, count in events.items())
            yield label, "; ".join([f"caught {caught}", *(f"{name} {f1}" for name, f1 in _f1_scores(found).items())])
    if validation["then_learned"]:
        yield "", "(measured on held-out tails, which the profile then learned too)"


def _f1_scores(found: dict[str, Any]) -> dict[str, str]:
    # A window's verdict covers its normal frames too, so frames are no measure of a window model.
    scores = {f"window F1 of {stage}": own["any_attack"]["f1"] for stage, own in found["windows"].items()}
    return {name: f"{f1:.3f}" for name, f1 in (scores or {"frame F1": found["f1"]}).items() if f1 is not None}


def _figures(validation: dict[str, Any]) -> dict[str, str]:
    """The main ones, by name."""
    if "recorded" not in validation:
        names = {"accuracy": "accuracy", "macro_f1": "macro F1", "mae": "mean absolute error", "rmse": "RMSE"}
        return {name: f"{validation[key]:.4g}" for key, name in names.items() if key in validation}
    figures = {"false alarms": str(validation["recorded"]["false_alarms"])}
    for kind, found in (("", validation["recorded"]), ("simulated ", validation["injected"])):
        if found["events"]:
            figures[f"{kind}attacks caught"] = str(sum(count["caught"] for count in found["events"].values()))
            figures |= {f"{kind}{name}": f1 for name, f1 in _f1_scores(found).items()}
    return figures


def _quantization(manifest: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not (quantization := manifest.get("quantization")):
        return
    roles = {"integer": quantization["precision"], "wide_inputs": "with 16-bit inputs", "float": "still float"}
    for stage, layers in quantization["stages"].items():
        parts = [f"{role}: {_layer_names(layers[key])}" for key, role in roles.items() if layers[key]]
        yield "Precision", f"{stage}  ({'; '.join(parts) or 'still float'})"
    if in_float := quantization.get("float_validation"):
        before, after = _figures(in_float), _figures(manifest["validation"])
        yield "From float", ", ".join(f"{name} {before.get(name, 'none')} -> {value}" for name, value in after.items())
    if change := quantization.get("change"):
        errors = f"output error {change['mean_error']:.3g} in the mean and {change['max_error']:.3g} at most"
        classes = (
            "" if (share := change["changed_classes"]) is None else f", largest output (class) changed in {share:.2%}"
        )
        yield "From float", f"{errors}{classes}, of {change['samples']:,} held-out samples"


def _layer_names(names: list[str]) -> str:
    return f"{len(names)} layers" if len(names) > _MOST_LAYERS_NAMED else ", ".join(map(_layer_name, names))


def _cost(cost: dict[str, Any], budget: dict[str, int | None], kind: str) -> Iterator[tuple[str, str]]:
    for label, key in (("Flash", "flash_bytes"), ("RAM", "ram_bytes")):
        parts = [f"{stage.strip('()')} {_size(own[key])}" for stage, own in cost["stages"].items() if own[key]]
        limit, detail = budget[key], ", ".join(parts)
        if label == "RAM":
            detail = f"static {_size(cost['static_ram_bytes'])}: {detail}; stack {_size(cost['stack_bytes'])}"
        yield label, f"{_size(cost[key])}{f' of {_size(limit)}' if limit else ''}  ({detail})"
    if "instructions" not in cost:
        yield "Instructions", "counted only for Cortex-M targets"
    elif kind == "model":
        yield "Instructions", f"{cost['instructions']:,} an inference, counted in the emulator"
        if "classify_instructions" in cost:
            mean, worst = cost["classify_instructions"], cost["worst_classify_instructions"]
            yield "Classify", f"{mean:,} instructions for the class alone, worst seen {worst:,}"
    else:
        worst = cost["worst_step_instructions"]
        yield "Instructions", f"{cost['instructions']:,} a frame, worst step seen {worst:,}, counted in the emulator"
    yield from _bounds(cost, kind)
    if "cycles" in cost:
        yield "Cycles", f"about {cost['cycles']:,} {'an inference' if kind == 'model' else 'a frame'}, an estimate"
    yield from _load(cost.get("load", {}), cost.get("load_share"))


def _bounds(cost: dict[str, Any], kind: str) -> Iterator[tuple[str, str]]:
    names = {"step": "an inference" if kind == "model" else "a step", "classify": "the class alone", "poll": "a poll"}
    calls = {name: cost.get(f"{call}_instructions_bound") for call, name in names.items()}
    for stage, own in cost["stages"].items():
        calls[f"a window of {stage}"] = own.get("window_instructions_bound")
    if parts := [f"{bound:,} for {name}" for name, bound in calls.items() if bound]:
        yield "Bound", f"instructions on any input: at most {', '.join(parts)}"
    for function, reason in cost.get("unbounded", {}).items():
        yield "No bound", f"{function}, whose stack is only the compiler's figure: {reason}"


def _load(load: dict[str, Any], total: float | None) -> Iterator[tuple[str, str]]:
    if "missing" in load:
        yield "Load", f"not estimated: it needs {' and '.join(load['missing'])}"
    elif load:
        shares = {"step": load["step_share"], "poll": load["poll_share"]}
        parts = [f"{name} {share:.1%}" for name, share in shares.items()]
        parts += [f"{stage} {own['share']:.1%}" for stage, own in load["windows"].items()]
        yield "Load", f"about {total:.1%} of {load['clock_hz'] / 1e6:g} MHz  ({', '.join(parts)})"
        assumed = f"{load['frames_per_second']:,} frames a second and {load['cycles_per_instruction']:g} cycles"
        yield "", f"(an estimate for saturated buses, at {assumed} an instruction)"


def _layer_table(stage: str, cost: dict[str, Any]) -> Iterator[str]:
    if not (layers := cost.get("layers")):
        return
    keys = [key for key in _LAYER_COLUMNS if key in layers[0]]
    rows = [(f"Layers of {stage}", [_LAYER_COLUMNS[key] for key in keys], "")]
    for layer in layers:
        note = f"  fused into {_layer_name(layer['fused_into'])}" if "fused_into" in layer else ""
        if note or any(layer[key] for key in keys):
            rows.append((f"  {_layer_name(layer['name'])}", [f"{layer[key]:,}" for key in keys], note))
    rows.append(("  Total", [f"{sum(layer[key] for layer in layers):,}" for key in keys], ""))
    width = max(len(name) for name, _, _ in rows)
    yield from (f"{name:{width}}{''.join(f'{cell:>14}' for cell in cells)}{note}" for name, cells, note in rows)
    yield ""


def _layer_name(name: str) -> str:
    """A model's names may hold anything, terminal commands too. The end of a long one says the most."""
    shown = "".join(letter if letter.isprintable() else "?" for letter in name)
    return shown if len(shown) <= _LONGEST_LAYER_NAME else f"...{shown[3 - _LONGEST_LAYER_NAME :]}"


def _size(size: int) -> str:
    return f"{size} B" if size < 1024 else f"{size / 1024:,.1f} KiB"
