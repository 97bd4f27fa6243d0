"""Empty answers and long ones: the rule, the fits, and what a run remembers."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from runs import eval_f1, manifest

from robustqa import Reader
from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.inference.combine import average_logits, choose_per_dataset, vote
from robustqa.inference.members import Member
from robustqa.results import calibration, metrics
from robustqa.results.calibration import Answering, read_answering
from robustqa.results.comparisons import suitable_limit
from robustqa.results.decode import Decoding, Prediction, decode
from robustqa.results.evaluations import Seen, System, from_logits, read_evaluation, saved_evaluations
from robustqa.results.logits import Logits
from robustqa.training.losses import any_span_loss
from robustqa.training.validation import answer_lengths

WINDOWS = ["--max-length", 24, "--overlap", 6]  # so that most passages have several


def logits_of(*questions):
    """Each question is a list of windows, and each window the scores of its [CLS] and of its one word, `Oslo`."""
    windows = [window for question in questions for window in question]
    scores = np.repeat(np.array(windows, np.float32).reshape(-1, 1) / 2, 2, axis=1)
    chars = np.array([[-1, -1], [0, 4]] * len(windows), np.int32)
    example = np.repeat(np.arange(len(questions)), [len(question) for question in questions])
    return Logits(scores, chars, 2 * np.arange(len(windows) + 1), example)


def asked(count, answerable=lambda number: False):
    gold = (Answer("Oslo", 0),)
    return [Example(str(n), "Where?", f"Oslo {n}", gold if answerable(n) else (), "towns") for n in range(count)]


def member(name, threshold, *questions):
    system, decoding = System("model", {"name": name}, []), Decoding(null_threshold=threshold)
    return Member(name, from_logits(system, asked(len(questions)), decoding, logits_of(*questions)))


def texts(evaluation):
    return [answer.text for answer in evaluation.predictions]


@pytest.mark.parametrize(("threshold", "text"), [(None, "Oslo"), (0.0, ""), (0.9, ""), (1.0, "Oslo")])
def test_the_lowest_null_must_beat_the_best_span_by_more_than_the_threshold(threshold, text):
    spans = decode(logits_of([(9, 0), (4, 3)], []), 2, Decoding(null_threshold=threshold))
    answer, windowless = spans.answers(["Oslo", " "])
    assert answer.text == text and spans.best(0, "Oslo") == [answer]
    assert windowless == Prediction("", 0, 0, 0.0) and spans.best(1, " ", 3) == [windowless]


def test_the_empty_answer_shares_the_softmax_and_takes_its_rank():
    spans = decode(logits_of([(4, 3)], [(1, 3)]), 2, Decoding(null_threshold=0.0))
    found = [[(answer.text, round(answer.probability, 4)) for answer in spans.best(at, "Oslo", 5)] for at in (0, 1)]
    assert found == [[("", 0.7311), ("Oslo", 0.2689)], [("Oslo", 0.8808), ("", 0.1192)]]


def test_scores_are_given_apart_beside_never_answering():
    examples = asked(5, lambda number: number < 2)
    scores = metrics.score(examples, dict(zip((e.key for e in examples), ["Oslo", "", "", "", "Oslo"], strict=True)))
    found = scores.overall, scores.answerable, scores.unanswerable, scores.never_answering
    assert [(round(score.f1, 2), score.count) for score in found] == [(60, 5), (50, 2), (66.67, 3), (60, 5)]
    assert metrics.score(examples[:2], {}).record().keys() == {"overall", "datasets", "rules"}


def test_each_member_of_an_ensemble_keeps_its_own_threshold():
    eager, shy = member("eager", 5.0, [(4, 3)], [(9, 3)]), member("shy", -1.0, [(3, 3)], [(2.5, 3)])
    assert texts(vote([eager, shy])) == ["Oslo", ""] and texts(shy.evaluation) == ["", ""]
    assert texts(vote([member("never", None, [(9, 3)], [(9, 3)]), shy])) == ["Oslo", "Oslo"]
    mean = average_logits([eager, shy], [1, 1])  # gaps of 0.5 and 2.75, at a threshold of 2
    assert mean.decoding.null_threshold == 2 and texts(mean) == ["Oslo", ""]
    assert texts(average_logits([shy, shy], [1, 2])) == ["", ""]
    chosen = choose_per_dataset([eager, shy])  # at the mean threshold, shy would answer both
    assert chosen.weights == {"towns": [0, 1]} and chosen.tuned_f1 == 100
    assert texts(chosen.answer(asked(2), {1: shy})) == ["", ""]


def test_an_unanswerable_question_wants_the_null_of_every_window():
    logits = torch.tensor([[[3.0, 0.0]] * 2, [[-1.0, 0.0]] * 2])
    spans, group = torch.zeros(2, 1, 2, dtype=torch.long), torch.ones(1, 2)
    expected = np.log(np.exp(3) + np.exp(-1) + 2) - (3 - 1) / 2
    assert any_span_loss(logits, spans, group, unanswerable=torch.ones(1)).item() == pytest.approx(expected)
    assert any_span_loss(logits, spans, group, unanswerable=torch.zeros(1)) == any_span_loss(logits, spans, group)


def test_the_threshold_is_the_best_one_and_is_scored_without_the_passages_that_chose_it():
    # The gap is the question's number. Those up to 19 have an answer, and so has 30.
    examples = asked(40, lambda number: number < 20 or number == 30)
    spans = decode(logits_of(*([(n, 0)] for n in range(40))), 40, Decoding(null_threshold=0.0))
    fit = calibration.fit_threshold(examples, spans)
    assert (fit.threshold, fit.f1, fit.f1_at_zero, fit.never_answering_f1) == (19.5, 97.5, 50, 47.5)
    assert fit.cross_validated_f1 == 95  # without question 20 the threshold is 20, and it is answered
    assert calibration.fit_threshold(examples[:29], spans.select(np.arange(29))) is None
    assert calibration.fit_threshold(asked(40, lambda _: True), spans) is None


def test_a_fitted_threshold_that_loses_cross_validated_is_not_kept():
    # 0 is right for all but the question with a gap of 2.5. A threshold that gains it loses another when held out.
    gaps = [*range(-18, 0), 2.5, 3, *range(10, 30)]
    examples = asked(40, lambda number: number < 19)
    spans = decode(logits_of(*([(gap, 0)] for gap in gaps)), 40, Decoding(null_threshold=0.0))
    fit = calibration.fit_threshold(examples, spans)
    assert (fit.f1, fit.cross_validated_f1, fit.f1_at_zero, fit.threshold) == (100, 95, 97.5, 0)


def test_a_system_and_its_ensembles_score_cross_validated_on_the_questions_that_fitted_the_threshold():
    examples, logits = asked(40, lambda n: n < 20 or n == 30), logits_of(*([(n, 0)] for n in range(40)))
    fit = calibration.fit_threshold(examples, decode(logits, 40, Decoding(null_threshold=0.0)))
    decoding = Decoding(null_threshold=fit.threshold)
    in_sample = from_logits(System("model", {}, []), examples, decoding, logits)
    alone = Member("alone", in_sample.having_seen(Seen(threshold_shifts=fit.shifts(examples, decoding))))
    systems = [alone.evaluation, vote([alone]), average_logits([alone], [1]), choose_per_dataset([alone]).held_out]
    systems.append(alone.on(examples[::-1]).evaluation)
    assert in_sample.scores.overall.f1 == 97.5 and [found.shown.overall.f1 for found in systems] == [95] * 5
    assert not fit.shifts(examples, Decoding(null_threshold=3.0))


def test_the_calibration_error_and_the_count_at_an_accuracy():
    confidences, right = np.array([0.95, 0.95, 0.85, 0.65, 0.65, 0.15]), np.array([1, 1, 1, 1, 0, 0])
    assert calibration.calibration_error(confidences, right) == pytest.approx((0.1 + 0.15 + 0.3 + 0.15) / 6)
    assert calibration.answerable_at(0.8, confidences, right) == (5, 0.65)
    assert calibration.answerable_at(0.9, confidences, right) == (3, 0.85)
    assert calibration.answerable_at(0.8, confidences, 1 - right) == (0, None)


def test_a_fitted_confidence_is_the_share_that_is_right():
    """Answers at 0.99 are right 3 times in 4, those at 0.9 once in 4, and empty ones at 0.6 always."""
    kinds = [("Oslo", 0.99, 3), ("Oslo", 0.9, 1), ("", 0.6, 0)]
    examples = asked(240, lambda number: number % 4 < kinds[number // 80][2])
    answers = [Prediction(text, 0, len(text), chance) for text, chance, _ in kinds for _ in range(80)]
    fit = calibration.fit_confidence(examples, answers)
    found = [answer.confidence for answer in calibration.with_confidence(answers[::80], fit)]
    assert found == pytest.approx([0.75, 0.25, 1], abs=0.02)
    assert fit.raw_error == pytest.approx((0.24 + 0.65 + 0.4) / 3) and fit.error < 0.1 and fit.answered >= 160


def test_the_limit_suits_the_answers_but_not_the_course_s():
    assert [suitable_limit(np.array(lengths)) for lengths in ([], [3, 30], [3, 31], [2] * 200 + [90])] == [
        30,
        30,
        40,
        30,
    ]
    long = Example("1", "?", "tea " * 50, (Answer("tea " * 49 + "tea", 0),), "notes")
    lengths = answer_lengths([long, replace(long, dataset="duorc"), replace(long, answers=())], tiny.tokenizer("bert"))
    assert lengths.tolist() == [50]


def write(path, items):
    rows = (
        {"question": item.question, "context": item.context, "is_impossible": not item.answers}
        | {"answers": [answer.text for answer in item.answers]}
        for item in items
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def half_unanswerable(count, skip=0):
    """Nobody knows what anybody holds."""
    items = tiny.examples(count, skip=skip)
    return [item if n % 3 else replace(item, question="Who holds what?", answers=()) for n, item in enumerate(items)]


def train(script, model, train_dir, val_dir, save_dir, *more):
    data = ["--train-dir", train_dir, "--val-dir", val_dir, "--train-datasets", "notes", "--no-epoch-eval"]
    flags = ["--model", model, "--save-dir", save_dir, "--run-name", "run", "--lr", "3e-3", *more]
    return script("train.py", "--do-train", *data, *flags), save_dir / "run-01"


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notes")
    write(folder / "train" / "notes", half_unanswerable(36))
    write(folder / "val" / "notes", half_unanswerable(36, 36))
    return folder


@pytest.fixture(scope="module")
def run(script, tiny_qa, notes):
    return train(script, tiny_qa, notes / "train", notes / "val", notes, *WINDOWS, "--num-epochs", 6)[1]


def dev(notes):
    return ["--eval-dir", notes / "val", "--eval-datasets", "notes"]


def newest(folder):
    return read_evaluation(next(iter(saved_evaluations(folder))))


@pytest.mark.parametrize(
    "loss", [[], ["--normalise", "question"], ["--answers", "best"], ["--xtune", "noise", "--r1", 0.1]], ids=str
)
def test_a_run_learns_by_itself_to_give_no_answer(script, tiny_qa, tmp_path, loss):
    write(tmp_path / "notes", half_unanswerable(4)[2:])
    _, run = train(script, tiny_qa, tmp_path, tmp_path, tmp_path, *WINDOWS, "--num-epochs", 30, *loss)
    assert texts(newest(run)) == ["Lima", ""] and len(newest(run).logits.example) > 2


def test_a_run_remembers_its_threshold_and_shows_the_cross_validated_score(script, run, notes, tmp_path):
    kept = json.loads((run / "checkpoint" / "answering.json").read_text())
    assert kept["threshold_fit"]["questions"] == kept["confidence"]["questions"] == 36
    assert manifest(run)["decoding"] == {"decoder": "exact", "max_answer_length": 30}  # as the fingerprint always was

    def evaluate(*flags):
        done = script("train.py", "--do-eval", "--model", run, "--save-dir", tmp_path, *dev(notes), *flags)
        return done, newest(tmp_path)

    done, own = evaluate()
    assert own.decoding.null_threshold == kept["threshold_fit"]["threshold"] and "" in texts(own)
    assert eval_f1(done.stdout) == pytest.approx(manifest(run)["results"]["best_score"], abs=0.005)
    assert "never answering  F1  33.33" in done.stdout
    fit = kept["threshold_fit"]
    assert own.shown.overall.f1 == pytest.approx(max(fit["cross_validated_f1"], fit["f1_at_zero"]))
    assert "" not in texts(evaluate("--no-abstain")[1])
    assert "accuracy" not in (run / "log_train.txt").read_text()
    assert set(texts(evaluate("--null-threshold", -99)[1])) == {""}


def test_any_model_abstains_on_labels_with_unanswerable_questions(script, tiny_qa, notes, data, tmp_path):
    flags = ["--do-eval", "--model", tiny_qa, "--save-dir", tmp_path, *dev(notes)]
    script("train.py", *flags)
    assert newest(tmp_path).decoding == Decoding(null_threshold=0.0)
    assert "Reusing" in script("train.py", *flags, "--no-abstain").stdout
    assert newest(tmp_path).decoding == Decoding()
    script("train.py", *flags, "--eval-dir", data / "val", "--eval-datasets", "towns")
    assert newest(tmp_path).decoding == Decoding()


def test_any_system_can_have_its_threshold_fitted_on_dev(script, tiny_qa, notes, tmp_path):
    def answered(name, folder, *command):
        asked = ["--eval-dir", folder, "--eval-datasets", "notes", "--threshold-dir", notes / "val"]
        script(*command, *asked, "--save-dir", tmp_path / name)
        return newest(tmp_path / name)

    alone = answered("alone", notes / "val", "train.py", "--do-eval", "--model", tiny_qa)
    fit = calibration.fit_threshold(alone.examples, decode(alone.logits, 36, Decoding(null_threshold=0.0)))
    assert alone.decoding.null_threshold == fit.threshold != 0
    assert alone.shown.overall.f1 == pytest.approx(fit.cross_validated_f1)

    tiny.write_dataset(tmp_path / "test" / "notes", tiny.examples(3, skip=100), labelled=False)
    for command in (["adapt.py", "--lr", 0, "--model"], ["ensemble.py", "--runs"]):
        assert answered(command[0], tmp_path / "test", *command, tiny_qa).decoding == alone.decoding
    assert answered("vote", notes / "val", "ensemble.py", "--runs", tiny_qa).shown == alone.shown
    assert Reader(tmp_path / "vote").system.members[0].decoding == alone.decoding


def test_a_child_keeps_its_parent_s_limit_and_abstains_unless_all_its_dev_questions_have_answers(script, tmp_path):
    parent = tiny.save_model(tmp_path / "parent")
    Answering(Decoding("exact", 70, 1.5)).save(parent)
    write(tmp_path / "train" / "notes", tiny.examples(4))
    write(tmp_path / "mixed" / "notes", half_unanswerable(6, 10))
    write(tmp_path / "answerable" / "notes", tiny.examples(4, skip=20))
    for name, threshold in (("mixed", 1.5), ("answerable", None)):
        done, child = train(script, parent, tmp_path / "train", tmp_path / name, tmp_path / name, "--max-steps", 1)
        assert read_answering(child / "checkpoint" / "answering.json").decoding == Decoding("exact", 70, threshold)
        assert ("--abstain" in done.stdout) == (threshold is None)


def pairs(evaluation):
    return [(example.question, example.context) for example in evaluation.examples]


@pytest.mark.parametrize(
    "command",
    ["ensemble.py", "ensemble_weighted.py", "ensemble_weighted.py --per-dataset", "ensemble_weighted.py --soup"],
)
def test_an_ensemble_abstains_and_a_reader_answers_as_it_did(script, run, tiny_qa, notes, tmp_path, command):
    write(tmp_path / "new" / "notes", half_unanswerable(12, 100))
    flags = [*command.split(), "--runs", run, tiny_qa, "--save-dir", tmp_path / "save" / "final", *WINDOWS]
    script(*flags, *dev(notes))
    chosen_on = ["--val-dir", notes / "val"] if "weighted" in command else []
    script(*flags, *dev(notes), "--eval-dir", tmp_path / "new", *chosen_on)
    saved = newest(tmp_path / "save" / "final")
    assert saved.decoding.abstains and "" in texts(saved)
    reader = Reader((tmp_path / "save").rename(tmp_path / "moved"))
    found = [answers[0] for answers in reader.answer_all(pairs(saved))]
    assert [answer.text for answer in found] == texts(saved)
    assert [answer.probability for answer in found] == pytest.approx([a.probability for a in saved.predictions], 1e-3)
    assert ("fitted on 36 questions" in reader.about_confidence) == ("soup" not in command)


def test_adaptation_abstains_and_so_does_its_ensemble(script, run, notes, tmp_path):
    script("adapt.py", "--model", run, "--lr", 0, "--batch-size", 64, "--save-dir", tmp_path / "pcl", *dev(notes))
    script("ensemble.py", "--runs", tmp_path / "pcl", "--save-dir", tmp_path / "vote", *dev(notes))
    script("train.py", "--do-eval", "--model", run, "--save-dir", tmp_path / "plain", *dev(notes))
    adapted, voted, plain = (texts(newest(tmp_path / name)) for name in ("pcl", "vote", "plain"))
    assert adapted == voted == plain and "" in plain
    with pytest.raises(UserError, match="keeps no weights"):
        Reader(tmp_path / "vote")


def test_a_reader_has_the_fit_only_under_the_settings_that_it_was_made_for(run):
    pair = "Who holds what?", "Ines lives in Oslo and sells tea."
    first, second = Reader(run).top_answers(*pair, 2)
    assert first.text == "" and 0.5 < first.confidence < 1 and second.confidence is None
    always = Reader(run, abstain=False)
    assert always.answer(*pair).text and always.answer(*pair).confidence is None
    assert "raw probability" in always.about_confidence


def test_a_calibration_that_fits_no_threshold_keeps_the_earlier_fit(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run-01")
    Reader(copy).calibrate(tiny.examples(36, skip=100))
    before, after = (read_answering(folder / "checkpoint" / "answering.json") for folder in (run, copy))
    assert after.threshold_fit == before.threshold_fit and after.confidence != before.confidence


def test_a_damaged_or_newer_record_is_refused(tiny_qa, tmp_path):
    folder = tiny.save_model(tmp_path)
    for content, words in (('{"format_version": 1}', "damaged"), ('{"format_version": 2}', "Upgrade")):
        (folder / "answering.json").write_text(content)
        with pytest.raises(UserError, match=words):
            Reader(folder)


def test_a_run_remembers_how_long_its_answers_are(script, tiny_qa, tmp_path):
    answer = " ".join(tiny.WORDS[:33])
    item = Example("1", "What?", f"Ines {answer} Oslo", (Answer(answer, 5),))
    write(tmp_path / "data" / "notes", [item])
    _, run = train(script, tiny_qa, tmp_path / "data", tmp_path / "data", tmp_path, "--num-epochs", 25)
    assert Reader(run).answer(item.question, item.context).text == answer
    questions = ["--eval-dir", tmp_path / "data", "--eval-datasets", "notes"]
    evaluation = next(iter(saved_evaluations(run)))
    assert (
        eval_f1(script("ensemble.py", "--runs", evaluation, "--save-dir", tmp_path / "vote", *questions).stdout) == 100
    )
    cut = script("train.py", "--do-eval", "--save-dir", run, *questions, "--max-answer-length", 30)
    assert "EM: 00.00" in cut.stdout and "1 of 1 gold answers have more than 30 tokens" in cut.stderr
