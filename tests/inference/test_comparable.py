"""Systems are compared on questions that they have not trained on, under one rule, and each under its own name."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import synthetic
import tiny
from runs import eval_f1, manifest, training

import robustqa as rq
from robustqa.data.records import Answer, Example
from robustqa.results.calibration import Answering, read_answering
from robustqa.results.comparisons import (
    are_trained_on,
    best_first,
    exact_hashes,
    held_out_f1s,
    read_trained,
    shared_rule,
)
from robustqa.results.evaluation_files import Decoding, parse_header
from robustqa.results.evaluations import Seen, read_evaluation, save_evaluation, saved_evaluations


def retyped(example):
    return replace(
        example, id=f"copy-{example.id}", question=f" {example.question.upper()}", context=example.context + " "
    )


def screened(examples, dev, folder, val_dir="val"):
    return rq.screen_questions(examples, folder / "train", dev, folder / val_dir, folder / "test", [])[0]


def test_training_leaves_out_its_validation_questions_and_their_variants(tmp_path):
    own, dev = tiny.examples(5), tiny.examples(100, skip=5)
    variant = replace(dev[0], id="variant", question="In other words?", variant_of=retyped(dev[0]).id)
    elsewhere = replace(dev[1], context=dev[1].context + " It rained.")
    assert screened([*own, retyped(dev[0]), variant, elsewhere], dev, tmp_path) == [*own, elsewhere]


def test_a_training_file_may_be_its_own_validation_file(tmp_path):
    towns, goods = tiny.examples(5), tiny.examples(5, "goods", skip=5)
    assert screened(towns + goods, goods, tmp_path, "train") == towns + goods
    assert screened(towns, towns, tmp_path) == towns


@pytest.mark.parametrize(("shared", "kept"), [(1, 6), (30, 5)])
def test_the_few_questions_that_the_course_s_splits_share_are_still_trained_on(tmp_path, shared, kept):
    own, dev = tiny.examples(5, "relation_extraction"), tiny.examples(60, "relation_extraction", skip=5)
    assert len(screened(own + dev[:shared], dev, tmp_path)) == kept


def test_the_hashes_of_an_earlier_release_still_count():
    examples = tiny.examples(3)
    assert are_trained_on(examples, exact_hashes(examples[:1])).tolist() == [True, False, False]


def newest(folder):
    return parse_header(next(iter(saved_evaluations(folder))))


@pytest.fixture(scope="module")
def run(script, data, tiny_qa, tmp_path_factory):
    save = tmp_path_factory.mktemp("save")
    script("train.py", *training(data, tiny_qa, save, "--max-length", 24, "--overlap", 6))
    return save / "run-01"


def test_a_score_is_also_given_without_what_a_model_or_its_ancestors_trained_on(script, data, run, tiny_qa, tmp_path):
    new = tiny.examples(6, skip=50)
    tiny.write_dataset(tmp_path / "new" / "towns", new)
    tiny.write_dataset(tmp_path / "half" / "towns", [*map(retyped, tiny.examples(6)), *new])
    for name in ("towns", "goods"):
        tiny.write_dataset(tmp_path / "other" / name, tiny.examples(2, name, skip=70))
    script("train.py", *training(data, run, tmp_path, "--train-dir", tmp_path / "other", "--lr", 0, "--max-steps", 1))
    rq.export_model(tmp_path / "run-01", tmp_path / "exported")

    def evaluate(questions, *command):
        flags = ["--save-dir", tmp_path / "out", "--eval-dir", tmp_path / questions, "--eval-datasets", "towns"]
        return eval_f1(script(*command, *flags).stdout), newest(tmp_path / "out")

    true, clean = evaluate("new", "train.py", "--do-eval", "--model", run)
    assert clean.shown == clean.scores and not clean.caveat
    for command in (
        ["train.py", "--do-eval", "--model", run],
        ["train.py", "--do-eval", "--model", tmp_path / "exported"],
        ["adapt.py", "--lr", 0, "--model", tmp_path / "run-01"],
        ["ensemble.py", "--runs", run],
        ["ensemble_weighted.py", "--runs", run, tmp_path / "run-01"],
    ):
        _, header = evaluate("half", *command)
        assert (header.trained_on, header.scores.overall.count, header.shown.overall.count) == (6, 12, 6), command
        assert header.shown.overall.f1 == pytest.approx(true, abs=0.005)


def test_systems_are_ranked_on_what_none_trained_on_and_each_counts_once(tmp_path):
    examples = synthetic.questions(10, ["notes"])

    def saved(name, right, trained=0, weights=None):
        spans = synthetic.answers(examples, right)
        found = read_evaluation(synthetic.evaluate(tmp_path / name, synthetic.model(name, weights), examples, spans))
        seen = Seen(frozenset(example.key for example in examples[:trained]))
        return save_evaluation(found.having_seen(seen), tmp_path / name)

    by_heart, half = saved("by-heart", lambda at: True, 10), saved("half", lambda at: at < 6, 5)
    honest, twin = saved("honest", lambda at: at > 7), saved("twin", lambda at: at > 7, weights="honest")
    questions, f1s = held_out_f1s([half, honest])
    assert questions == examples[5:] and f1s.mean(axis=1).tolist() == [20, 40]
    assert best_first([by_heart, half, honest, twin]) == [honest, half, by_heart, twin]


def test_a_score_belongs_to_the_weights_that_made_it(script, data, run, tiny_qa, tmp_path):
    run = shutil.copytree(run, tmp_path / "renamed")
    asked = ["--save-dir", run, "--eval-dir", data / "val", "--eval-datasets", "towns"]
    script("train.py", "--do-eval", "--model", tiny_qa, *asked)
    script("train.py", "--do-eval", *asked)
    folders = list(saved_evaluations(run))[:3]
    assert [parse_header(folder).is_of(run) for folder in folders] == [True, False, True]
    assert [replace(parse_header(folder), own=None).is_of(run) for folder in folders] == [True, False, True]


def test_a_voter_keeps_its_windows_and_identical_weights_count_once(script, data, run, tiny_qa, tmp_path):
    twin = shutil.copytree(run, tmp_path / "twin-01")
    asked = ["--eval-dir", data / "val", "--eval-datasets", "towns,goods", "--max-length", 64, "--overlap", 8]
    done = script("ensemble.py", "--runs", run, twin, "--save-dir", tmp_path / "vote", *asked)
    assert [source["digest"] for source in newest(tmp_path / "vote").system.sources] == [newest(run).system.digest]
    assert eval_f1(done.stdout) == pytest.approx(manifest(run)["results"]["best_score"], abs=0.005)
    own = saved_evaluations(run)
    script("ensemble_weighted.py", "--runs", run, twin, tiny_qa, "--save-dir", tmp_path / "mean", *asked)
    assert len(newest(tmp_path / "mean").system.settings["weights"]) == 2
    assert saved_evaluations(run) == own  # its answers in the ensemble's windows are not its own score


def test_tapt_passes_on_how_its_parent_answers_and_what_it_trained_on(script, run, tiny_base, tmp_path):
    run = shutil.copytree(run, tmp_path / "run-01")
    Answering(Decoding("exact", 70, 1.5)).save(run / "checkpoint")
    (tmp_path / "corpus.txt").write_text("\n".join(item.context for item in tiny.examples(20)))
    flags = ["--model", run, "--mlm-head-from", tiny_base, "--save-dir", tmp_path, "--max-steps", 1]
    script("tapt.py", "--corpus", tmp_path / "corpus.txt", *flags)
    assert read_answering(tmp_path / "tapt-01/checkpoint/answering.json").decoding == Decoding("exact", 70, 1.5)
    assert are_trained_on(tiny.examples(3), read_trained([tmp_path / "tapt-01"])).all()


def test_a_long_answer_is_whole_in_a_window_and_models_with_other_limits_can_be_averaged(script, tiny_qa, tmp_path):
    long = tiny.save_model(tmp_path / "long", seed=1)
    Answering(Decoding("exact", 200)).save(long)
    item = Example("1", "What?", "Oslo " * 220 + "tea " * 200 + "Oslo " * 200, (Answer("tea " * 199 + "tea", 1100),))
    tiny.write_dataset(tmp_path / "dev" / "notes", [item])
    asked = ["--eval-dir", tmp_path / "dev", "--eval-datasets", "notes"]
    script("train.py", "--do-eval", "--model", long, "--save-dir", tmp_path / "alone", *asked)
    script("ensemble_weighted.py", "--runs", tiny_qa, long, "--save-dir", tmp_path / "mean", *asked)
    for name in ("alone", "mean"):
        saved = read_evaluation(next(iter(saved_evaluations(tmp_path / name))))
        assert saved.logits.tokens_within(np.array(item.training_place)).tolist() == [200]
        assert rq.Reader(tmp_path / name).answer(item.question, item.context).text == saved.predictions[0].text
    assert rq.Reader(long).system.logits([item], quiet=True).aligned_with(saved.logits)


def test_the_training_questions_decide_the_rule_of_all_systems():
    short = tiny.examples(3)
    none = [replace(short[0], answers=())]
    long = [Example("1", "?", "tea " * 45, (Answer("tea " * 45, 0),), "notes")]
    assert shared_rule(short, short) == shared_rule([replace(long[0], dataset="duorc")]) == {}
    assert shared_rule(long + none, short) == {"abstain": True, "max-answer-length": 50}
    assert shared_rule(short, none) == {"no-abstain": True}
    assert shared_rule(long, short, [Decoding("exact", 80, 1.0)]) == {"no-abstain": True, "max-answer-length": 80}


@pytest.mark.parametrize("damage", [{"scores": {"overall": "high"}}, {"decoding": {"max_answer_length": "long"}}])
def test_a_damaged_header_is_refused_in_one_line(run, tmp_path, damage):
    header = json.loads((next(iter(saved_evaluations(run))) / "evaluation.json").read_text())
    (tmp_path / "evaluation.json").write_text(json.dumps(header | damage))
    with pytest.raises(rq.UserError, match=next(iter(damage))):
        parse_header(tmp_path)
