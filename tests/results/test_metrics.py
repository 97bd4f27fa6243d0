import pytest

from robustqa.data.records import Answer, Example
from robustqa.results import metrics


def question(id_, *golds, dataset="d"):
    return Example(id_, "Where?", "", tuple(Answer(gold, None) for gold in golds), dataset)


@pytest.mark.parametrize(
    ("prediction", "golds", "f1", "em"),
    [
        ("The  Port-Ellen!", ["portellen"], 1, 1),
        ("old Port Ellen", ["Port Ellen"], 0.8, 0),
        ("tea tea", ["tea"], 2 / 3, 0),
        ("Oslo", ["Lima", "Oslo", "in Oslo"], 1, 1),
        ("“Oslo”", ["Oslo"], 0, 0),
        ("", ["Oslo"], 0, 0),
        ("the", ["a"], 1, 1),
        ("", [], 1, 1),
        ("Oslo", [], 0, 0),
        ("The.", [], 1, 1),
        ("", ["the", "Oslo"], 0, 0),
    ],
)
def test_f1_and_exact_match(prediction, golds, f1, em):
    assert metrics.f1(prediction, golds) == pytest.approx(f1)
    assert metrics.exact_match(prediction, golds) == em


@pytest.mark.parametrize("golds", [["Lima"], []])
def test_a_missing_prediction_scores_zero(golds):
    scores = metrics.score([question("a", "Oslo"), question("b", *golds)], {("d", "a"): "Oslo"})
    assert scores.overall == metrics.Score(50, 50, 2)


def test_unlabelled_questions_are_not_scored_but_a_gold_outside_its_passage_is():
    unlabelled = Example("b", "Who?", "Ines", None, "d")
    assert metrics.score([unlabelled], {("d", "b"): "Ines"}) is None
    assert metrics.score([unlabelled, question("a", "Oslo")], {("d", "a"): "Oslo"}).overall == metrics.Score(
        100, 100, 1
    )


def test_datasets_with_the_same_ids_are_scored_apart_and_weigh_by_size():
    examples = [question(id_, "Oslo", dataset="en") for id_ in "abc"] + [question("a", "Oslo", dataset="de")]
    scores = metrics.score(examples, {("en", id_): "Oslo" for id_ in "abc"} | {("de", "a"): "Lima"})
    assert scores.datasets == {"en": metrics.Score(100, 100, 3), "de": metrics.Score(0, 0, 1)}
    assert scores.overall.f1 == 75


def test_the_log_has_exactly_one_eval_line(caplog):
    caplog.set_level("INFO", "robustqa")
    score = metrics.Score(48.434, 3.25, 382)
    metrics.log_scores(metrics.Scores(score, {"race": score, "duorc": score}))
    assert [line for line in caplog.messages if "F1:" in line] == ["Eval F1: 48.43, EM: 03.25"]
