"""What goes into which table, and the numbers in it."""

import csv
import json
import shutil
from dataclasses import astuple, replace

import numpy as np
import pytest
from synthetic import answers, edit, evaluate, member, model, questions, sweep, train

from robustqa.catalogue.folder import Catalogue
from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.ner.conll import Sentence
from robustqa.ner.tagging import Tagging, save_tagging
from robustqa.report import mistakes, score_figures, scores
from robustqa.report.analysis import analyse, auroc, calibration_error
from robustqa.report.answer_figures import word_counts
from robustqa.report.diagnoses import update_diagnoses
from robustqa.report.grading import grade
from robustqa.report.latex import latex
from robustqa.report.lineage import lineages
from robustqa.report.score_figures import line_name, lines_along
from robustqa.report.systems import check_name, comparisons
from robustqa.report.tables import markdown, spreadsheet
from robustqa.results.decode import Prediction
from robustqa.results.evaluations import System
from robustqa.results.intervals import interval, paired_gain

DEV = questions()
HALF, THIRD, ALL = (answers(DEV, lambda at, every=every: at % every == 0) for every in (2, 3, 1))


def found_in(folder):
    return comparisons(Catalogue(folder))


def analysis_of(folder, baseline=None, system=None, index=0):
    found = found_in(folder)
    return analyse(found[index], found, baseline, system)


def labels(folder):
    return [[row.label for row in comparison.rows] for comparison in found_in(folder)]


def cells(table):
    return {row[0]: dict(zip(table.columns, row, strict=True)) for row in table.rows}


def test_the_page_and_the_terminal_give_the_same_intervals(tmp_path):
    examples = questions(32)
    train(tmp_path, "baseline", examples, answers(examples, lambda at: at % 5 == 0))
    train(tmp_path, "new", examples, answers(examples, lambda at: at % 7 < 3), lr=1)
    old, new = analysis_of(tmp_path).systems
    passages, datasets = [item.context for item in examples], [item.dataset for item in examples]
    weights = {"race": 419, "relation_extraction": 2693, "duorc": 1248}
    assert new.f1.overall == interval(new.f1s[0], passages, datasets)
    assert new.f1.weighted == interval(new.f1s[0], passages, datasets, weights)
    assert new.f1.datasets["duorc"] == interval(new.f1s[0, 64:], passages[64:])
    gain = new.f1_gain.overall
    assert paired_gain(new.f1s[0], old.f1s[0], examples) == f"{gain.mean:+.2f} ({gain.low:+.1f} to {gain.high:+.1f})"


@pytest.mark.filterwarnings("error")
def test_one_passage_gets_no_interval_and_a_note_in_every_format(tmp_path):
    dev = questions(3, ["aa"])
    train(tmp_path, "baseline", dev, answers(dev, lambda at: at < 1))
    train(tmp_path, "new", dev, answers(dev, lambda at: at < 2), reinit_layers=1)
    analysis = analysis_of(tmp_path)
    table = scores.score_table(analysis)
    gain = cells(table)["new-01"]["F1 gain"]
    assert (str(gain), gain.bounds, gain.noise) == ("+33.33", "", None)
    figures = [score_figures.gains(analysis), score_figures.by_dataset(analysis)]
    notes = [
        block.note for block in (*figures, *score_figures.against_settings(analysis), *scores.detail_tables(analysis))
    ]
    assert len(notes) == 4
    for text in (*notes, markdown(table), latex(table)):
        assert "too few passages" in text and "95" not in text and "nan" not in text
    row = list(csv.DictReader(spreadsheet(table).splitlines()))[1]
    assert row["F1 gain interval"] == "too few passages" and not {"F1 gain low", "F1 gain within noise"} & set(row)


def test_a_dataset_of_one_passage_takes_the_overall_interval_but_not_the_other_datasets(tmp_path):
    dev = questions(30, ["many"]) + questions(3, ["one"])
    train(tmp_path, "baseline", dev, answers(dev, lambda at: at % 2))
    analysis = analysis_of(tmp_path)
    (by_dataset,) = scores.detail_tables(analysis)
    row = cells(by_dataset)["baseline-01"]
    assert row["many F1"].bounds and not row["one F1"].bounds and not analysis.baseline.f1.overall.known
    assert "95% intervals" in by_dataset.note and "too few passages" in by_dataset.note


def test_a_taggers_f1_is_a_ratio_of_sums_for_each_seed_and_its_gain_is_paired(tmp_path):
    sentences = [Sentence(("a", str(number)), ("B-A", "O"), "news", str(number)) for number in range(40)]
    for name, seed, count in (("baseline", 1, 20), ("same", 1, 20), ("two", 1, 10), ("two", 2, 40)):
        logits = np.array([[[0, 1] if number < count else [1, 0], [1, 0]] for number in range(40)], np.float32)
        system = model(name, settings={"seed": seed})
        save_tagging(Tagging(system, sentences, ["O", "B-A"], logits.reshape(-1, 2)), tmp_path / name)
    analysis = analysis_of(tmp_path)
    baseline, same, two = analysis.systems
    # The share p of the entities that is found has the interval 0.35 to 0.65, and F1 is 2p / (1 + p).
    assert astuple(baseline.f1.overall) == pytest.approx((200 / 3, 70 / 1.35, 130 / 1.65))
    assert astuple(same.f1_gain.overall) == (0, 0, 0)
    gain = two.f1_gain.overall
    assert two.f1.overall.mean == pytest.approx((40 + 100) / 2) and gain.low < 0 < gain.mean < gain.high < 20
    assert gain.mean == pytest.approx(70 - 200 / 3) and "over 40 sentences" in scores.score_table(analysis).note


def test_seeds_gains_noise_marks_speed_and_the_test_mix(tmp_path):
    train(tmp_path, "baseline", DEV, HALF, lr=0)
    train(tmp_path, "eda", DEV, ALL, seed=1, public="org/squad")
    train(tmp_path, "eda", DEV, HALF, seed=2, public="org/squad")
    adapted = model("m", kind="adapted", transductive=True)
    only_race = answers(DEV, lambda at: at < 12)
    evaluate(tmp_path / "pcl", adapted, DEV, only_race, notes={"seconds": 4, "samples": 50, "collapses": [3]})
    train(tmp_path, "close", DEV, answers(DEV, lambda at: at % 2 == 0 or at == 1), lr=1)
    rows = cells(scores.score_table(analysis_of(tmp_path)))

    assert list(rows) == ["baseline-01", "eda †", "pcl ‡§", "close-01"]
    eda, pcl = rows["eda †"], rows["pcl ‡§"]
    assert [str(eda[name]) for name in ("Seeds", "F1", "F1 SD", "F1 gain")] == ["2", "75.00", "35.36", "+25.00"]
    assert eda["F1 gain"].noise is False and rows["close-01"]["F1 gain"].noise is True
    assert pcl["F1, test mix"].value == pytest.approx(100 * 419 / 4360) and str(pcl["Samples/s"]) == "12.5"


def test_other_datasets_are_weighted_by_a_test_set_that_was_answered(tmp_path):
    dev, test = questions(6, ["aa", "bb"]), questions(3, ["aa"], False) + questions(9, ["bb"], False)
    evaluate(tmp_path / "a", model("m"), dev, answers(dev, lambda at: at < 6))
    assert analysis_of(tmp_path).baseline.f1.weighted is None
    evaluate(tmp_path / "a", model("m"), test, answers(test, bool))
    assert analysis_of(tmp_path).baseline.f1.weighted.mean == 25


def test_questions_labels_and_decoders_never_share_a_table(tmp_path):
    relabelled = [replace(item, answers=(Answer(item.context[:5], 0),)) for item in DEV]
    evaluate(tmp_path / "a", model("a"), DEV, HALF)
    evaluate(tmp_path / "reversed", model("r"), DEV[::-1], HALF[::-1])
    evaluate(tmp_path / "a", model("a"), DEV, THIRD, decoder="starter")
    evaluate(tmp_path / "fewer", model("b"), DEV[1:], HALF[1:])
    evaluate(tmp_path / "relabelled", model("c"), relabelled, HALF)
    assert labels(tmp_path) == [["a", "reversed"], ["a"], ["fewer"], ["relabelled"]]
    assert len({comparison.slug for comparison in found_in(tmp_path)}) == 4
    assert vars(analysis_of(tmp_path).subject.f1_gain.overall) == {"mean": 0, "low": 0, "high": 0}
    assert "reversed has no result" in analysis_of(tmp_path, "reversed", index=1).remarks[0]


def test_a_copy_counts_once_but_another_recipe_with_the_same_weights_has_its_row(tmp_path):
    evaluate(tmp_path / "pcl" / "source", model("x", "w"), DEV, HALF)
    run = train(tmp_path, "short", DEV, HALF, weights="w")
    train(tmp_path, "short", DEV, HALF, weights="w")
    train(tmp_path, "long", DEV, HALF, weights="w", num_epochs=6)
    evaluate(tmp_path / "deep" / "vote" / "members" / "1a", model("org/public"), DEV, ALL)
    (tmp_path / "link").symlink_to(run)
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert [(row.label.replace("link", "short-01"), len(row.trials)) for row in found_in(tmp_path)[0].rows] == [
        ("short-01", 1),
        ("long-01", 1),
        ("public", 1),
    ]


def test_the_same_command_with_other_weights_is_not_averaged_as_a_seed(tmp_path):
    train(tmp_path, "eda", DEV, HALF)
    train(tmp_path, "eda", DEV, ALL)
    assert labels(tmp_path) == [["eda-01", "eda-02"]]


def test_systems_in_one_folder_are_told_apart_by_their_settings(tmp_path):
    for lr, seed in ((0.1, 1), (0.1, 2), (0.2, 1)):
        evaluate(tmp_path / "pcl", model("m", kind="adapted", settings={"lr": lr, "seed": seed}), DEV, HALF)
    evaluate(tmp_path / "pcl", model("other", kind="adapted", settings={"lr": 0.2, "seed": 1}), DEV, HALF)
    rows = found_in(tmp_path)[0].rows
    assert {row.label: len(row.trials) for row in rows} == {"m in pcl (lr 0.1)": 2, "m in pcl (lr 0.2)": 1, "pcl": 1}


def test_the_baseline_is_the_named_one_then_the_sweeps_then_baseline_then_the_oldest(tmp_path):
    first, second = train(tmp_path, "first", DEV, HALF), train(tmp_path, "second", DEV, ALL, lr=1)
    assert analysis_of(tmp_path).baseline.row.label == "first-01"
    train(tmp_path, "baseline", DEV, THIRD, lr=2)
    assert analysis_of(tmp_path).baseline.row.label == "baseline-01"
    sweep(tmp_path, [("B", {}, 42, second, "finished"), ("A", {}, 42, first, "finished")], baseline="A")
    assert labels(tmp_path) == [["B", "A", "baseline-01"]] and analysis_of(tmp_path).baseline.row.label == "A"
    for name in ("B", "second", "second-01", str(second)):
        assert analysis_of(tmp_path, name).baseline.row.label == "B"
    train(tmp_path, "second", DEV, ALL, lr=3)
    for name, message in (("third", "no scored system. Name one of 'B', 'A'"), ("second", "several systems")):
        with pytest.raises(UserError, match=message):
            check_name(found_in(tmp_path), name, "--baseline")


def test_sweeps_that_share_runs_have_a_table_each_and_can_be_reported_alone(tmp_path):
    parent = train(tmp_path, "parent", DEV, THIRD, lr=0)
    run = train(tmp_path, "child", DEV, HALF, parent=parent)
    own = next(run.glob("evaluations/*"))
    evaluate(run, model(run, run=run, settings={"precision": "bf16"}), DEV, ALL)
    for name in ("one", "two"):
        folder = tmp_path / "sweeps" / name
        sweep(folder, [])
        places = {"folder": "../../child-01", "evaluation": f"../../child-01/evaluations/{own.name}"}
        edit(folder / "sweep.json", cells=[{"label": name, "axes": {}, "seed": 1, "status": "finished"} | places])
    assert labels(tmp_path) == [["one"], ["two"], ["parent-01", "child-01"]]
    assert analysis_of(tmp_path, "parent").subject.f1_gain.overall.mean == pytest.approx(50 - 100 / 3)
    assert lineages(Catalogue(folder))[0].origin == "org/base → parent-01"


def drawn_lines(folder, axis):
    lines = lines_along(analysis_of(folder).systems, axis)
    return {line_name(line, axis): [(s.row.axes[axis], round(s.f1.overall.mean)) for s in line] for line in lines}


def test_lines_come_from_manifests_or_from_the_sweeps_axes(tmp_path):
    two = train(tmp_path, "a", DEV, THIRD, reinit_layers=2)
    zero, other = train(tmp_path, "b", DEV, HALF), train(tmp_path, "c", DEV, ALL, reinit_layers=1, lr=1)
    assert drawn_lines(tmp_path, "reinit_layers") == {"like a-01, epochs 3": [(0, 50), (2, 33)]}
    assert not drawn_lines(tmp_path, "num_epochs")

    sweep(tmp_path, [("eda", {}, 1, zero, "finished"), ("eda, 2 blocks", {"reinit-layers": 2}, 1, two, "finished")])
    assert drawn_lines(tmp_path, "reinit-layers") == {"eda": [(0, 50), (2, 33)]}

    points = [("PCL", 1e-3, two), ("PCL", 1e-5, zero), ("Tent", 1e-5, other)]
    sweep(tmp_path, [(f"{name} at {lr}", {"lr": lr}, 1, run, "finished") for name, lr, run in points])
    assert drawn_lines(tmp_path, "lr") == {"PCL at N": [(1e-5, 50), (1e-3, 33)], "Tent at 1e-05": [(1e-5, 100)]}


def test_what_is_unfinished_damaged_or_unknown_is_listed_and_the_rest_goes_on(tmp_path):
    names = ["good", "live", "cut", "field", "newer", "ner", "lost", "writing", "shifted"]
    runs = {name: train(tmp_path, name, DEV, HALF, lr=at) for at, name in enumerate(names)}
    saved = {name: next(run.glob("evaluations/*")) for name, run in runs.items()}
    edit(runs["live"] / "manifest.json", status="unfinished")
    (runs["cut"] / "manifest.json").write_text('{"format_version": 1, "na')
    edit(saved["field"] / "evaluation.json", system=None)
    edit(saved["newer"] / "evaluation.json", format_version=99)
    edit(saved["ner"] / "evaluation.json", task="dance")
    (saved["lost"] / "questions.json").unlink()
    (saved["writing"] / "evaluation.json").unlink()
    edit(saved["shifted"] / "questions.json", passages=["gone"] * 12)
    (tmp_path / "course-01" / "checkpoint").mkdir(parents=True)
    sweep(tmp_path / "grid", [("x", {}, 1, None, "failed")])

    (catalogue := Catalogue(tmp_path)).read_answers()
    states = {place.split("/")[0]: state for place, state, _ in scores.problem_table(catalogue).rows}
    damaged = dict.fromkeys(["cut-01", "field-01", "newer-01", "lost-01", "shifted-01", "course-01"], "damaged")
    others = {"live-01": "unfinished", "writing-01": "unfinished", "ner-01": "skipped"}
    assert states == damaged | others | {"grid": "failed"} and labels(tmp_path) == [["good-01"]]


def test_no_field_of_the_wrong_type_stops_the_tables(tmp_path):
    good = train(tmp_path, "good", DEV[:3], HALF[:3])
    run = train(tmp_path, "odd", DEV[:3], ALL[:3], parent=good)
    sweep(tmp_path, [("x", {"lr": 1}, 1, run, "finished")])
    for path in (run / "manifest.json", *run.glob("evaluations/*/*.json"), tmp_path / "sweep.json"):
        text = path.read_text()
        for key in json.loads(text):
            for value in (None, [[]], "x"):
                edit(path, **{key: value})
                catalogue = Catalogue(tmp_path)
                assert "good-01" in [row.label for found in comparisons(catalogue) for row in found.rows]
                assert "good-01" in [lineage.place for lineage in lineages(catalogue)]
                path.write_text(text)


def test_a_member_that_was_given_as_an_evaluation_goes_by_its_folder(tmp_path):
    names = [
        "save/baseline/evaluations/validation-0a1b",
        "C:\\save\\pcl\\evaluations\\test-2c\\",
        "a/evaluations/eda-01",
    ]
    evaluate(tmp_path / "vote", System("vote", {}, [{"name": name, "digest": name} for name in names]), DEV, ALL)
    assert lineages(Catalogue(tmp_path))[0].origin == "baseline + pcl + eda-01"


def test_lineage_survives_a_move_and_gives_commands_in_a_working_order(tmp_path):
    old = tmp_path / "old"
    first = train(old, "first run", DEV, HALF)
    second = train(old, "second", DEV, ALL, parent=first)
    vote = System("vote", {}, [member(second), member(first)])
    evaluate(old / "vote", vote, DEV, ALL, command=["ensemble.py", "--runs", "a", "b"])
    shutil.move(old, tmp_path / "new")
    (tmp_path / "new" / "first run-01").rename(tmp_path / "new" / "renamed")

    _, child, ensemble = lineages(Catalogue(tmp_path / "new"))
    assert child.origin == "org/base → renamed" and ensemble.origin == "second-01 + first run-01"
    assert ensemble.commands == [
        "python train.py --do-train --run-name 'first run'",
        "python train.py --do-train --run-name second",
        "python train.py --do-eval --save-dir second-01",
        "python train.py --do-eval --save-dir 'first run-01'",
        "python ensemble.py --runs a b",
    ]


PASSAGE = "Sparta sold art to old Port Ellen today, and Port Ellen paid the Port Office."


@pytest.mark.parametrize(
    ("golds", "text", "kind"),
    [
        (["Port Ellen"], "Port Ellen", "right"),
        (["Port Ellen"], "old Port Ellen today", "too long"),
        (["Port Ellen"], "Ellen", "too short"),
        (["Port Ellen"], "", "too short"),
        (["Port Ellen"], "Ellen today", "overlapping"),
        (["Port Ellen"], "Ellen paid", "overlapping"),
        (["Port Ellen"], "Port Office", "elsewhere"),
        (["Sparta"], "art to", "elsewhere"),
        (["art"], "Sparta", "elsewhere"),
        (["Sparta", "Port Ellen"], "old Port Ellen", "too long"),
        (["Ellen Smith"], "Port Ellen", "overlapping"),
        ([], "", "right"),
        ([], "Sparta", "elsewhere"),
    ],
)
def test_kinds_of_error(golds, text, kind):
    places = [PASSAGE.index(" art") + 1 if gold == "art" else PASSAGE.find(gold) for gold in golds]
    labels = tuple(Answer(gold, None if at < 0 else at) for gold, at in zip(golds, places, strict=True))
    start = PASSAGE.index(text)
    assert grade(Example("1", "?", PASSAGE, labels), Prediction(text, start, start + len(text), 1)).kind == kind


def test_confidence_and_lengths(tmp_path):
    sure, unsure = float(np.log(9)), 0.0  # 90% and 50%
    evaluate(tmp_path / "a", model("a"), DEV[:4], HALF[:4], margins=[sure, unsure, sure, sure])
    system = analysis_of(tmp_path).baseline
    assert auroc(system) == 0.75
    assert calibration_error(system) == pytest.approx(3 / 4 * (90 - 200 / 3) + 50 / 4, abs=1e-3)
    assert [counts.tolist() for counts in word_counts(system)] == [[[2, 1, 2, 1]], [[2, 2, 2, 2]]]


def test_the_sample_is_seeded_and_shortened_and_changes_go_both_ways(tmp_path):
    train(tmp_path, "baseline", DEV, HALF)
    train(tmp_path, "new", DEV, THIRD, lr=1)
    analysis = analysis_of(tmp_path)
    drawn = mistakes.sample(analysis, 5, 1)
    assert drawn == mistakes.sample(analysis, 9, 1)[:5] != mistakes.sample(analysis, 5, 2)
    everything = mistakes.sample(analysis, 99, 1)
    assert len(everything) == 24

    mistake = next(mistake for mistake in everything if mistake.example.id == "race2")
    pieces = mistakes.excerpt(mistake)
    assert [(p.text, p.gold) for p in pieces if p.gold or p.predicted] == [("ra0w0", False), ("ra0w40 ra0w41", True)]
    parts = "".join(piece.text for piece in pieces).split("…")
    assert len(parts) == 3 and all(f" {part.strip()} " in f" {mistake.example.context} " for part in parts[:2])

    changes = mistakes.change_table(analysis)
    assert "12 went from right to wrong and 6 went from wrong to right" in changes.title
    assert changes.rows[0] == ["right to wrong", "race", "Which pair is number 2?", *["ra0w40 ra0w41"] * 2, "ra0w0"]


def test_diagnoses_outlive_a_spreadsheet_and_another_sample(tmp_path, caplog):
    train(tmp_path, "a", DEV, HALF)
    drawn, path = mistakes.sample(analysis_of(tmp_path), 4, 1), tmp_path / "diagnoses.csv"
    update_diagnoses(path, drawn[:2])
    header, first, second = path.read_text("utf-8-sig").replace(",", ";").splitlines()
    path.write_text(f"{header};Mine\n{first}needs two sentences, é;x\n{second}\n", encoding="utf-16")
    update_diagnoses(path, drawn[2:])
    assert update_diagnoses(path, [])[0] == dict.fromkeys((m.key for m in drawn), "") | {
        drawn[0].key: "needs two sentences, é"
    }
    assert ",x" in path.read_text("utf-8")
    path.write_text("my own notes")
    assert (
        update_diagnoses(path, drawn)[0] == {} and path.read_text() == "my own notes" and "left as it is" in caplog.text
    )
