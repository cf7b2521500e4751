"""From a table's text cells to frames. CSV and Parquet both come through here."""

from __future__ import annotations

import polars as pl

from canc_runtime.frames import BIT_RATE_SWITCH, ERROR, ERROR_PASSIVE, EXTENDED, FD, REMOTE, TRANSMITTED, Frames
from canc_runtime.logs.header import Layout
from canc_runtime.logs.midnight import Days
from canc_runtime.logs.rows import flag
from canc_runtime.logs.source import Source
from canc_runtime.logs.times import TimeColumn

# The words of the `flags` column in canc's own tables, and the roles of other tables' yes-or-no columns.
FLAG_WORDS = {
    "extended": EXTENDED,
    "remote": REMOTE,
    "error": ERROR,
    "fd": FD,
    "brs": BIT_RATE_SWITCH,
    "esi": ERROR_PASSIVE,
    "tx": TRANSMITTED,
}
_YES = ("1", "1.0", "true", "yes", "y", "t", "x", "wahr", "vrai")
_NO = ("0", "0.0", "false", "no", "n", "f", "", "-", "falsch", "faux")
_OTHER_WORDS = {
    "extended": (("ext", "extended"), ("s", "std", "standard")),
    "remote": (("r", "rtr", "remote"), ("d", "data")),
    "direction": (("tx",), ("rx", "r")),
}
_SAMPLE_ROWS = 20_000
_BYTE_SEPARATORS = r"\s,;:|\[\]\-"
_PADDING = r"(?:\B-1(?:\.0)?[\s,;|\]]*)+$"
_WHOLE_BYTES = rf"^(?:[{_BYTE_SEPARATORS}]|0[xX]|[0-9A-Fa-f]{{2}})*$"


class CellReader:
    """Takes blocks with `line` and one text column for each role. The first block settles what is not stated."""

    def __init__(self, layout: Layout, source: Source) -> None:
        self._layout, self._source = layout, source
        self._latest: dict[str, pl.Expr] = {}
        self._days = Days()

    @property
    def time_type(self) -> type[pl.DataType] | None:
        """What a parser may read the time as; None until the first block has been seen."""
        return None if not self._latest else pl.Float64 if self._time.is_plain else pl.String

    def rows(self, cells: pl.DataFrame) -> pl.LazyFrame:
        """The columns that logs/rows.py makes frames of."""
        if not self._latest:
            sample = cells.filter(pl.col("time").str.contains(r"^[-+]?[.,]?\d")).drop_nulls("id")
            self._time = TimeColumn(sample["time"].head(_SAMPLE_ROWS), self._layout, self._source)
            self._id_base = self._layout.stated.get("id") or self._find_id_base(sample["id"].unique())
            self._data_base = self._find_data_base(sample["data"].head(_SAMPLE_ROWS).drop_nulls())
        id, marked_extended = self._ids(cells["id"])
        columns = {"time_us": self._time.convert(pl.col("time")), "id": id, "data": self._data(cells["data"])}
        flags = [] if "extended" in cells else [flag(EXTENDED, marked_extended)]
        for role in cells.columns:
            if role in (*FLAG_WORDS, "direction", "flags"):
                flags.append(_flag_bits(role, cells[role], self._layout.own))
        if "length" in cells:
            length = pl.col("length")
            number = length.str.to_integer(strict=False)
            if cells["length"].str.to_integer(strict=False).has_nulls():
                code = (
                    length.str.strip_suffix(".0").str.to_integer(strict=False),
                    length.str.to_integer(base=16, strict=False),
                )
                columns["length"] = pl.when(length != "").then(pl.coalesce(*code, -1))
            else:
                columns["length"] = number.fill_null(-1)
        all_flags = pl.reduce(lambda left, right: left | right, flags)
        self._latest = {"flags": all_flags, **columns}
        return self.rows_like_latest(cells)

    def rows_like_latest(self, cells: pl.DataFrame) -> pl.LazyFrame:
        """Like `rows`, without looking at the cells first. One spelt unlike the latest block's becomes unreadable."""
        kept = [name for name in ("line", "problem", "bus", "label") if name in cells]
        return cells.lazy().select(*kept, **self._latest)

    def past_midnight(self, frames: Frames) -> Frames:
        """Every block's frames pass through here, in order."""
        return self._days.added_to(frames) if self._time.is_time_of_day else frames

    def _find_id_base(self, ids: pl.Series) -> str:
        digits = ids.filter(ids.str.contains(r"^\d+$")).sort()
        is_hex = ids.str.contains(r"(?i)^(?:0x[0-9a-f]+x?|[0-9a-f]+h|[0-9a-f]*[a-f][0-9a-f]*x?|0\d+)$")
        if is_hex.any() or (digits.str.len_bytes() == 1).all():
            return "hex"
        if self._layout.own and digits.str.contains(r"^(?:[1-7]?\d{1,2}|1\d{7})$").all():
            return "hex"
        raise self._source.error(
            f"the IDs, such as {digits[-1]}, could be hex or decimal; "
            "pass --id-base hex or --id-base decimal (in a spec, id_base = hex)"
        )

    def _find_data_base(self, data: pl.Series) -> str:
        if stated := self._layout.stated.get("data"):
            return stated
        if self._layout.may_be_base64 and data.str.contains(r"^[0-9A-Za-z+/]*[G-Zg-wyz+/=]=*[0-9A-Za-z+/=]*$").any():
            return "base64"
        spaced = data.filter(data.str.contains(rf"\w[{_BYTE_SEPARATORS}]+\w"))
        if spaced.is_empty() and not self._layout.byte_columns:
            return "hex"
        tokens = data.str.extract_all(r"\w+").explode(empty_as_null=False).unique()
        if tokens.str.contains(r"(?i)^(?:0x\w+|0\d|[a-f][0-9a-f]?|\d[a-f])$").any():
            return "hex"
        widths = set(tokens.filter(tokens.str.contains(r"^\d+$")).str.len_bytes())
        if 3 in widths:
            return "decimal"
        if 2 in widths and (1 in widths or self._id_base == "decimal"):
            raise self._source.error(
                f"the data bytes, such as {data[0]!r}, could be hex or decimal; "
                "pass --data-base hex or --data-base decimal (in a spec, data_base = hex)"
            )
        return "hex"

    def _ids(self, cells: pl.Series) -> tuple[pl.Expr, pl.Expr]:
        """The IDs, and whether their spelling says that they have 29 bits."""
        text, base = pl.col("id"), 16 if self._id_base == "hex" else 10
        number = text.str.to_integer(base=base, strict=False)
        padded = (text.str.len_bytes() == 8) & (base == 16)
        if (
            cells.str.starts_with("0x").all()
            and not cells.str.slice(2).str.to_integer(base=16, strict=False).has_nulls()
        ):
            digits = pl.when(text.str.starts_with("0x")).then(text.str.slice(2))
            number, padded = digits.str.to_integer(base=16, strict=False), text.str.len_bytes() == 10
        elif cells.str.to_integer(base=base, strict=False).has_nulls():
            lower = text.str.to_lowercase()
            bare = lower.str.strip_prefix("0x").str.strip_chars_end("hx")
            marked_hex = lower.str.starts_with("0x") | lower.str.ends_with("h") | (base == 16)
            number = bare.str.to_integer(base=pl.when(marked_hex).then(16).otherwise(10), strict=False)
            padded = ((bare.str.len_bytes() == 8) & marked_hex) | lower.str.ends_with("x")
        return number, padded

    def _data(self, cells: pl.Series) -> pl.Expr:
        """Hex digits, or null."""
        text = pl.col("data")
        if self._data_base == "base64":
            return text.str.decode("base64", strict=False).bin.encode("hex")
        if self._data_base == "hex":
            odd = cells.filter(cells.str.to_integer(base=16, dtype=pl.UInt64, strict=False).is_null())
            if not self._layout.byte_columns and _all(odd, "^[0-9A-Fa-f]*$"):
                return text
            text = text.str.replace_many({"0x": "", "0X": ""})
            joined = text.str.replace_many([*" \t,;:|[]-"], [""])
            if _all(cells, _WHOLE_BYTES):
                return pl.when(pl.col("data").str.contains(_WHOLE_BYTES)).then(joined)
            if not self._layout.byte_columns:  # a single digit is a byte only beside other bytes
                spaced = text.str.contains(rf"\w[{_BYTE_SEPARATORS}]+\w") & ~text.str.contains(r"\w{3}")
                return pl.when(spaced).then(self._byte_by_byte(text)).otherwise(joined)
        return self._byte_by_byte(text)

    def _byte_by_byte(self, text: pl.Expr) -> pl.Expr:
        forms = ("{:x}", "{:02x}") if self._data_base == "hex" else ("{}", "{:02}", "{:03}", "{}.0")
        bytes_by_token = {form.format(byte): f"{byte:02x}" for byte in range(256) for form in forms}
        if "length" in self._layout.roles:
            text = text.str.replace(_PADDING, "")
        # A hyphen that follows no digit is a sign, which makes the byte unreadable.
        tokens = text.str.to_lowercase().str.extract_all(rf"(?:\B-)?[^{_BYTE_SEPARATORS}]+")
        return tokens.list.eval(pl.element().replace_strict(bytes_by_token, default="??")).list.join("")


def _all(cells: pl.Series, pattern: str) -> bool:
    return cells.str.contains(pattern).all()


def _flag_bits(role: str, cells: pl.Series, is_own: bool) -> pl.Expr:
    """The flag bits of each cell, or null for a word that means nothing. Others' `flags` may have other words."""

    def bits(cell: str) -> int | None:
        if role == "flags":
            words = set(cell.lower().split())
            known = words & FLAG_WORDS.keys()
            return None if is_own and known != words else sum(FLAG_WORDS[word] for word in known)
        yes, no = _OTHER_WORDS.get(role, ((), ()))
        bit = FLAG_WORDS.get(role, TRANSMITTED)
        return bit if cell.lower() in (*_YES, *yes) else 0 if cell.lower() in (*_NO, *no) else None

    if not cells.has_nulls() and (cells == cells[0]).all():
        return pl.when(pl.col(role) == cells[0]).then(pl.lit(bits(cells[0]), pl.UInt8))
    meanings = {cell: bits(cell) for cell in cells.drop_nulls().unique()}
    return pl.col(role).replace_strict(meanings, default=None, return_dtype=pl.UInt8)


def flag_cells(frames: Frames, without: int = 0) -> pl.Series:
    """The `flags` column."""
    spellings = [" ".join(word for word, bit in FLAG_WORDS.items() if bits & bit & ~without) for bits in range(256)]
    return pl.Series(spellings).gather(frames.flags)
