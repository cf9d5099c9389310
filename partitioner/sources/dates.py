"""Turns a column of dates, typed or as text, into days since 1970 in UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources.numbers import is_blank, quick_cast, without_blanks
from distgnn.partitioner.sources.tables import TEXT, Cells

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:\.\d+)?))?"
    r"\pZ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_EITHER_ORDER, *_ONE_ORDER = (
    f"(?i)^{_WEEKDAY}{date}{_TIME}$"
    for date in (
        # With dashes, a short year may as well come first.
        r"(?P<day>\d\d?)(?:[-/]|\. ?)(?P<month>\d\d?)(?P<year>(?:[-/]|\. ?)\d{4}|[/.]\d\d)",
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
    )
)
DATE = "|".join((_EITHER_ORDER, *_ONE_ORDER))

_WAY_OUT = "Write dates as 2024-03-04, or save them as dates in Parquet."
_UNITS_A_DAY = {"s": 86400, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


class Order:
    """Whether a column's `03/04/2024` has the day first, going by values such as `25/04/2024`."""

    def __init__(self) -> None:
        self._proofs: dict[bool, UserError] = {}
        self._doubt: UserError | None = None

    def see(self, cells: Cells) -> None:
        if cells.values.type != TEXT:
            return
        parts = pc.extract_regex(pc.utf8_trim_whitespace(cells.values), _EITHER_ORDER)
        first, second = _numbers(parts, "day"), _numbers(parts, "month")
        for day_first, day, month in ((True, first, second), (False, second, first)):
            if day_first not in self._proofs and (proof := (day > 12) & (month <= 12)).any():
                problem = "has day and month in another order than other rows. " + _WAY_OUT
                self._proofs[day_first] = cells.error(int(proof.argmax()), problem)
        if not self._doubt and (open_ := (first != second) & (first <= 12) & (second <= 12)).any():
            problem = "may have the day or the month first, and no value of the column settles it. "
            self._doubt = cells.error(int(open_.argmax()), problem + _WAY_OUT)

    def day_first(self) -> bool:
        if len(self._proofs) > 1:
            raise list(self._proofs.values())[1]
        if self._doubt and not self._proofs:
            raise self._doubt
        return True in self._proofs


def report_short_years(column: str, sample: pa.Array) -> None:
    for pattern in (_EITHER_ORDER, *_ONE_ORDER) if sample.type == TEXT else ():
        if (_numbers(pc.extract_regex(sample, pattern), "year") < 100).any():
            progress.say(f"The two-digit years of {column!r} are read as 1969 to 2068")
            return


def encode(cells: Cells, day_first: bool) -> NDArray[np.float32]:
    """[rows, 1], with the time of day as a fraction, and NaN for a blank."""
    values = cells.values
    if is_date(values.type):
        days = _typed_days(values)
    else:
        days = (
            _text_days(values, day_first) if values.type == TEXT else np.full(len(values), np.nan)
        )
        cells.refuse(np.isnan(days) & ~is_blank(values), "is not a date. " + _WAY_OUT)
    return days.astype(np.float32)[:, None]


def _typed_days(values: pa.Array) -> NDArray[np.float64]:
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    return values.cast(pa.int64()).to_numpy(zero_copy_only=False) / _UNITS_A_DAY[values.type.unit]


def _text_days(values: pa.Array, day_first: bool) -> NDArray[np.float64]:
    """NaN stands for whatever is not a date."""
    text = without_blanks(values)
    for zone in (None, "UTC"):
        if (stamps := quick_cast(text, pa.timestamp("us", zone))) is not None:
            return _typed_days(stamps)
    coded = text.fill_null("").dictionary_encode()
    days = np.full(len(coded.dictionary), np.nan)
    for pattern in (_EITHER_ORDER, *_ONE_ORDER):
        left = np.flatnonzero(np.isnan(days))
        parts = pc.extract_regex(coded.dictionary.take(left), pattern)
        found = np.array(parts.is_valid())
        if found.any():
            swap = pattern == _EITHER_ORDER and not day_first
            days[left[found]] = _whole_days(parts.filter(found), swap) + _times(parts.filter(found))
    return days.take(coded.indices)


def _numbers(parts: pa.StructArray, name: str) -> NDArray[np.float64]:
    """One group of a pattern: 0 where it is empty, NaN where the pattern did not match."""
    text = pc.utf8_ltrim(pc.struct_field(parts, name), "-/. ")
    return np.array(pc.utf8_lpad(text, 1, "0").cast(pa.float64()))


def _whole_days(parts: pa.StructArray, swap: bool) -> NDArray[np.float64]:
    named = pc.index_in(pc.ascii_lower(parts.field("month")), pa.array(_MONTHS, TEXT))
    month = _numbers(parts, "month") if named.null_count else named.to_numpy() + 1.0
    year, day = _numbers(parts, "year"), _numbers(parts, "day")
    if swap:
        day, month = month, day
    year += np.select([year < 69, year < 100], [2000, 1900])
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    exists = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(exists, days.astype(np.int64), np.nan)


def _times(parts: pa.StructArray) -> NDArray[np.float64]:
    """The share of a day to add to the date."""
    hour, minute, second = (_numbers(parts, name) for name in ("hour", "minute", "second"))
    exists = (hour <= 24) & (minute < 60) & (second < 61)
    half = pc.ascii_lower(parts.field("half"))
    hour = np.where(pc.equal(half, ""), hour, hour % 12 + 12 * np.array(pc.equal(half, "pm")))
    zone = 60 * _numbers(parts, "zone_hour") + _numbers(parts, "zone_minute")
    minute += np.where(pc.equal(parts.field("sign"), "-"), zone, -zone)
    return np.where(exists, (hour * 3600 + minute * 60 + second) / 86400, np.nan)
