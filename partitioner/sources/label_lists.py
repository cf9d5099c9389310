"""Tells whether a column of several values a row holds sets or vectors, and takes it apart."""

import ast
import json
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn.partitioner.sources import numbers, vectors
from distgnn.partitioner.sources.blocks import dense
from distgnn.partitioner.sources.ids import integers
from distgnn.partitioner.sources.numbers import MISSING, NO_NAME, NUMBER, matches
from distgnn.partitioner.sources.tables import TEXT, Cells, plain
from distgnn.partitioner.sources.whole import Whole

LIST = r"(?s)\[.*\]|\{.*\}|\((.*,.*)?\)|set\(\)"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_MEMBER = re.compile(rf"""(?:^|(?<=[,;\s]))(?:{_QUOTED})(?=$|[,;\s])|[^,;\s][^,;]*""")
_SPACED_NUMBERS = re.compile(r"(?i)(\s*([-+.\d][-+.\de]*|nan|true|false)(\s+|$))+")
_NOT_A_LIST = "is not a list of names or numbers. Write it as [1, 5] or ['a', 'b'], or [] for none."
_RAGGED = "is not as long as the other vectors. Give all the same length, or leave the cell blank."


def take_apart(column: Whole) -> pa.Array | list[Whole]:
    """Sets as lists of distinct members; vectors and structs as a column for each field."""
    values = column.values
    if pa.types.is_struct(values.type) and not vectors.is_vector(values.type):
        if not values.type.names:
            column.refuse(values.is_valid(), _NOT_A_LIST)
        fields = zip(values.type.names, values.flatten(), strict=True)
        return [column._replace(name=name, values=plain(field)) for name, field in fields]
    if pa.types.is_struct(values.type):
        cells = Cells(values, column.pieces[0].path, column.name, 0)
        rows = dense(vectors.encode(cells, int(vectors.widths(values).max()), sparse=False))
        return [column._replace(name=str(n), values=pa.array(v)) for n, v in enumerate(rows.T)]
    if values.type == TEXT:
        values = _parsed(column)
    known = np.array(values.is_valid())
    if not hasattr(values.type, "value_field") or pa.types.is_map(values.type):
        column.refuse(known, _NOT_A_LIST)
    members, sizes = plain(values.flatten()), vectors.entries(values)
    rows = np.repeat(np.arange(len(values), dtype=np.int64), sizes)
    if not numbers.is_number(members.type):
        if members.type != TEXT:
            column.refuse(sizes > 0, _NOT_A_LIST)
            members = pa.array([], TEXT)
        names = pc.utf8_trim_whitespace(members)
        return _sets(pc.if_else(matches(names.fill_null(""), NO_NAME), None, names), rows, known)

    found, width = numbers.floats(members, kind=np.float64), np.bincount(sizes[known]).argmax()
    blank, ragged = np.isnan(found), known & (sizes != width)
    is_binary = (blank | np.isin(found, (0, 1))).all()
    is_integer = pa.types.is_integer(members.type)
    is_matrix = pa.types.is_fixed_size_list(values.type)
    is_whole = (blank | ((found == np.floor(found)) & (np.abs(found) < 2.0**63))).all()
    if is_integer or (is_whole and members.type != pa.bool_() and (ragged.any() or not width)):
        whole = members if is_integer else pc.if_else(blank, None, members).cast(pa.int64())
        sets = _sets(whole, rows, known)
        is_distinct = len(sets.flatten()) == len(members)
        if ragged.any() or not width:
            # Such as [0, 1, 0] beside [1, 0] are flags that were cut off.
            if is_distinct or not is_binary:
                return sets
        elif is_distinct and not (is_binary and width > 1) and not is_matrix:
            return sets
    column.refuse(ragged, _RAGGED)
    starts = np.cumsum(sizes) - sizes
    places = (pa.array(starts + n, mask=~known) for n in range(width))
    return [column._replace(name=str(n), values=members.take(at)) for n, at in enumerate(places)]


def _sets(members: pa.Array, rows: NDArray, known: NDArray[np.bool_]) -> pa.Array:
    """Lists of `members`, each in its row, with no nulls or repeats."""
    coded = members.dictionary_encode()
    codes = coded.indices.fill_null(-1).to_numpy()
    first = np.sort(np.unique(rows * (len(coded.dictionary) + 1) + codes, return_index=True)[1])
    kept = first[codes[first] >= 0]
    offsets = np.searchsorted(rows[kept], np.arange(len(known) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, members.take(kept), mask=pa.array(~known))


def _parsed(column: Whole) -> pa.Array:
    """Lists as Python, NumPy, JSON, Spark and PostgreSQL print them."""
    coded = numbers.without_blanks(column.values).dictionary_encode()
    lists = [_members(text) for text in coded.dictionary.to_pylist()]
    bad = ~matches(coded.dictionary, LIST) | [members is None for members in lists]
    column.refuse(pa.array(bad).take(coded.indices).fill_null(False), _NOT_A_LIST)
    parsed = pa.array(lists, pa.list_(TEXT))
    members = parsed.flatten()
    absent = matches(members, MISSING)
    filled = pc.if_else(absent, None, members)
    if (absent | matches(members, "true|false")).all() and not absent.all():
        members = pc.equal(pc.utf8_lower(filled), "true")
    elif not (absent | matches(members, NUMBER)).all():
        members = pa.array([*map(_unquoted, members.to_pylist())], TEXT)
    elif (absent | matches(members, r"-?\d+")).all():
        members = filled if (whole := integers(filled)) is None else whole
    else:
        comma = numbers.has_decimal_comma(members)
        members = pa.array(numbers.floats(members, comma, np.float64))
    return pa.ListArray.from_arrays(parsed.offsets, members).take(coded.indices)


def _members(text: str) -> list[str] | None:
    """With their quotes. None if the list is nested, or shortened with dots."""
    inner = "" if text == "set()" else re.sub(r"\bnp\.\w+\((.*?)\)", r"\1", text[1:-1]).strip()
    if re.search(r"[\[\]{}]|\.\.\.", re.sub(_QUOTED, "", inner)):
        return None
    if "'" in inner or '"' in inner:
        return [member.strip() for member in _MEMBER.findall(inner)]
    if not inner or _SPACED_NUMBERS.fullmatch(inner):
        return inner.split()
    inner = inner.removesuffix(",") if text[0] == "(" else inner
    return [member.strip() for member in inner.split(";" if ";" in inner else ",")]


def _unquoted(member: str) -> str | None:
    if not re.fullmatch(_QUOTED, member):
        return None if member == "None" else member
    if "\\" in member:
        with suppress(ValueError, SyntaxError):
            return json.loads(member) if member[0] == '"' else ast.literal_eval(member)
    return member[1:-1]
