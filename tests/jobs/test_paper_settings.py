"""The PCL paper's grids train and adapt with the paper's settings."""

import tomllib
from pathlib import Path

import pytest

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


def test_the_source_models_train_as_xtremes_do():
    parents = tomllib.loads((EXPERIMENTS / "shared" / "pcl.toml").read_text())["parents"]
    steps = 3 * 87_599 / 32  # on SQuAD's questions
    for table in parents.values():
        assert (table["batch-size"], table["num-epochs"], table["decay"]) == (32, 3, "linear")
        assert table["warmup"] * steps == pytest.approx(500, rel=0.02)


@pytest.mark.parametrize("file", sorted(EXPERIMENTS.glob("pcl_*.toml")), ids=lambda file: file.stem)
def test_nothing_guards_an_adaptation_and_eata_has_dropout(file):
    grid = tomllib.loads(file.read_text())
    cells = [grid["defaults"]["adapt"] | cell for cell in grid["cells"].values() if cell["script"] == "adapt"]
    assert cells and all(cell["no-guard"] for cell in cells)
    for cell in cells:
        if "eata" in cell.get("axes", {}).get("method", [cell.get("method")]):
            assert cell["dropout"] == 0.1
