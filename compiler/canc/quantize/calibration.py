"""Choosing the grids on the way into each layer, by what they do to the model's output."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from canc.lower.graphs.evaluating import apply_function
from canc.quantize.equalizing import Scaling, equalize
from canc.quantize.grids import Grid, bounds
from canc.quantize.layers import Reals, along
from canc.quantize.network import Network
from canc.quantize.probe import Floats, Probe
from canc.quantize.routes import Relay, Route
from canc_runtime.errors import ModelError

LEAST_ROWS = 12

_MOST_FLOATS = 1 << 24
_MOST_TRIAL_FLOATS = 1 << 22
_LEAST_ROWS_KEPT = 32
_TAILS = (0.0, 0.0002, 0.002, 0.02)  # the shares of outliers that may saturate
_CLEAR_GAIN = 0.75  # saturating loses what the samples cannot show, so it must cut the error to this share
# Mean errors of the output, as shares of its mean deviation.
_NEGLIGIBLE = 0.002
_MOST_FOR_8_BITS = 0.03
_MOST_FOR_LARGE_LAYERS = 0.06  # wider inputs can double the flash of their weights
_LARGE_LAYER = 4096
_FUNCTION_POINTS = 4096


@dataclass(frozen=True, eq=False)
class Plan:
    route: Route
    scaling: Scaling
    grid: Grid
    relays: dict[Relay, Grid]
    means: Reals  # of each input, once scaled and rounded
    error: float = 0.0  # the mean change in the model's output that these grids make

    @property
    def earlier_scales(self) -> Reals:
        """What each output of the earlier layer is divided by."""
        assert self.route.earlier
        scales = np.ones(len(self.route.earlier.bias))
        if self.route.origins is not None:
            scales[self.route.origins] = self.scaling.scale
        return scales


class Calibration:
    def __init__(self, network: Network, routes: list[Route], rows: Floats, bits: int) -> None:
        self._network, self._bits = network, bits
        watched = [value for route in routes for value in (route.layer.input, *(r.value for r in route.relays))]
        self._probe = probe = Probe(network, watched)
        rows = rows[: max(_LEAST_ROWS_KEPT, _MOST_FLOATS // probe.floats)]
        values = probe(rows)
        usable = np.all([np.isfinite(own).reshape(len(rows), -1).all(axis=1) for own in values.values()], axis=0)
        if not usable.any() or usable.sum() < min(LEAST_ROWS, len(rows)):
            raise ModelError(
                f"only {usable.sum()} of {len(rows)} samples give finite values in the float model, "
                "too few to set the ranges of its integers; fill the missing ones"
            )
        self._rows, self._values = rows[usable], {name: own[usable] for name, own in values.items()}
        self._tried = slice(max(_LEAST_ROWS_KEPT, _MOST_TRIAL_FLOATS // probe.floats))
        self._outputs = self._values[probe.output][self._tried]
        # An outlier counts for no more than the rest span, or a few would decide every range.
        least, greatest = np.quantile(self._outputs, [_TAILS[-1], 1 - _TAILS[-1]])
        self._worst = greatest - least or np.inf
        self._deviation = self._distance(np.median(self._outputs, axis=0))

    def float_outputs(self, rows: Floats) -> Floats:
        step = max(1, _MOST_FLOATS // self._probe.floats)
        parts = (self._probe(rows[start : start + step]) for start in range(0, len(rows), step))
        return np.concatenate([part[self._probe.output].reshape(len(part[self._probe.output]), -1) for part in parts])

    def plan(self, route: Route) -> Plan:
        inputs = np.moveaxis(self._values[route.layer.input], route.layer.axis + (route.layer.axis > 0), 0)
        ordered = np.sort(inputs.reshape(len(inputs), -1))
        if route.line and self._bits == 8:
            plan = self._tried_out(self._plan(route, ordered, 0.0, 8, Scaling(*route.line)))
            if plan.error <= _NEGLIGIBLE * self._deviation:
                return plan  # without a pass over the floats to scale them
        plan = self._best(route, ordered, self._bits)
        most = _MOST_FOR_LARGE_LAYERS if route.layer.weights.size > _LARGE_LAYER else _MOST_FOR_8_BITS
        if self._bits == 8 and plan.error > most * self._deviation:
            return min(plan, self._best(route, ordered, 16), key=lambda own: own.error)
        return plan

    def _best(self, route: Route, ordered: Floats, bits: int) -> Plan:
        best = self._tried_out(self._plan(route, ordered, 0.0, bits))
        for tail in _TAILS[1:]:
            if best.error > _NEGLIGIBLE * self._deviation and tail * ordered.shape[1] >= 1:
                plan = self._tried_out(self._plan(route, ordered, tail, bits))
                best = plan if plan.error < _CLEAR_GAIN * best.error else best
        return best

    def _plan(self, route: Route, ordered: Floats, tail: float, bits: int, scaling: Scaling | None = None) -> Plan:
        low, high = bounds(ordered, tail, bits, keeps_sign=not route.line)
        kept = np.clip(ordered, low[:, None], high[:, None])
        scaling = scaling or equalize(route, low, high, kept.var(axis=1), 2**bits - 1, 2**self._bits - 2)
        grid = Grid.over(*scaling.range(low, high), bits)
        plan = Plan(route, scaling, grid, {}, (kept.mean(axis=1) - scaling.shift) / scaling.scale)
        for relay in reversed(route.relays):
            if not relay.is_pool and bits > 8:
                break  # a table has 256 entries, so the earlier layer gives floats
            if not relay.takes_largest:  # which gives the same before rounding as after
                values = np.sort(self._values[relay.value] / self._scales(plan, relay), axis=None)
                least, greatest = map(float, bounds(values, tail, bits, keeps_sign=True))
                span = (least, greatest) if relay.is_pool else self._unsaturated(relay, least, greatest)
                grid = Grid.over(*span, bits)
            plan.relays[relay] = grid
        return plan

    def _scales(self, plan: Plan, relay: Relay) -> Floats:
        return plan.earlier_scales[relay.channels].astype(np.float32)

    def _unsaturated(self, relay: Relay, low: float, high: float) -> tuple[float, float]:
        """Without the ends where the activation is flat."""
        points = np.linspace(low, high, _FUNCTION_POINTS, dtype=np.float32)
        results = apply_function(self._network.static, relay.nodes, points)
        half_step = np.ptp(results) / 2**9
        first, last = (int(np.argmax(np.abs(own - own[0]) > half_step)) for own in (results, results[::-1]))
        return points[max(first - 1, 0)], points[~max(last - 1, 0)]

    def _tried_out(self, plan: Plan) -> Plan:
        layer, rank = plan.route.layer, len(self._network.shapes[plan.route.layer.input])
        scale, shift = (along(own, rank, layer.axis) for own in (plan.scaling.scale, plan.scaling.shift))
        points: list[tuple[str, Grid, Any, Any]] = [(layer.input, plan.grid, scale, shift)]
        points += [(r.value, grid, self._scales(plan, r), 0) for r, grid in plan.relays.items() if not r.takes_largest]
        errors = {}
        for value, grid, scale, shift in points:
            given = self._values[value][self._tried]
            errors[value] = (grid.rounded((given - shift) / scale) * scale + shift - given).astype(np.float32)
        return replace(plan, error=self._distance(self._probe(self._rows[self._tried], errors)[self._probe.output]))

    def _distance(self, outputs: Floats) -> float:
        return float(np.fmin(np.abs(outputs - self._outputs), self._worst).mean())
