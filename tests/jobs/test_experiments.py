"""Every grid in experiments/ runs to its end with a tiny model, all in one save folder."""

import json
import tomllib
from pathlib import Path

import pytest
import sweeping
import tiny
import transformers
from tiny_translator import save_translator

from robustqa.results.evaluations import read_header
from robustqa.results.runs import read_manifest

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
PCL_CELLS = {f"pcl_table1_{data}": 10 for data in ("noiseqa_synthetic", "noiseqa_natural", "xquad", "mlqa")}
PCL_CELLS |= {"pcl_table2_table4": 5, "pcl_table3": 4, "pcl_dropout": 6}
PCL_CELLS |= {"pcl_tent_dropout": 6, "pcl_online": 5, "pcl_learning_rate": 17}
# The rows of the report's tables, and for those of ensembles their members too.
CELLS = {"table1": 6, "table2": 6, "table3": 4 + 4, "table4": 3 + 4, "laptop": 7}
CELLS |= {"appendix_b": 2, "appendix_c": 3, "appendix_d": 10 + 9, "appendix_e": 16, "appendix_f": 30}


@pytest.fixture(scope="module")
def swept(script, tiny_base, tiny_qa, tmp_path_factory):
    """Each grid's cells by label, once all have run, and the commands that it took."""
    folder = tmp_path_factory.mktemp("experiments")
    encoder = folder / "encoder"  # three blocks, as many as the report re-initialises
    config = transformers.AutoConfig.from_pretrained(tiny_base, n_layers=3)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(encoder)
    transformers.AutoTokenizer.from_pretrained(tiny_base).save_pretrained(encoder)
    translator = save_translator(folder / "translator")
    flags = ["--data-dir", sweeping.course_data(folder / "data"), "--datasets", "towns,goods", "--max-steps", 1]
    flags += ["--save-dir", folder / "save", "--translation-models", f"{translator},{translator}"]
    with pytest.MonkeyPatch.context() as patch:
        commands = sweeping.in_process(script, patch)
        printed = {
            name: script("sweep.py", name, "--model", tiny_qa if name == "laptop" else encoder, *flags).stdout
            for name in CELLS
        }
    return {name: sweeping.cells(folder / "save", name) for name in CELLS}, commands, printed


def test_the_pcl_papers_grids_run_and_the_report_draws_them(script, tmp_path, monkeypatch):
    data = sweeping.course_data(tmp_path / "data")
    for name in PCL_CELLS:
        grid = tomllib.loads((EXPERIMENTS / f"{name}.toml").read_text())
        for dataset in grid["datasets"] if "include" in grid else ():
            tiny.write_dataset(data / grid["defaults"]["adapt"]["eval-dir"] / f"{dataset}.json", tiny.examples(1))
    encoder, tagger = tiny.save_model(tmp_path / "encoder", "xlm-roberta", "mlm"), tiny.save_tagger(tmp_path / "tagger")
    source = tiny.write_sentences(tmp_path / "wikigold.conll.txt", 3)
    script("shift.py", source, "--out-dir", data / "ner", "--model", encoder)
    sweeping.in_process(script, monkeypatch)
    for name, count in PCL_CELLS.items():
        model = encoder if "include" in (EXPERIMENTS / f"{name}.toml").read_text() else tagger
        flags = [name, "--model", model, "--data-dir", data, "--save-dir", tmp_path / "save", "--max-steps", 1]
        assert "Estimate" in script("sweep.py", *flags, "--dry-run").stdout
        script("sweep.py", *flags)
        assert [cell["status"] for cell in sweeping.cells(tmp_path / "save", name).values()] == ["finished"] * count
    for name in ("pcl_dropout", "pcl_tent_dropout"):
        folder = tmp_path / "save" / "sweeps" / name
        assert not script("report.py", "--save-dir", folder).stderr
        assert list(folder.glob("report/figures/*-against-dropout.png"))


def test_each_cell_of_each_grid_ends_with_a_dev_score(swept):
    grids, _, printed = swept
    assert {name: len(cells) for name, cells in grids.items()} == CELLS
    for name, cells in grids.items():
        for cell in cells.values():
            header = read_header(cell["evaluation"])
            assert cell["status"] == "finished" and cell["evaluation"].parent.parent == cell["folder"]
            assert header["datasets"] == ["towns", "goods"] and header["scores"]["overall"]["count"] == 8
            assert f"\n{cell['label']}  " in printed[name]


def test_grids_share_what_they_have_in_common(swept):
    grids, commands, _ = swept
    same = [
        grids["table2"]["TAPT + eda"],
        grids["table4"]["Single best: TAPT + eda"],
        grids["appendix_f"]["TAPT + eda, 0 blocks, 3 epochs"],
    ]
    assert len({cell["folder"] for cell in same}) == 1
    baseline = read_header(grids["table1"]["Baseline"]["evaluation"])["system"]["sources"][0]["run"]
    assert Path(baseline) == grids["appendix_e"]["In-domain, 0 blocks"]["folder"]
    assert sum(command[0] == "tapt.py" for command in commands) == 3  # on the corpus, the questions and the baseline
    assert len(set(map(json.dumps, commands))) == len(commands)


def test_the_final_model_has_the_report_s_ancestry(swept):
    run, stages = swept[0]["table2"]["TAPT + eda"]["folder"], []
    while run:
        manifest = read_manifest(Path(run))
        command = manifest["command"]
        source = Path(command[command.index("--corpus" if manifest["stage"] == "tapt" else "--train-dir") + 1])
        stages.append((manifest["stage"], source.name.partition("-")[0]))
        run = manifest["parent"]["run"]
    assert stages == [("qa", "eda"), ("qa", "indomain_train"), ("tapt", "corpus.txt")]


def test_the_three_candidates_answer_the_test_set(swept):
    grids, _, printed = swept
    for label in ("Single best: TAPT + eda", "Ensemble best", "Ensemble second best"):
        csv = grids["table4"][label]["folder"] / "test_answers.csv"
        assert f"Leaderboard file of {label}: {csv}" in printed["table4"]
        assert len(csv.read_text().splitlines()) == 1 + 6
