"""Chooses a table's feature columns and fits their encodings, or finds those fitted before."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources import categories, numbers, summary
from distgnn.partitioner.sources.encoders import Feature, encoder, pieces
from distgnn.partitioner.sources.samples import Sample, take_samples
from distgnn.partitioner.sources.source import Features
from distgnn.partitioner.sources.survey import Survey, survey
from distgnn.partitioner.sources.tables import Table, listing
from distgnn.store.encoding import Encoding

PIECE_BYTES = 32 << 20
SAMPLE_ROWS = 1000


def choose_features(
    table: Table,
    wanted: Sequence[str] | None,
    taken: Sequence[str],
    nodes: int,
    added: Sequence[str] = (),
    codes: Sequence[str] = (),
    mark_blanks: bool = False,
) -> Features:
    """The `wanted` columns, by default all that hold numbers and are not `taken`.

    Args:
        added: further columns.
        codes: further columns, which are categories whatever they hold.
        mark_blanks: add a feature for each column that has blanks.
    """
    dashes = "--edge-" if table.item == "edge" else "--"
    codes = _named(table, codes, f"{dashes}categories", taken)
    names = _named(table, wanted or (), f"{dashes}features", taken)
    names += [*_named(table, added, "--add-features", taken), *codes]
    used = {*taken, *names}
    # Of edges, nothing is taken unasked, and `edge_columns` reports what is left out.
    others = [name for name in table.named if name not in used and table.item != "edge"]
    samples = take_samples(table, list(dict.fromkeys(names + others)), SAMPLE_ROWS)
    if wanted is None:
        names = [name for name in others if samples[name].is_numeric] + names
    kinds = {name: _kind(table, name, samples[name], name in codes) for name in names}
    found = _survey(
        table, {n: k for n, k in kinds.items() if mark_blanks or k != "number"}, samples
    )

    # Folding a name that another column shares would lose which of the two is meant.
    shared = Counter(map(str.casefold, table.types))
    saved = {name: name if shared[name.casefold()] > 1 else name.casefold() for name in kinds}
    chosen = {saved[n]: _fit(table, n, kind, samples[n], found) for n, kind in kinds.items()}
    for name in (name for name in kinds if found.blanks[name] and mark_blanks):
        flag = f"{saved[name]} is blank"
        while flag in chosen:
            flag += "_"
        chosen[flag] = Feature(name, 1, Encoding("blank", of=saved[name]))
    features = _encode(table, chosen, samples, found, nodes)
    if table.item != "edge":
        left_out = [name for name in table.types if name not in kinds and name not in taken]
        summary.report_left_out(left_out, samples)
    return features


def reuse_features(
    table: Table,
    columns: Sequence[tuple[str, int]],
    encodings: Mapping[str, Encoding],
    taken: Sequence[str],
    nodes: int,
) -> Features:
    """The fitted `columns` for other nodes. Those that come from the edges are left out."""
    made = {name for name, encoding in encodings.items() if encoding.kind == "structure"}
    columns = tuple((name, width) for name, width in columns if name not in made)
    if len(columns) == 1 and not encodings and _find(table, columns[0][0]) is None:
        chosen = _stand_ins(table, *columns[0], taken)
    else:
        chosen = _find_fitted(table, columns, encodings)
    read = [f for f in chosen.values() if not (f.encoding and f.encoding.kind == "blank")]
    samples = take_samples(table, [feature.source for feature in read], SAMPLE_ROWS)
    for source, width, encoding in read:
        if not encoding and samples[source].has_other_width(width):
            raise UserError(
                f"{table.path}: the column {source!r} holds {samples[source].width:,} numbers a "
                f"row, and the model was trained on {width:,}. Export it as it was for training."
            )
    found = _survey(table, {f.source: f.encoding.kind if f.encoding else "" for f in read}, samples)
    features = _encode(table, chosen, samples, found, nodes)
    return features._replace(columns=tuple(columns))


def _named(table: Table, names: Sequence[str], option: str, taken: Sequence[str]) -> list[str]:
    found = [table.require(name, f"Correct {option}.") for name in names]
    if len({*found, *taken}) < len(found) + len(taken):
        raise UserError(
            f"{option} names a column of {table.path} twice, or its id, label or split. "
            "Name each feature once, and nothing else."
        )
    return found


def _kind(table: Table, name: str, sample: Sample, is_code: bool) -> str:
    if sample.form in ("blank", "other"):
        cause = "is blank in every row"
        if sample.form == "other":
            cause = f"holds no numbers, vectors, dates or categories, but {table.types[name]}"
        raise UserError(f"{table.path}: the column {name!r} {cause}. Do not name it as a feature.")
    if is_code or sample.form == "text":
        return "category"
    return "date" if sample.form == "date" else "number"


def _survey(table: Table, kinds: Mapping[str, str], samples: Mapping[str, Sample]) -> Survey:
    entries = sum(samples[name].entries for name in kinds)
    return survey(table, kinds, max(1, PIECE_BYTES // int(8 * entries + 64)))


def _fit(table: Table, name: str, kind: str, sample: Sample, found: Survey) -> Feature:
    if kind != "category":
        return Feature(name, sample.width, Encoding("date") if kind == "date" else None)
    counts = found.values[name]
    known = categories.fit(list(counts))
    if categories.nearly_all_distinct(len(known), filled := sum(map(counts.__getitem__, known))):
        way_out = "amounts or ids and no categories. Leave it out of --categories."
        if sample.form == "text":
            way_out = (
                "names or free text and no categories. "
                "Do not name it as a feature, or turn it into a vector first."
            )
        raise UserError(
            f"{table.path}: the column {name!r} has {len(known):,} distinct values in {filled:,} "
            f"rows, such as {known[0]!r:.80}, so it holds {way_out}"
        )
    if len(set(map(str.casefold, known))) < len(known):
        progress.say(f"Some categories of {name!r} differ only in letter case; they stay separate")
    return Feature(name, len(known), Encoding("category", known))


def _find(table: Table, name: str) -> str | None:
    """By name alone: a saved name such as `3` is no column's number."""
    found = table.find(name)
    return found if found and found.casefold() == name.casefold() else None


def _find_fitted(
    table: Table, columns: Sequence[tuple[str, int]], encodings: Mapping[str, Encoding]
) -> dict[str, Feature]:
    flags = {name: encoding.of for name, encoding in encodings.items() if encoding.kind == "blank"}
    sources: dict[str, str] = {}
    # Exact names go first, so that `x` cannot stand in for `X` too.
    for name in sorted(
        (n for n, _ in columns if n not in flags), key=lambda n: n not in table.types
    ):
        if (source := _find(table, name)) and source not in sources.values():
            sources[name] = source
    if missing := [repr(name) for name, _ in columns if name not in sources and name not in flags]:
        raise _lacking(table, listing(missing))
    return {n: Feature(sources[flags.get(n, n)], width, encodings.get(n)) for n, width in columns}


def _stand_ins(table: Table, name: str, width: int, taken: Sequence[str]) -> dict[str, Feature]:
    """The table's numeric columns, in place of a vector that came from an array."""
    samples = take_samples(table, [n for n in table.named if n not in taken], SAMPLE_ROWS)
    for forms in (("number", "vector"), ("number", "vector", "blank")):
        chosen = {n: Feature(n, s.width) for n, s in samples.items() if s.form in forms}
        if width > 1 and sum(feature.width for feature in chosen.values()) == width:
            progress.say(f"{table.path} has no column {name!r}: its numeric columns stand for it")
            return chosen
    raise _lacking(table, repr(name) + f" ({width:,} numbers a row)" * (width > 1))


def _lacking(table: Table, names: str) -> UserError:
    return UserError(
        f"{table.path} has no column {names}, only {listing([*map(repr, table.types)])}. "
        f"Give new {table.item}s every feature column that the model was trained on, "
        "blank if unknown."
    )


def _encode(
    table: Table,
    chosen: Mapping[str, Feature],
    samples: Mapping[str, Sample],
    found: Survey,
    nodes: int,
) -> Features:
    plain = (samples[f.source] for f in chosen.values() if f.width == 1 and not f.encoding)
    # Between commas, `1,5` may as well be a vector.
    comma = table.separator not in (None, ",") and any(
        numbers.has_decimal_comma(sample.values) for sample in plain if sample.form == "number"
    )
    summary.report_features(list(chosen.values()), samples, found, comma, table.item)
    if not chosen:
        return Features()

    encoders = [encoder(f, samples[f.source], found.day_first, comma) for f in chosen.values()]
    stream = partial(pieces, table, encoders, nodes, PIECE_BYTES)
    # Most bad columns show in the first piece, before minutes go into partitioning.
    next(stream(), None)
    columns = tuple((name, feature.width) for name, feature in chosen.items())
    return Features(columns, stream, {n: f.encoding for n, f in chosen.items() if f.encoding})
