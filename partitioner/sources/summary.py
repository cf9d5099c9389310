"""Prints which columns become features, and how."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from distgnn import progress
from distgnn.partitioner.sources import categories, dates, numbers
from distgnn.partitioner.sources.encoders import Feature
from distgnn.partitioner.sources.samples import Sample
from distgnn.partitioner.sources.survey import Survey
from distgnn.partitioner.sources.tables import TEXT, listing
from distgnn.store.encoding import Encoding


def report_features(
    chosen: Sequence[Feature], samples: Mapping[str, Sample], found: Survey, comma: bool, item: str
) -> None:
    # Two lists, so that many plain columns cannot crowd out the encoded ones.
    plain = listing([_describe(feature) for feature in chosen if not feature.encoding])
    encoded = listing([_describe(feature) for feature in chosen if feature.encoding], 30)
    shown = (plain + " (with decimal commas)" * comma, encoded)
    title = "Edge features" if item == "edge" else "Features"
    progress.say(f"{title}: {', '.join(filter(None, shown)) or 'none'}")
    if found.blanks:
        progress.say(f"Blanks: {listing([f'{n:,} in {name}' for name, n in found.blanks.items()])}")
    for source, _, encoding in chosen:
        if encoding and encoding.kind == "category":
            _report_uncoded(source, found.values[source], encoding.categories)
        elif encoding and encoding.kind == "date":
            dates.report_short_years(source, samples[source].values)


def _describe(feature: Feature) -> str:
    source, width, encoding = feature
    match encoding:
        case Encoding(kind="category"):
            some = listing([f"{name:.20}" for name in encoding.categories], 4)
            return f"{source}[{width}] (categories: {some})"
        case Encoding(kind="date"):
            return f"{source} (days since 1970)"
        case Encoding(kind="blank"):
            return f"{source} is blank"
    return source if width == 1 else f"{source}[{width}]"


def _report_uncoded(name: str, counts: Counter[str], known: Sequence[str]) -> None:
    others = pa.array(sorted(counts.keys() - set(known)), TEXT)
    blank = numbers.is_blank(others)
    for texts, what in ((others.filter(blank), "blank"), (others.filter(~blank), "unseen")):
        if count := sum(counts[text] for text in texts.to_pylist()):
            example = f", such as {texts[0].as_py()!r:.80}" * (what == "unseen")
            progress.say(f"Categories of {name!r}: {count:,} {what}{example}, read as all zeros")


def report_left_out(names: Sequence[str], samples: Mapping[str, Sample]) -> None:
    if not names:
        return
    looks = {name: _looks(samples[name]) for name in names if name in samples}
    shown = [f"{name} ({looks[name]})" if looks.get(name) else name for name in names]
    progress.say(f"Columns left out: {listing(shown, 100)}")
    if usable := [name for name, look in looks.items() if look in ("dates", "categories")]:
        option = shlex.quote(",".join(usable[:100]))
        progress.say(f"To use these dates or categories too, give --add-features {option}")
        progress.say("If one of them is what you want to predict, name it with --label instead")


def _looks(sample: Sample) -> str | None:
    if sample.form == "text":
        varied = categories.nearly_all_distinct(len(sample.values.unique()), len(sample.values))
        return None if varied else "categories"
    return {"date": "dates", "blank": "all blank"}.get(sample.form)
