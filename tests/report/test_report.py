"""What goes into which table, and the numbers in it."""

import csv
import json
import shutil
from dataclasses import astuple, replace

import numpy as np
import pytest
from synthetic import answers, edit, evaluate, member, model, questions, sweep, train

from robustqa.catalogue import scores
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.formats import latex, markdown, spreadsheet
from robustqa.catalogue.grouping import check_name, comparisons
from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.ner.conll import Sentence
from robustqa.ner.tagging import Tagging, save_tagging
from robustqa.report import figures, mistakes, summary
from robustqa.report.diagnoses import update_diagnoses
from robustqa.report.page import lineages
from robustqa.results.evaluations import System
from robustqa.results.intervals import Ratios, bootstrap
from robustqa.results.job_records import RowRecord, TableRecord, read_sweep_file, write_sweep_file

DEV = questions()
HALF, THIRD, ALL = (answers(DEV, lambda at, every=every: at % every == 0) for every in (2, 3, 1))


def found_in(folder):
    return comparisons(Catalogue(folder))


def first_table(folder, baseline=None):
    return comparisons(Catalogue(folder), baseline)[0]


def study_of(folder):
    comparison = first_table(folder)
    return mistakes.Study(comparison, comparison.rows[-1])


def labels(folder):
    return [[row.label for row in comparison.rows] for comparison in found_in(folder)]


def cells(table):
    return {row["System"]: row for row in table.rows}


def in_terminal(folder, name="grid", only=None):
    """The lines of a sweep's table by their names."""
    text = scores.score_text(folder, read_sweep_file(folder / "sweeps" / name), only)
    return {line.split("  ")[0]: " ".join(line.split()) for line in text.splitlines()}


def test_the_page_and_the_terminal_give_the_same_paired_intervals(tmp_path):
    examples, save = questions(32), tmp_path / "save"
    rights = {"old": lambda at: at % 5 == 0, "new": lambda at: at % 7 < 3, "other": bool}
    runs = {name: train(save, name, examples, answers(examples, right), lr=name) for name, right in rights.items()}
    sweep(save / "sweeps" / "grid", [(name, {}, 1, run, "finished") for name, run in runs.items()], "old")
    differences = 100.0 * np.array([int(rights["new"](at)) - rights["old"](at) for at in range(96)])
    (wanted,) = bootstrap([Ratios.mean_of(differences)], [(item.dataset, item.context) for item in examples])
    gain, lines = cells(scores.score_table(first_table(save)))["new"]["F1 gain"], in_terminal(save, only=["new"])
    assert gain.interval == wanted.overall and f"new 43.75 43.75 {gain.in_words}" in lines["new"]
    assert "old" in lines and "other" not in lines


def test_runs_before_and_after_an_edit_stand_side_by_side_and_name_their_code(tmp_path):
    def row(label, spans, **more):
        run = train(tmp_path, label, DEV, spans)
        return RowRecord(label, {}, 42, run, next(run.glob("evaluations/*")), **more)

    edits = {"train.py": "0123456789abcdef"}
    rows = [row("base", THIRD, predates=[*edits]), row("eda", HALF, earlier=True), row("eda", ALL, edits=edits)]
    write_sweep_file(record := TableRecord(tmp_path / "sweeps" / "grid", "A grid", "base", rows))
    page, lines = cells(scores.score_table(first_table(tmp_path))), in_terminal(tmp_path)
    assert {name: str(row["F1"]) for name, row in page.items()} == {
        "base": "33.33",
        "eda (unedited)": "50.00",
        "eda": "100.00",
    }
    assert ["train.py" in (row["Notes"] or "") for row in page.values()] == [True, False, True]
    assert all(
        f"{name} {row['F1']}" in lines[name] and (row["Notes"] or "") in lines[name] for name, row in page.items()
    )
    assert all(f1 in scores.score_line(tmp_path, record, "eda") for f1 in ("50.00", "100.00"))


def test_an_evaluation_under_an_edited_decoder_is_a_marked_row_of_its_own(tmp_path):
    run = train(tmp_path, "a", DEV, HALF)
    shutil.move(evaluate(tmp_path / "x", model(run, run=run), DEV, ALL), later := run / "evaluations" / "validation-x")
    edit(later / "evaluation.json", edits={"robustqa/results/decode.py": "0123456789abcdef"})
    rows = scores.score_table(first_table(tmp_path)).rows
    assert [(row["F1"].value, "decode.py" in (row["Notes"] or "")) for row in rows] == [(50, False), (100, True)]


@pytest.mark.filterwarnings("error")
def test_one_passage_gets_no_interval_and_a_note_in_every_format(tmp_path):
    dev = questions(3, ["aa"])
    train(tmp_path, "baseline", dev, answers(dev, lambda at: at < 1))
    train(tmp_path, "new", dev, answers(dev, lambda at: at < 2), reinit_layers=1)
    comparison = first_table(tmp_path)
    table = scores.score_table(comparison)
    gain = cells(table)["new-01"]["F1 gain"]
    assert (str(gain), gain.bounds, gain.noise) == ("+33.33", "", None)
    pictures = [figures.gains(comparison), figures.by_dataset(comparison), *figures.against_settings(comparison)]
    assert [picture.png[:4] for picture in pictures] == [b"\x89PNG"] * 3
    for text in (markdown(table), latex(table)):
        assert "too few passages" in text and "95" not in text and "nan" not in text
    row = list(csv.DictReader(spreadsheet(table).splitlines()))[1]
    assert row["F1 gain interval"] == "too few passages" and not {"F1 gain low", "F1 gain within noise"} & set(row)


def test_a_dataset_of_one_passage_takes_the_overall_interval_but_not_the_other_datasets(tmp_path):
    dev = questions(30, ["many"]) + questions(3, ["one"])
    train(tmp_path, "baseline", dev, answers(dev, lambda at: at % 2))
    comparison = first_table(tmp_path)
    (row,) = scores.dataset_table(comparison).rows
    assert row["many F1"].bounds and not row["one F1"].bounds and not comparison.f1(comparison.baseline).bounds


def test_a_taggers_f1_is_a_ratio_of_sums_for_each_seed_and_its_gain_is_paired(tmp_path):
    sentences = [Sentence(("a", str(number)), ("B-A", "O"), "news", str(number)) for number in range(40)]
    for name, seed, count in (("baseline", 1, 20), ("same", 1, 20), ("two", 1, 10), ("two", 2, 40)):
        logits = np.array([[[0, 1] if number < count else [1, 0], [1, 0]] for number in range(40)], np.float32)
        system = model(name, settings={"seed": seed})
        save_tagging(Tagging(system, sentences, ["O", "B-A"], logits.reshape(-1, 2)), tmp_path / name)
    found = first_table(tmp_path)
    baseline, same, two = found.rows
    # The share p of the entities that is found has the interval 0.35 to 0.65, and F1 is 2p / (1 + p).
    assert astuple(found.f1(baseline).interval) == pytest.approx((200 / 3, 70 / 1.35, 130 / 1.65))
    assert astuple(found.gain(same).interval) == (0, 0, 0)
    gain = found.gain(two).interval
    assert two.f1 == pytest.approx((40 + 100) / 2) and gain.low < 0 < gain.mean < gain.high < 20
    assert gain.mean == pytest.approx(70 - 200 / 3) and "over 40 sentences" in scores.score_table(found).note


def test_seeds_gains_noise_marks_speed_and_the_test_mix(tmp_path):
    train(tmp_path, "baseline", DEV, HALF, lr=0)
    train(tmp_path, "eda", DEV, ALL, seed=1, public="org/squad")
    train(tmp_path, "eda", DEV, HALF, seed=2, public="org/squad")
    adapted = model("m", kind="adapted", transductive=True)
    only_race = answers(DEV, lambda at: at < 12)
    evaluate(tmp_path / "pcl", adapted, DEV, only_race, notes={"seconds": 4, "samples": 50, "collapses": [3]})
    train(tmp_path, "close", DEV, answers(DEV, lambda at: at % 2 == 0 or at == 1), lr=1)
    rows = cells(scores.score_table(first_table(tmp_path)))

    assert list(rows) == ["baseline-01", "eda †", "pcl ‡§", "close-01"]
    eda, pcl = rows["eda †"], rows["pcl ‡§"]
    assert [str(eda[name]) for name in ("Seeds", "F1", "F1 SD", "F1 gain")] == ["2", "75.00", "35.36", "+25.00"]
    assert eda["F1 gain"].noise is False and rows["close-01"]["F1 gain"].noise is True
    assert pcl["F1, test mix"].value == pytest.approx(100 * 419 / 4360) and str(pcl["Samples/s"]) == "12.5"


def test_other_datasets_are_weighted_by_a_test_set_that_was_answered(tmp_path):
    dev, test = questions(6, ["aa", "bb"]), questions(3, ["aa"], False) + questions(9, ["bb"], False)
    evaluate(tmp_path / "a", model("m"), dev, answers(dev, lambda at: at < 6))
    assert "F1, test mix" not in scores.score_table(first_table(tmp_path)).columns
    evaluate(tmp_path / "a", model("m"), test, answers(test, bool))
    assert scores.score_table(first_table(tmp_path)).rows[0]["F1, test mix"].value == 25


def test_questions_labels_and_decoders_never_share_a_table(tmp_path):
    relabelled = [replace(item, answers=(Answer(item.context[:5], 0),)) for item in DEV]
    evaluate(tmp_path / "a", model("a"), DEV, HALF)
    evaluate(tmp_path / "reversed", model("r"), DEV[::-1], HALF[::-1])
    evaluate(tmp_path / "a", model("a"), DEV, THIRD, decoder="starter")
    evaluate(tmp_path / "fewer", model("b"), DEV[1:], HALF[1:])
    evaluate(tmp_path / "relabelled", model("c"), relabelled, HALF)
    assert labels(tmp_path) == [["a", "reversed"], ["a"], ["fewer"], ["relabelled"]]
    assert len({comparison.slug for comparison in found_in(tmp_path)}) == 4
    assert astuple(scores.score_table(first_table(tmp_path)).rows[1]["F1 gain"].interval) == (0, 0, 0)


def test_a_copy_counts_once_but_another_recipe_with_the_same_weights_has_its_row(tmp_path):
    evaluate(tmp_path / "pcl" / "source", model("x", "w"), DEV, HALF)
    run = train(tmp_path, "short", DEV, HALF, weights="w")
    train(tmp_path, "short", DEV, HALF, weights="w")
    train(tmp_path, "long", DEV, HALF, weights="w", num_epochs=6)
    evaluate(tmp_path / "deep" / "vote" / "members" / "1a", model("org/public"), DEV, ALL)
    (tmp_path / "link").symlink_to(run)
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert [(row.label.replace("link", "short-01"), len(row.results)) for row in found_in(tmp_path)[0].rows] == [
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
    assert {row.label: len(row.results) for row in rows} == {"m in pcl (lr 0.1)": 2, "m in pcl (lr 0.2)": 1, "pcl": 1}


def test_the_baseline_is_the_named_one_then_the_sweeps_then_baseline_then_the_oldest(tmp_path):
    first, second = train(tmp_path, "first", DEV, HALF), train(tmp_path, "second", DEV, ALL, lr=1)
    assert first_table(tmp_path).baseline.label == "first-01"
    train(tmp_path, "baseline", DEV, THIRD, lr=2)
    assert first_table(tmp_path).baseline.label == "baseline-01"
    sweep(tmp_path, [("B", {}, 42, second, "finished"), ("A", {}, 42, first, "finished")], baseline="A")
    assert labels(tmp_path) == [["B", "A", "baseline-01"]] and first_table(tmp_path).baseline.label == "A"
    for name in ("B", "second", "second-01", str(second)):
        assert first_table(tmp_path, name).baseline.label == "B"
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
    assert [each.baseline.label for each in comparisons(Catalogue(tmp_path), "parent")] == ["parent-01"] * 3
    assert lineages(Catalogue(folder))[0].origin == "org/base → parent-01"


def drawn_lines(folder, axis):
    lines = figures.lines_along(first_table(folder).rows, axis)
    return {name: [(value, round(row.f1)) for value, row in line.items()] for name, line in lines.items()}


def test_lines_come_from_manifests_or_from_the_sweeps_axes(tmp_path):
    two = train(tmp_path, "a", DEV, THIRD, reinit_layers=2)
    zero, other = train(tmp_path, "b", DEV, HALF), train(tmp_path, "c", DEV, ALL, reinit_layers=1, lr=1)
    assert drawn_lines(tmp_path, "reinit-layers") == {"like b-01": [(0, 50), (2, 33)]}
    assert not drawn_lines(tmp_path, "num-epochs")

    sweep(tmp_path, [("eda", {}, 1, zero, "finished"), ("eda, 2 blocks", {"reinit-layers": 2}, 1, two, "finished")])
    assert drawn_lines(tmp_path, "reinit-layers") == {"like eda": [(0, 50), (2, 33)]}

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

    comparisons(catalogue := Catalogue(tmp_path))
    states = {row["Folder"].split("/")[0]: row["State"] for row in summary.problem_table(catalogue).rows}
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
        ([], "Sparta", "should abstain"),
    ],
)
def test_kinds_of_error(golds, text, kind):
    places = [PASSAGE.index(" art") + 1 if gold == "art" else PASSAGE.find(gold) for gold in golds]
    labels = tuple(Answer(gold, None if at < 0 else at) for gold, at in zip(golds, places, strict=True))
    start = PASSAGE.index(text)
    assert mistakes.grade(Example("1", "?", PASSAGE, labels), text, range(start, start + len(text))).kind == kind


def test_the_figures_of_confidence_and_lengths_draw_the_answers_means(tmp_path, monkeypatch):
    sure, unsure, drawn = float(np.log(19)), float(np.log(11 / 9)), []  # 95% and 55%
    monkeypatch.setattr(figures.Figure, "savefig", lambda figure, *_, **__: drawn.append(figure.axes))
    evaluate(tmp_path / "a", model("a"), DEV[:4], HALF[:4], margins=[sure, unsure, sure, sure])
    figures.confidence(study_of(tmp_path))
    assert drawn[-1][0].lines[0].get_xydata().round().tolist() == [[55, 0], [95, 67]]
    figures.lengths(study_of(tmp_path))
    assert drawn[-1][0].lines[0].get_xydata().tolist() == [[-1, 0], [0, 100]]
    assert [bar.get_height() for bar in drawn[-1][2].patches] == [1.5, 2]


def test_the_sample_is_seeded_and_shortened_and_changes_go_both_ways(tmp_path):
    train(tmp_path, "baseline", DEV, HALF)
    train(tmp_path, "new", DEV, THIRD, lr=1)
    study = study_of(tmp_path)
    drawn = study.sample(5, 1)
    assert drawn == study.sample(9, 1)[:5] != study.sample(5, 2)
    everything = study.sample(99, 1)
    assert len(everything) == 24

    mistake = next(mistake for mistake in everything if mistake.example.id == "race2")
    pieces = mistakes.excerpt(mistake)
    assert [(p.text, p.gold) for p in pieces if p.gold or p.predicted] == [("ra0w0", False), ("ra0w40 ra0w41", True)]
    parts = "".join(piece.text for piece in pieces).split("…")
    assert len(parts) == 3 and all(f" {part.strip()} " in f" {mistake.example.context} " for part in parts[:2])

    changes = study.change_table()
    assert "12 went from right to wrong and 6 went from wrong to right" in changes.title
    assert [*changes.rows[0].values()] == [
        "right to wrong",
        "race",
        "Which pair is number 2?",
        *["ra0w40 ra0w41"] * 2,
        "ra0w0",
    ]


def test_diagnoses_outlive_a_spreadsheet_and_another_sample(tmp_path, caplog):
    train(tmp_path, "a", DEV, HALF)
    drawn, path = study_of(tmp_path).sample(4, 1), tmp_path / "diagnoses.csv"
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
