"""Reads single class labels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn import progress
from distgnn.partitioner.sources.ids import integers, joined
from distgnn.partitioner.sources.numbers import MISSING, NO_NAME, NUMBER, matches
from distgnn.partitioner.sources.tables import TEXT, Cells

_NOT_A_CLASS = (
    "is not a class, and only single class labels are supported. "
    "Give each node one integer or name, or choose another column with --label."
)


def read_labels(pieces: list[Cells], untyped: bool) -> pa.Array | None:
    """The labels, null where unknown; None if all are. `untyped` text may become numbers."""
    for cells in pieces:
        if pa.types.is_nested(cells.values.type) or "binary" in str(cells.values.type):
            raise cells.error(int(np.argmax(cells.values.is_valid())), _NOT_A_CLASS)
    # The rules run on the distinct values only.
    coded = joined([cells.values for cells in pieces]).combine_chunks().dictionary_encode()
    classes = coded.dictionary
    is_text = classes.type == TEXT
    text = pc.utf8_trim_whitespace(classes.cast(TEXT))

    # Beside other names `NA` may be a class; beside numbers or booleans it cannot.
    absent, number = matches(text, MISSING), matches(text, NUMBER + "|-?inf")
    numeric, boolean = (absent | number).all(), (absent | matches(text, "true|false")).all()
    missing = absent if numeric or boolean else matches(text, NO_NAME)
    # Lists, and a spreadsheet's errors such as `#DIV/0!`.
    bad = matches(text, r"\[.*\]|#(div/0|ref|value|num|null)!|#name\?")
    if numeric and pa.types.is_floating(classes.type):
        values = classes.to_numpy()
        bad = ~missing & (np.isinf(values) | (values != np.floor(values)))
    elif numeric:
        bad = ~missing & ~matches(text, r"[-+]?\d+(\.0*|,00?)?")
    for cells in pieces if bad.any() else ():
        shown = joined([classes.filter(bad), cells.values]).chunks
        cells.refuse(pc.is_in(shown[1], shown[0]), _NOT_A_CLASS)

    minus_one, one = matches(text, r"-1([.,]0*)?"), matches(text, r"\+?1([.,]0*)?")
    if minus_one.any() and one.any() and (missing | minus_one | one).all():
        progress.say("The only labels are -1 and 1, so -1 is a class, not the mark of an unknown")
    else:
        missing |= minus_one
    # A stray word turns numbers into text, and `NA` beside names may have meant a blank.
    doubtful = ~missing & (~number if number.sum() > len(number) / 2 else absent)
    if doubtful.any():
        progress.say(f"The label {text.filter(doubtful)[0].as_py()!r:.80} is read as a class")
    classes = pc.if_else(missing, None, text if is_text else classes)
    if untyped and is_text and boolean:
        classes = pc.equal(pc.utf8_lower(classes), "true")
    elif untyped and is_text and numeric:
        numbers = integers(pc.replace_substring_regex(classes, r"^\+|[.,]0*$", ""))
        classes = classes if numbers is None else numbers
    elif is_text and len(pc.utf8_lower(classes).unique()) < len(classes.unique()):
        progress.say("Some labels differ only in letter case; they are separate classes")

    labels = classes.take(coded.indices)
    progress.say(
        f"Labels: {pieces[0].column!r}, {pc.count_distinct(classes).as_py():,} classes, "
        f"{labels.null_count:,} nodes unlabelled"
    )
    return labels if labels.null_count < len(labels) else None
