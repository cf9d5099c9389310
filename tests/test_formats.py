"""`formats/N` holds a store and a run of format version N, from a tiny synthetic graph.

They stand for users' files, so they are never written again.
"""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

import distgnn


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("formats/*")))
def test_a_store_and_a_run_of_each_version_still_open(folder, tmp_path):
    assert distgnn.inspect(folder / "run")["finished"]
    distgnn.predict(folder / "run", tmp_path / "out.parquet", store=folder / "store")
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    expected = pq.read_table(folder / "predictions.parquet").to_pydict()
    assert found.pop("probability") == pytest.approx(expected.pop("probability"), abs=1e-5)
    assert found == expected
    assert distgnn.train(folder / "store", tmp_path / "run", max_steps=2)["steps"] == 2
