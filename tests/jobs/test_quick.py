"""`sweep.py quick`, with a tiny model: what it trains, what it scores, and what it reuses."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import sweeping
import tiny
from tiny_translator import save_translator

from robustqa import find_model
from robustqa.results.evaluation_files import parse_header
from robustqa.results.runs import read_manifest

ROOT = Path(__file__).parents[2]
SMALL = tomllib.loads((ROOT / "profiles" / "small.toml").read_text())


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """Dev and the training questions have the same ids, although no question is in both."""
    folder = tmp_path_factory.mktemp("course")
    for name in ("towns", "goods"):
        tiny.write_dataset(folder / "oodomain_val" / name, tiny.examples(6, name))
        tiny.write_dataset(folder / "oodomain_train" / name, tiny.examples(5, name, 30))
        file = folder / "oodomain_train" / name
        file.write_text(file.read_text().replace(f'"{name}3', f'"{name}'))
    tiny.write_dataset(folder / "indomain_train" / "squad", tiny.examples(40, "squad", 60))
    tiny.write_dataset(folder / "indomain_val" / "squad", tiny.examples(12, "squad", 110))
    return folder


@pytest.fixture(scope="module")
def common(course, tmp_path_factory):
    model = tiny.save_model(tmp_path_factory.mktemp("encoder"), head="mlm", blocks=4)
    save = tmp_path_factory.mktemp("save")
    return ["--data-dir", course, "--datasets", "towns,goods", "--model", model, "--save-dir", save]


@pytest.fixture
def quick(script, common, monkeypatch):
    """Gives the table's rows by name, the commands that were launched, and all that was printed."""
    launched = sweeping.in_process(script, monkeypatch)
    monkeypatch.chdir(ROOT)

    def run(*words, grid="quick"):
        launched.clear()
        printed = script("sweep.py", grid, *common, *words).stdout
        lines = printed.partition("  Verdict\n")[2].partition("\n\n")[0].splitlines()
        return {name: rest for name, *rest in (re.split(" {2,}", line) for line in lines)}, [*launched], printed

    return run


def value(command, flag):
    return command[command.index(flag) + 1]


def trainings(commands):
    return [command for command in commands if "--do-train" in command]


def test_an_idea_gets_a_verdict_and_the_next_reuses_the_plain_runs(quick, common, script):
    rows, commands, printed = quick("--idea", "lr=0.01", "--indomain-questions", 24)
    runs = {
        run: read_manifest(run) for run in common[-1].glob("*-01") if read_manifest(run)["data_sizes"]["train"] == 24
    }
    plain, idea = ([run for run in sorted(runs) if run.name.startswith(name)] for name in ("plain", "lr"))
    assert len(trainings(commands)) == 6 and len(plain) == len(idea) == 3
    for before, after in zip(map(runs.get, plain), map(runs.get, idea), strict=True):
        assert after["data"] == before["data"] and after["settings"] == before["settings"] | {"lr": 0.01}
        assert after["results"]["losses"][0] == before["results"]["losses"][0]  # the same head and the same batch
        assert before["settings"]["num_epochs"] == 1
        assert before["crops"]["sizes"] == SMALL["baseline"]["baseline"]["crop"]
    assert len({runs[run]["data"]["train"] for run in plain}) == 3
    windows = {value(command, "--max-length") for command in commands if "--do-eval" in command}
    assert windows == {str(SMALL["windows"]["max-length"])}

    # The figures are those of the evaluations, with dev's 12 questions and the 10 others together.
    (record,) = [path for path in (common[-1] / "sweeps").iterdir() if "lr=0.01" in (path / "sweep.json").read_text()]
    f1s = {"plain": 0, "lr=0.01": 0}
    for cell in sweeping.cells(common[-1], record.name).values():
        score = parse_header(cell["evaluation"]).scores.overall
        f1s[cell["label"].partition(",")[0]] += score.f1 * score.count / 22 / 3
    questions, f1, gain, in_domain, *_ = rows["lr=0.01"]
    assert (questions, f1, rows["plain"][1]) == ("22", f"{f1s['lr=0.01']:.1f}", f"{f1s['plain']:.1f}")
    mean, low, high = map(float, re.findall(r"[+-][\d.]+", gain))
    assert low < mean < high and mean == round(f1s["lr=0.01"] - f1s["plain"], 1)
    assert float(in_domain) == round(sum(runs[run]["results"]["best_score"] for run in idea) / 3, 1)
    assert "\n    lr = 0.01\n" in printed
    judged = script("benchmarks/judge.py", common[-1], "--trials", 5).stdout.splitlines()[0]
    assert sum(map(float, re.findall(r"\d+\.\d+", judged))) / 3 == pytest.approx(f1s["plain"], abs=0.01)

    rows, commands, printed = quick("--idea", "lr=0.01", "--idea", "train-questions=6", "--indomain-questions", 24)
    assert [value(command, "--train-questions") for command in trainings(commands)] == ["6"] * 3
    assert len(commands) == 9 and list(rows) == ["plain", "lr=0.01", "train-questions=6"]

    # The two commands that it offers keep both ideas. More seeds reuse the first three.
    more_seeds, more_questions = (shlex.split(line)[3:] for line in re.findall(r"python sweep\.py quick.*", printed))
    assert quick(*more_seeds, "--dry-run")[2].count("--do-train") == 9
    assert quick(*more_questions, "--dry-run")[2].count("--train-questions 72") == 6


def planned(printed):
    return [shlex.split(line) for line in printed.splitlines() if line.startswith("python ")]


def test_an_idea_may_have_several_flags_switches_and_removals(quick, common, tmp_path):
    loss = "examples/adversarial.py:DomainAdversarial(strength=0.2, most_datasets=3)"
    idea = [f"loss={loss} max_length=128", "one-variant", "crop=false"]
    _, launched, printed = quick("--idea", *idea, "--seeds", 1, "--dry-run", "--save-dir", tmp_path / "save")
    changed, plain = trainings(planned(printed))
    assert not launched and not (tmp_path / "save").exists()
    assert "--crop" in plain and "--crop" not in changed and "--one-variant" in changed
    assert value(changed, "--loss").endswith("DomainAdversarial(most_datasets=3, strength=0.2)")
    lengths = [int(value(command, "--max-length")) for command in planned(printed)]
    assert lengths == [128, 384, 192, 192, 128, 128]


def test_it_says_what_the_plain_runs_are(quick, refusal, common, tmp_path):
    idea, planning = "transform=examples/hardest.py:hardest", ["--dry-run", "--save-dir", tmp_path / "save"]
    printed = quick("--idea", idea, *planning)[2]
    assert "of small.toml. It trains on 4,000 questions of squad." in printed

    # Once an idea stands in the profile, it is part of both sides.
    line = '[baseline.baseline]\ntransform = "examples/hardest.py:hardest"'
    (tmp_path / "mine.toml").write_text((ROOT / "profiles/small.toml").read_text().replace("[baseline.baseline]", line))
    planning += ["--profile", tmp_path / "mine.toml"]
    assert f"of mine.toml, with {idea}" in quick("--idea", "lr=0.1", *planning)[2].replace("\\", "/")
    assert "of mine.toml, which does that already" in refusal("sweep.py", "quick", *common, "--idea", idea, *planning)


@pytest.mark.parametrize("frozen", [3, 4])
def test_a_recipe_that_freezes_every_block_is_pointed_out(script, common, tmp_path, frozen):
    idea = ["--idea", f"freeze-layers={frozen}", "--dry-run", "--save-dir", tmp_path]
    assert ("only its head will learn" in script("sweep.py", "quick", *common, *idea).stderr) == (frozen == 4)


def test_another_seed_is_none_of_the_plain_runs(quick, tmp_path):
    printed = quick("--idea", "seed=2", "--dry-run", "--save-dir", tmp_path)[2]
    assert [value(command, "--seed") for command in trainings(planned(printed))] == list("456123")


def test_no_run_is_scored_on_what_it_may_have_seen(quick, common, course, tiny_base, tmp_path):
    # This folder passes for in-domain data, but its file is the target domain's training questions.
    (tmp_path / "indomain_copy").mkdir()
    shutil.copy(course / "oodomain_train" / "towns", tmp_path / "indomain_copy" / "squad")
    ideas = ["train-dir=oodomain_train", f"train-dir={tmp_path / 'indomain_copy'}", f"model={common[5]} lr=0.01"]
    rows = quick(*(f"--idea={idea}" for idea in ideas), "--seeds", 1)[0]
    assert [row[0] for row in rows.values()] == ["22", "12", "17", "12"]


def test_an_edited_copy_of_the_script_is_an_idea(quick, tmp_path):
    text = (ROOT / "train.py").read_text()
    (tmp_path / "mine.py").write_text(text.replace("learner.update(lr)", "learner.update(0.1)"))
    (tmp_path / "same.py").write_text(text)
    ideas = [f"--idea=script={tmp_path / name}" for name in ("mine.py", "same.py")]
    _, changed, same = quick(*ideas, "--seeds", 1)[0].values()
    assert changed[0] == same[0] == "22" and same[-1] == "changes no score" != changed[-1]


def test_an_edit_to_an_idea_trains_only_that_idea_again(quick, tmp_path):
    (tmp_path / "mine.py").write_text("from sizes import KEPT\ndef some(examples, rng, epoch): return examples[:KEPT]")
    (tmp_path / "sizes.py").write_text("KEPT = 100")
    flags = ["--idea", f"transform={tmp_path / 'mine.py'}:some", "--seeds", 1]
    assert quick(*flags)[0]["transform=some"][-1] == "changes no score"
    (tmp_path / "sizes.py").write_text("KEPT = 3")
    rows, commands, _ = quick(*flags, "--keep")
    assert not commands and "sizes.py" in rows["transform=some"][-1] and "sizes.py" not in rows["plain"][-1]
    (again,) = trainings(quick(*flags)[1])
    assert "--transform" in again


def test_a_failing_idea_costs_the_others_nothing(script, common, monkeypatch):
    sweeping.in_process(script, monkeypatch, fails=lambda command: "--lr 0.5" in " ".join(command))
    printed = script("sweep.py", "quick", *common, "--idea", "lr=0.5", "--seeds", 1, ok=False).stdout
    assert re.search(r"\nplain +22 .*\nlr=0.5 +not finished", printed)


def test_the_claims_about_the_in_domain_training_and_the_worked_examples_each_train_otherwise(quick, common, tmp_path):
    grid = (ROOT / "experiments" / "claims_indomain.toml").read_text().replace("../examples", "examples")
    (tmp_path / "claims.toml").write_text(grid.replace(":JointMLM", f":JointMLM(head_from='{common[5].as_posix()}')"))
    examples = {
        "transform": ["mask_questions.py:mask_words", "hardest.py:hardest"],
        "learner": ["moving_mean.py:MovingMean"],
    }
    ideas = [f"--idea={flag}=examples/{name}" for flag, names in examples.items() for name in names]
    rows, commands, _ = quick(*ideas, "--seeds", 1, "--max-steps", 4, grid=tmp_path / "claims.toml")
    assert {name: row[0] for name, row in rows.items() if row[0] != "22"} == {"TAPT, variant 2": "12"}
    runs = [next(common[-1].glob(f"{value(command, '--run-name')}-*")) for command in trainings(commands)]
    assert len({find_model(run).digest for run in runs}) == len(runs) == len(rows) == 9
    assert all("--crop" in command and "--freeze-layers" in command for command in trainings(commands))


def test_the_claims_about_the_second_fine_tune_start_from_the_plain_runs(quick, tmp_path):
    translator = save_translator(tmp_path / "translator")
    flags = ["--seeds", 1, "--translation-models", f"{translator},{translator}"]
    quick("--idea", "lr=0.02", *flags)
    rows, commands, _ = quick(*flags, grid="claims_finetune")
    assert all(Path(value(command, "--model")).name.startswith("plain-run") for command in trainings(commands))
    assert len(trainings(commands)) == 7 and rows.pop("plain")[0] == "22"
    assert [row[0] for row in rows.values()] == ["12"] * 10
    assert rows["simple ensemble"][-1].endswith("against eda") and rows["PCL"][-1].endswith("against fine-tune")


def test_the_cross_lingual_claim_compares_within_each_language(quick, course, tmp_path):
    counts = {"de": 3, "hi": 4, "zh": 5}
    for language, count in counts.items():
        tiny.write_dataset(course / "xquad" / f"xquad.{language}.json", tiny.examples(count))
    model = tiny.save_model(tmp_path / "encoder", "xlm-roberta", "mlm", blocks=7)
    rows, commands, _ = quick("--model", model, "--max-steps", 1, grid="claims_xquad")
    methods = ("none", "Tent", "PCL")
    assert {name: int(row[0]) for name, row in rows.items()} == {
        f"{language}: {method}": count for language, count in counts.items() for method in methods
    }
    assert len(commands) == 10 and rows["zh: PCL"][-1].endswith("against zh: none")


@pytest.mark.parametrize(
    "text, cause",
    [
        ("seeds = 3\n[recipe]\n[ideas.a]\nlr = 1", "`seeds`"),
        ("[recipe]\n[ideas]\nlr = 1", "`lr`"),
        ("[recipe]\n[ideas.a]\nlr = 1\nagainst = 'b'", "`b`"),
    ],
)
def test_a_mistake_in_a_file_of_ideas_is_named(text, cause, refusal, common, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    assert cause in refusal("sweep.py", tmp_path / "mine.toml", *common)


@pytest.mark.parametrize(
    "words, cause",
    [
        (["quick"], "--idea"),
        (["quick", "--idea", "lrr=1"], "`lrr`"),
        (["quick", "--idea", "lr=fast"], "'fast'"),
        (["quick", "--idea", "lr"], "`lr`"),
        (["quick", "--idea", "lr=1", "lr=2"], "twice"),
        (["quick", "--idea", "seed=x"], "seed"),
        (["quick", "--idea", "num-epochs=1"], "changes nothing"),
        (["quick", "--idea", "val-dir=oodomain_val"], "`val-dir`"),
        (["quick", "--idea", "loss=absent.py:loss"], "absent.py"),
        (["quick", "--idea", "lr=1", "--profile", "cpu"], "cpu.toml"),
        (["laptop", "--idea", "lr=1"], "quick"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(words, cause, refusal, common, tmp_path):
    assert cause in refusal("sweep.py", words[0], *common, "--save-dir", tmp_path / "save", *words[1:])
    assert not (tmp_path / "save").exists()
