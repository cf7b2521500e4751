"""A forest's leaves as the counts of training rows that they came from: a byte for each class, in place of twelve.

The library's double is a count over its leaf's total. The float32 vote is that share of one tree's say, rounded down
to a multiple of 2^-24. Both are recomputed only if that gives every leaf to the bit.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from dataclasses import dataclass
from fractions import Fraction

from canc.lower.code.function import block, loop
from canc.lower.code.values import c_table
from canc.lower.graphs.trees import Leaf, TreeGraph
from canc.lower.trees.stream import Stream, write_stream
from canc.lower.trees.walks import Walk, score_statement

_VOTE_BITS = 24
_MOST_ROWS = 0xFFFF
_MOST_DIVISOR = 1 << 20  # leaves room for 12 bits of a quotient at a time
_MOST_CLASSES = 32
_LEAST_WEIGHTS = 32  # fewer take less flash than the code that recomputes them


@dataclass(frozen=True)
class CountedStream(Stream):
    """Counts above 255 have their high bytes in a second table, which holds the `large` leaves."""

    classes: int
    large: range

    def walk(self, graph: TreeGraph, first_score: int, name: str, number: str) -> Walk:
        add = self._add_shares if number == "double" else functools.partial(self._add_votes, graph)
        return Walk([], [score_statement(graph, number), *self.keys], add)

    def _add_shares(self, trees: range) -> list[str]:
        share = f"score[i] += (double){self._count('i')} / (double)total;"
        return self.each_tree(trees, [*self._row(), *self._total(), *loop("i", self.classes, share, rolled=True)])

    def _add_votes(self, graph: TreeGraph, trees: range) -> list[str]:
        """Two classes have one score, which is the second's."""
        first, say, scores = self.classes - graph.scores, f"total * {len(graph.roots)}u", range(graph.scores)
        adding = [
            f"const uint32_t total = {' + '.join(f'(uint32_t)row[{i}]' for i in range(self.classes))};",
            *(f"votes[{i}] += ((uint32_t)row[{first + i}] << {_VOTE_BITS}) / ({say});" for i in scores),
        ]
        if self.large:
            vote = [
                f"const uint32_t top = {self._count(f'{first} + i')} << 12, divisor = {say};",
                "votes[i] += (top / divisor << 12) + (top % divisor << 12) / divisor;",
            ]
            rare = [*self._total(), *loop("i", graph.scores, *vote, rolled=True)]
            adding = [*block(f"if ({self._is_large})", rare), *block("else", adding)]
        sums = loop("i", graph.scores, f"score[i] += (float)votes[i] * 0x1p-{_VOTE_BITS}f;", rolled=True)
        walking = self.each_tree(trees, [*self._row(), *adding])
        return block("", [f"uint32_t votes[{graph.scores}] = {{0u}};", *walking, *sums])

    @property
    def _is_large(self) -> str:
        return f"node - {self.large.start}u < {len(self.large)}u"

    def _row(self) -> list[str]:
        return [f"const uint8_t *const row = &{self.name}_counts[{self.classes}u * node];"]

    def _count(self, index: str) -> str:
        high = f"{self.name}_high[{self.classes}u * (node - {self.large.start}u) + (uint32_t)({index})]"
        return f"((uint32_t)row[{index}]{f' + ({self._is_large} ? 256u * {high} : 0u)' if self.large else ''})"

    def _total(self) -> list[str]:
        return ["uint32_t total = 0u;", *loop("i", self.classes, f"total += {self._count('i')};", rolled=True)]


def counted_stream(joint: TreeGraph, classes: int, name: str) -> Stream | None:
    """`joint`'s leaves hold a double for each class, and then the votes. None unless all come from counts."""
    used = {joint.leaves[number] for tree in joint.trees for number in tree if number in joint.leaves}
    if not 2 <= classes <= _MOST_CLASSES or len(used) * classes < _LEAST_WEIGHTS:
        return None
    counts: dict[Leaf, list[int]] = {}
    for leaf in used:
        if not (own := _counts(leaf, classes, joint.scores - classes, len(joint.roots))):
            return None
        counts[leaf] = own
    if not (stream := write_stream(joint, name, together=lambda leaf: max(counts[leaf]) > 0xFF)):
        return None
    rows = [counts[leaf] for leaf in stream.leaves]
    places = [place for place, row in enumerate(rows) if max(row) > 0xFF]
    tables = [c_table("uint8_t", f"{name}_counts", [count & 0xFF for row in rows for count in row])]
    if places:
        tables.append(c_table("uint8_t", f"{name}_high", [count >> 8 for place in places for count in rows[place]]))
    fields = vars(dataclasses.replace(stream, definitions=[*stream.definitions, *tables]))
    return CountedStream(**fields, classes=classes, large=range(places[0], places[-1] + 1) if places else range(0))


def _counts(leaf: Leaf, classes: int, scores: int, trees: int) -> list[int] | None:
    weights = dict(leaf.weights)
    given = [weights.get(place, 0.0) for place in range(classes + scores)]
    if not all(0 <= weight <= 1 for weight in given):
        return None
    shares = [_fraction(weight) for weight in given[:classes]]
    total = math.lcm(*(share.denominator for share in shares))
    counts = [share.numerator * total // share.denominator for share in shares]
    votes = [(count << _VOTE_BITS) // (total * trees) / 2**_VOTE_BITS for count in counts[classes - scores :]]
    fits = sum(counts) == total <= _MOST_ROWS and total * trees <= _MOST_DIVISOR
    return counts if fits and given == [*(count / total for count in counts), *votes] else None


@functools.lru_cache(maxsize=1 << 16)
def _fraction(share: float) -> Fraction:
    return Fraction(share).limit_denominator(_MOST_ROWS)
