import os
from pathlib import Path

import pytest
from hypothesis import Phase, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real graphs."""
    assets = os.environ.get("DISTGNN_TEST_ASSETS")
    if not assets:
        pytest.skip("DISTGNN_TEST_ASSETS does not name a folder with the real graphs in data/")
    return Path(assets).resolve() / "data"
