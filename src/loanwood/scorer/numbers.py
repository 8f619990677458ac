"""Numbers as people write them: either decimal mark, thousands marks, currencies, units and accountants' signs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .text import Distinct, flags, flat, key, matching, unaccented

_EXPONENT = r"([eE][+-]?\d+)?"
_FORMS = {
    ".": rf"^[+-]?((\d+\.?\d*|\.\d+){_EXPONENT}|[1-9]\d{{0,2}}((,\d\d)*,\d{{3}})+(\.\d*)?)$",
    ",": rf"^[+-]?((\d+(,\d+)?|,\d+){_EXPONENT}|[1-9]\d{{0,2}}(\.\d{{3}})+(,\d+)?)$",
}
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_CODES = "eur|usd|gbp|chf|jpy|cny|inr|brl|mxn|cad|aud|pln|sek|nok|dkk|czk|huf|ron|cop|clp|ars|pen|zar|dm|rs|kr|zł"
_DRESSED = (
    rf"(?i)^(?P<open>\(?) ?(?P<sign>[+-]?) ?(?P<before>(?:us|nt|hk|[racs])?\p{{Sc}}|(?:{_CODES})\.?|) ?"
    r"(?P<inner>[(+-]?) ?(?P<digits>[\d.,]*\d(?:e[+-]?\d+)?|\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?)"  # noqa: RUF001
    r"(?P<late>[)-]?)(?P<after> ?(?:%|\p{Sc}|\pL+\d?\.?)|) ?(?P<close>[)-]?)$"
)
_UNITS = {
    spelling: unit
    for unit, spellings in {
        "€": "eur euro euros",
        "$": "usd us$ dollar dollars",
        "£": "gbp",
        "months": "month months mo mos mth mths mes meses mois monat monate mese mesi",
        "years": "year years yr yrs ano anos an ans jahr jahre anno anni",
        "days": "day days dia dias jour jours tag tage giorno giorni",
        "%": "% pct percent",
    }.items()
    for spelling in spellings.split()
}


@dataclass(frozen=True)
class Figures:
    """A column's cells read under each decimal mark. They differ only for cells like 1.234."""

    under: dict[str, np.ndarray]
    marks: frozenset[str] = frozenset()
    """The decimal marks that cells prove, by making sense under no other."""
    unreadable: np.ndarray | None = None
    units: dict[str, np.ndarray] = field(default_factory=dict)
    """Which rows carry each currency or unit."""

    @property
    def ambiguous(self) -> np.ndarray:
        return np.abs(self.under["."] - self.under[","]) > 0

    def faulty(self, unit: str) -> np.ndarray:
        """The rows that are not numbers, or that are in another unit than the column's."""
        faulty = np.zeros(len(self.under["."]), bool) if self.unreadable is None else self.unreadable.copy()
        for other, rows in self.units.items():
            if other != unit:
                faulty |= rows
        return faulty

    def unit(self) -> str:
        """The commonest unit, if it is a known one or most cells carry it."""
        if not self.units:
            return ""
        unit = max(self.units, key=lambda unit: self.units[unit].sum())
        usual = self.units[unit].sum() > max(1, np.isfinite(self.under["."]).sum() / 2)
        return unit if usual or is_known_unit(unit) else ""

    def numbers(self, mark: str, percent_points: bool = False) -> np.ndarray:
        numbers = self.under[mark]
        if "%" in self.units and not percent_points:
            # Rounded, since 10.33 / 100 is not quite the 0.1033 that a spreadsheet holds.
            return np.where(self.units["%"], np.round(numbers / 100, 14), numbers)
        return numbers


def is_known_unit(unit: str) -> bool:
    return unit in _UNITS.values() or unit in _CODES.split("|") or not unit[-1].isalnum()


def is_typed_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def read_figures(column: pa.Array | pa.ChunkedArray, missing: Sequence[str] = ()) -> Figures:
    """Read text or typed numbers. Blanks, the `missing` values and unreadable cells become NaN."""
    column = flat(column)
    if pa.types.is_decimal(column.type):  # the direct cast can miss the nearest float
        column = column.cast(pa.string()).cast(pa.float64())
    if is_typed_number(column.type) or pa.types.is_boolean(column.type):
        figures = Figures(dict.fromkeys(".,", _floats(column)))
    else:
        figures = _read_plain(column) or _read_distinct(Distinct.of(column), missing)
    for value in missing:
        with suppress(ValueError):
            sentinel = float(key(value).replace(",", "."))
            for numbers in figures.under.values():
                numbers[numbers == sentinel] = np.nan
    return figures


def _floats(column: pa.Array) -> np.ndarray:
    numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isinf(numbers), np.nan, numbers)


def _read_plain(texts: pa.Array) -> Figures | None:
    """The usual column, which Arrow's own cast reads, and whose first cells settle the decimal mark."""
    if not pa.types.is_string(texts.type):
        return None
    head = texts[:256]
    try:
        head.cast(pa.float64())  # a failing cast is slow, so try a few cells first
        under = dict.fromkeys(".,", _floats(texts))
    except pa.ArrowInvalid:
        return None
    if any("." in text and (text[-4:-3] != "." or text[0] == "0") for text in head[:16].to_pylist() if text):
        return Figures(under, frozenset("."))
    if b"." not in (texts.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
        return Figures(under)
    for part in (head, texts):
        if (flags(pc.match_substring(part, ".")) & ~matching(part, _EITHER_WAY)).any():
            return Figures(under, frozenset("."))
    return None


def _read_distinct(distinct: Distinct, missing: Sequence[str]) -> Figures:
    blank = distinct.blank(missing)
    under = {mark: _read_bare(distinct.values, mark) for mark in ".,"}
    units: dict[str, np.ndarray] = {}
    dressed = np.flatnonzero(np.isnan(under["."]) & np.isnan(under[","]) & ~blank)
    if len(dressed):
        digits, signs, worn = _undress(distinct.values.take(dressed))
        for mark in under:
            under[mark][dressed] = signs * _read_bare(digits, mark)
        for unit, wearing in worn.items():
            units[unit] = np.zeros(len(blank), bool)
            units[unit][dressed[wearing]] = True
    fits = {mark: ~np.isnan(numbers) & ~blank for mark, numbers in under.items()}
    readable = fits["."] | fits[","]
    others = {".": ",", ",": "."}
    return Figures(
        {
            mark: np.where(readable, np.where(fits[mark], under[mark], under[other]), np.nan)[distinct.codes]
            for mark, other in others.items()
        },
        frozenset(mark for mark, other in others.items() if (fits[mark] & ~fits[other]).any()),
        (~readable & ~blank)[distinct.codes],
        {unit: (rows & readable)[distinct.codes] for unit, rows in units.items() if (rows & readable).any()},
    )


def _read_bare(texts: pa.Array, mark: str) -> np.ndarray:
    fits = matching(texts, _FORMS[mark])
    digits = pc.replace_substring(texts.filter(fits), "," if mark == "." else ".", "")
    numbers = np.full(len(texts), np.nan)
    numbers[fits] = _floats(digits if mark == "." else pc.replace_substring(digits, ",", "."))
    return numbers


def _undress(texts: pa.Array) -> tuple[pa.Array, np.ndarray, dict[str, np.ndarray]]:
    """Split cells like "(1 234,50 €)" into digits, a sign and a unit. The sign is NaN where they are no number."""
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "\N{MINUS SIGN}", "-")
    found = pc.extract_regex(pc.utf8_trim(texts, '"'), _DRESSED)
    part = dict(zip(found.type.names, found.flatten(), strict=True))
    digits = pc.replace_substring_regex(part.pop("digits"), "[ '\N{RIGHT SINGLE QUOTATION MARK}]", "")
    dress = Distinct.of(pc.binary_join_element_wise(*part.values(), "|"))
    signs = np.full(len(dress.values), np.nan)
    worn: dict[str, np.ndarray] = {}
    for position, text in enumerate(dress.values.to_pylist()):
        if not text:
            continue
        opening, sign, before, inner, late, after, closing = text.split("|")
        marks = opening + sign + inner + late + closing
        names = {_UNITS.get(name, name) for name in (unaccented(key(x)).rstrip(".") for x in (before, after)) if name}
        unit = min(names, default="")
        # A letter stuck to the digits is more likely a slip of the finger, as in 12,5O, than a unit.
        slip = after[:1].isalpha() and not is_known_unit(unit)
        if marks in ("", "+", "-", "()") and len(names) < 2 and not slip:
            signs[position] = -1 if marks in ("-", "()") else 1
            if unit and (unit in worn or len(worn) < 20):
                worn.setdefault(unit, np.zeros(len(signs), bool))[position] = True
            elif unit:  # so many different words follow the digits that these are addresses or the like
                signs[position] = np.nan
    return digits, signs[dress.codes], {unit: wearing[dress.codes] for unit, wearing in worn.items()}
