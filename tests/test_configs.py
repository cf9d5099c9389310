"""The recipes in configs/."""

import math
from pathlib import Path

import pytest

import distgnn
from distgnn.options import read_config

CONFIGS = sorted(Path(__file__).parents[1].glob("configs/*.toml"))


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_a_recipe_trains(config, store, tmp_path):
    result = distgnn.train(store, tmp_path / "run", config, max_steps=1, no_eval=True)
    assert result["steps"] == 1 and math.isfinite(result["loss"])
    recipe, given = distgnn.inspect(tmp_path / "run")["recipe"], read_config(config)
    assert all(recipe[key] == given[key] for key in ("sampler", "lr", "epochs", "patience"))
