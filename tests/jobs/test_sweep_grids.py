"""What a grid expands to, and what is said about a wrong one. Nothing is trained here."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest
import sweeping
import tiny

import args
import robustqa as rq
from robustqa.jobs import runner

TRAIN = '[cells.a]\nscript = "train"\n'


@pytest.fixture
def flags(tmp_path, tiny_qa):
    data = sweeping.course_data(tmp_path / "data")
    return ["--data-dir", data, "--save-dir", tmp_path / "save", "--datasets", "towns,goods", "--model", tiny_qa]


@pytest.fixture
def dry_run(script, flags, tmp_path):
    def run(text, *more):
        (tmp_path / "grid.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return script("sweep.py", tmp_path / "grid.toml", *flags, "--dry-run", *more).stdout

    return run


def commands(printed, holding=""):
    """Each printed command that holds this text, as its flags and their first values."""
    found = [
        shlex.split(line) for line in printed.splitlines() if re.match("python |robustqa ", line) and holding in line
    ]
    return [{word[2:]: value for word, value in zip(words, [*words[1:], ""], strict=True)} for words in found]


def test_axes_and_seeds_multiply_and_a_dry_run_writes_nothing(dry_run, tmp_path):
    printed = dry_run(
        'seeds = [1, 2]\n[parents."{method} data"]\nscript = "aug"\naxes.method = ["eda", "wordnet", "word2vec"]\n'
        '[cells."{method} {lr}"]\nscript = "train"\naxes = {method = ["eda", "wordnet"], lr = [1e-5, 1e-4]}\n'
        'train-dir = "@{method} data"\n'
    )
    made = {command["out-dir"]: command["method"] for command in commands(printed, "--out-dir")}
    assert list(made.values()) == ["eda", "wordnet"]  # once each, and the unused parent not at all
    assert [(made[run["train-dir"]], float(run["lr"]), run["seed"]) for run in commands(printed, "--do-train")] == [
        (method, lr, seed) for method in ("eda", "wordnet") for lr in (1e-5, 1e-4) for seed in "12"
    ]
    assert not (tmp_path / "save").exists()


def test_the_grid_in_the_docs_gives_three_seeds_of_six_cells(dry_run):
    page = (Path(__file__).parents[2] / "docs" / "profiles.md").read_text(encoding="utf-8")
    assert "18 cell(s) in 28 job(s)" in dry_run(page.partition("```toml")[2].partition("```")[0])


def test_one_job_is_one_job_however_it_is_written(dry_run):
    spelt_out = 'lr = "0.00003"\nnum-epochs = 3\nseeds = [42]\none-variant = false\ntrain-datasets = ["towns", "goods"]'
    assert "2 cell(s) in 2 job(s)" in dry_run(f'{TRAIN}[cells.b]\nscript = "train.py"\n{spelt_out}')


def test_flags_replace_the_grid_s_settings(dry_run, tiny_qa):
    printed = dry_run(
        'model = "some/model"\nseeds = [1, 2]\ntranslation-models = ["a,b"]\n'
        '[parents."{method}"]\nscript = "aug"\naxes.method = ["eda", "backtranslation"]\n'
        '[cells."{data} {max-steps}"]\nscript = "train"\ntrain-dir = "@{data}"\n'
        'axes = {data = ["eda", "backtranslation"], max-steps = [2, 9]}\n',
        *("--max-steps", 5, "--seeds", 7, "--translation-models", "c,d"),
    )
    assert [command.get("translation-models") for command in commands(printed, "--out-dir")] == [None, "c,d"]
    runs = {(run["model"], run["seed"], run["max-steps"]) for run in commands(printed, "--do-train")}
    assert runs == {(str(tiny_qa), "7", "2"), (str(tiny_qa), "7", "5")}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_grid_saved_on_windows_reads_the_same(dry_run, encoding):
    text = '[cells."café"]\nscript = "train"\nlr = 1e-4\n'
    assert dry_run(text.replace("\n", "\r\n").encode(encoding)) == dry_run(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[cells.a\n", "not valid TOML.*line 1"),
        ('title = "nothing"', "has no cells"),
        (f"format-version = 2\nnew = 1\n{TRAIN}", "format version 2"),
        (f'titel = "x"\n{TRAIN}', "unknown key `titel`. Did you mean `title`"),
        (f"seeds = 3\n{TRAIN}", "`seeds` must be a list"),
        (f"seeds = [-1]\n{TRAIN}", "--seed: expected a whole number"),
        (f"max-steps = 0\n{TRAIN}", "--max-steps: expected a whole number"),
        (f'baseline = "b"\n{TRAIN}', "the baseline `b` is not a cell"),
        (f'include = "gone.toml"\n{TRAIN}', "gone.toml does not exist"),
        (f"[defaults]\nlr = 1\n{TRAIN}", "unknown key `lr`. Use: train"),
        ('[cells]\nscript = "train"', "directly under"),
        ('[[cells]]\nscript = "train"', "`cells` must be a table"),
        ('[cells.a]\nscript = "tapt"', "`script` must be one of train"),
        ('[cells.a]\nscript = "ensemble"', "needs `runs`"),
        (f"{TRAIN}num-epoch = 2", r'\[cells."a"\]: train.py has no flag `num-epoch`. Did you mean `num-epochs`'),
        (f"{TRAIN}num_epochs = 2", "Did you mean `num-epochs`"),
        (f"{TRAIN}no-lr = true", "no-lr"),
        (f"{TRAIN}num-epochs = 1.5", "--num-epochs: expected a whole number"),
        (f'{TRAIN}one-variant = "yes"', "`one-variant` must be true or false"),
        (f"{TRAIN}lr = false", "`lr` cannot be"),
        (f"{TRAIN}lr = [1, 2]", "write `axes.lr"),
        (f'{TRAIN}save-dir = "x"', "sets `save-dir` itself"),
        (f"{TRAIN}seed = 1", "Write `seeds = "),
        (f"{TRAIN}axes.seed = [1, 2]", "Write `seeds = "),
        (f"{TRAIN}axes.lr = 1", "the axis `lr` must be a list"),
        (f"{TRAIN}axes.lr = [1, 2]", "`a` is there twice"),
        (f"{TRAIN}axes.rate = [1]", "no flag `rate`"),
        (f"{TRAIN}lr = 1\naxes.lr = [2]", "`lr` is both"),
        (f'{TRAIN}model = "@{{x}}"', "{x} is not one of its axes"),
        (f'{TRAIN}model = "@"', "no parent or cell ``"),
        (f'{TRAIN}model = "@bsae"\n[parents.base]\nscript = "train"', "no parent or cell `bsae`. Did you mean `base`"),
        (
            f'{TRAIN}model = "@b"\n[parents.b]\nscript = "train"\nmodel = "@a"',
            "wait for each other: (b -> a -> b|a -> b -> a)",
        ),
        (f'{TRAIN}model = "@b"\n[parents.b]\nscript = "aug"\nmethod = "eda"', "`model` cannot take `b`"),
        (f'{TRAIN}model = "@b"\nseeds = [1]\n[parents.b]\nscript = "train"\nseeds = [2]', "`b` has no seed 1"),
        (f'{TRAIN}[parents.unused]\nscript = "aug"\nmethod = "edda"', "'edda' is not a method"),
        ('[cells.a]\nscript = "adapt"\nmethod = "plc"', "plc"),
        ('[cells.a]\nscript = "adapt"\nmethod = "tent"\nmemory = 3', "memory"),
        (f'{TRAIN}train-datasets = "town"', "has no dataset `town`"),
        (f'{TRAIN}model = "./gone"', "gone does not exist"),
        (f'{TRAIN}loss = "focal"', "'focal' is not a known name"),
        (f"{TRAIN}loss = '{Path(__file__).parents[1] / 'runs.py'}:focal'", "no function or class named focal"),
        (TRAIN + "".join(f"axes.a{n} = {list(range(10))}\n" for n in range(8)), "100,000,000 combinations"),
        pytest.param(f"{TRAIN}lr = {'[' * 5000}{']' * 5000}", "nested too deeply", id="lists"),
        pytest.param(f"{TRAIN}lr{'.a' * 5000} = 1", "needs a value|nested too deeply", id="tables"),
        (f'{TRAIN}choose-on = "new-wordings"', "`choose-on` is gone"),
        (f"{TRAIN}freeze-layers = 2\nreinit-layers = 1", "has only 2"),
        (f'{TRAIN}loss = "gone.py:loss"', "gone.py does not exist"),
        ('[cells.a]\nscript = "ensemble"\nruns = ["./gone"]', "gone does not exist"),
        ('[cells.a]\nscript = "adapt"\nmethod = "eata"\nfisher-data = "gone.json"', "start from --data-dir"),
    ],
)
def test_a_mistake_is_one_line_before_anything_runs(refusal, flags, tmp_path, text, message):
    (tmp_path / "grid.toml").write_text(text)
    assert re.search(message, refusal("sweep.py", tmp_path / "grid.toml", *flags))
    assert not (tmp_path / "save").exists()


def test_an_unknown_grid_gets_the_list_of_those_that_exist(refusal):
    assert {"appendix_f", "laptop"} < set(refusal("sweep.py", "table9").split(", "))


def test_the_estimate_scales_the_seconds_of_a_similar_job(dry_run, flags, tmp_path, monkeypatch):
    def minutes(more):
        found = re.search(r"Estimate: [a-z ]+ (\d+) minutes", dry_run(TRAIN + more))
        return found and int(found[1])

    monkeypatch.setenv("ROBUSTQA_CACHE", str(tmp_path / "cache"))
    assert minutes("train-questions = 4") is None
    sweep = rq.Sweep(args_of(monkeypatch, tmp_path / "grid.toml", *flags), args.parse)
    runner.note_seconds(sweep.jobs[0], 600)
    assert minutes("train-questions = 4\nlr = 0.5") == 10
    assert minutes("train-questions = 8\nnum-epochs = 6") == 40
    assert minutes("train-questions = 4\ncrop = [8, 16]") is None


def args_of(monkeypatch, *words):
    monkeypatch.setattr("sys.argv", ["sweep.py", *map(str, words)])
    return import_module("sweep").parse_flags()


def test_a_training_may_start_from_a_mean_of_weights(dry_run):
    soup = '[parents.soup]\nscript = "ensemble_weighted"\nruns = ["@a"]\nsoup = true\nwith-parent = true\n'
    printed = dry_run(f'{TRAIN}{soup}[cells.b]\nscript = "train"\nmodel = "@soup"')
    assert commands(printed, "--do-train")[1]["model"] == commands(printed, "--soup")[0]["save-dir"]


def test_the_language_reaches_every_job_that_scores_the_target_domains(dry_run):
    base = '[parents.base]\nscript = "train"\ntrain-dir = "indomain_train"\nval-dir = "indomain_val"\n'
    own = '[cells.own]\nscript = "evaluate"\nsquad-rules = true\n'
    printed = dry_run(f'{base}{own}{TRAIN}model = "@base"', "--language", "de")
    assert [command.get("language") for command in commands(printed)] == [None, None, "de", "de"]


def test_the_pcl_grids_have_the_papers_settings_unless_a_folder_began_with_others(script, flags, tmp_path, monkeypatch):
    for name in ("towns", "goods"):
        tiny.write_dataset(tmp_path / "data" / "xquad" / name, tiny.examples(1, name))
    printed = script("sweep.py", "pcl_table1_xquad", *flags, "--dry-run").stdout
    runs, adapted = commands(printed, "--do-train"), commands(printed, "--eval-dir")
    assert {(run["batch-size"], run.get("num-epochs", "3"), run["warmup"]) for run in runs} == {("32", "3", "0.06")}
    assert all("no-guard" in command for command in adapted)
    assert [command["dropout"] for command in adapted if command.get("method") == "eata"] == ["0.1"] * 2

    (tmp_path / "old.toml").write_text(
        f"include = '{Path(args.__file__).parent / 'experiments/earlier/pcl.toml'}'\n"
        '[cells.a]\nscript = "evaluate"\nmodel = "@SQuAD run"'
    )
    sweeping.in_process(script, monkeypatch)
    script("sweep.py", tmp_path / "old.toml", *flags)
    assert "# SQuAD run: done" in script("sweep.py", "pcl_table1_xquad", *flags, "--dry-run").stdout


IDEAS = "def mine(model, batch, weight=1, layers=None): ...\ndef other(model, batch): ...\n"


def test_an_axis_runs_over_a_plug_ins_options_or_over_plug_ins(dry_run, tmp_path):
    for file in ("ideas.py", "more.py"):
        (tmp_path / file).write_text(IDEAS)
    printed = dry_run(
        '[cells."at {weight}"]\nscript = "train"\naxes.weight = [0.1, 0.3]\n'
        "loss = \"ideas.py:mine(weight={weight}, layers={'top': 2})\"\n"
        '[cells."{loss}"]\nscript = "train"\n'
        'axes.loss = ["ideas.py:mine(weight=2)", "ideas.py:other", "more.py:other"]\n'
        '[cells."after {idea}"]\nscript = "adapt"\nmodel = "@{idea}"\naxes.idea = ["ideas.py:mine(weight=2)"]\n'
    )
    first, second, third, *_ = commands(printed, "--do-train")
    assert first["loss"] == f"{tmp_path / 'ideas.py'}:mine(layers={{'top': 2}}, weight=0.1)"
    assert second["loss"].endswith("weight=0.3)") and third["run-name"].startswith("mine-weight-2-")
    assert "# after mine weight=2\n" in printed


def test_a_plug_in_is_known_by_its_name_and_options_from_any_folder(dry_run, tmp_path, monkeypatch):
    def name(options="weight=1, layers=2"):
        return commands(dry_run(f'{TRAIN}loss = "ideas.py:mine({options})"'), "--do-train")[0]["run-name"]

    (tmp_path / "ideas.py").write_text(IDEAS)
    first = name()
    monkeypatch.chdir(tmp_path)
    assert name() == name("layers = 2,weight=1") == first != name("weight=2, layers=2")


@pytest.mark.parametrize(
    ("reference", "message"),
    [("ideas.py:gone", "named gone"), ("ideas.py:mine(wait=1)", "wait"), ("ideas.py:mine(1)", "not understood")],
)
def test_a_wrong_plug_in_stops_the_dry_run(refusal, flags, tmp_path, reference, message):
    (tmp_path / "ideas.py").write_text(IDEAS)
    (tmp_path / "grid.toml").write_text(f'{TRAIN}loss = "{reference}"')
    assert message in refusal("sweep.py", tmp_path / "grid.toml", *flags, "--dry-run")
