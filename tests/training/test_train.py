import csv
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from runs import board, differing, eval_f1, manifest, questions, training, weights
from safetensors.torch import load_file

import args
from robustqa.data.records import Answer
from robustqa.models import sources
from robustqa.settings import TrainSettings
from robustqa.training.sampling import one_variant_each


def test_the_courses_flags_keep_their_defaults(monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py", "--do-train", "--train", "--eval"])
    flags = vars(args.train(""))
    expected = {
        "batch_size": "16",
        "num_epochs": "3",
        "lr": "3e-05",
        "num_visuals": "10",
        "seed": "42",
        "save_dir": "save",
        "run_name": "multitask_distilbert",
        "eval_every": "5000",
        "train_datasets": "['squad', 'nat_questions', 'newsqa']",
        "train_dir": "datasets/indomain_train",
        "val_dir": "datasets/indomain_val",
        "eval_datasets": "['race', 'relation_extraction', 'duorc']",
        "eval_dir": "datasets/oodomain_test",
        "sub_file": "",
        "do_eval": "False",
        "visualize_predictions": "False",
        "recompute_features": "False",
    }
    assert {name: str(flags[name]) for name in expected} == expected


@pytest.mark.parametrize("family", ["distilbert", "bert", "roberta"])
def test_an_encoder_learns_the_task_and_writes_the_courses_outputs(script, data, tmp_path, family):
    base = tiny.save_model(tmp_path / "base", family, head="mlm", dropout=0.0)
    script(
        "train.py",
        *training(
            data,
            base,
            tmp_path,
            "--num-epochs",
            "15",
            "--batch-size",
            "8",
            "--no-epoch-eval",
            "--train-datasets",
            "towns",
        ),
    )
    run = tmp_path / "run-01"
    output = script("train.py", "--do-eval", "--save-dir", run, *questions(data, "train", "--sub-file", "a.csv")).stdout
    assert re.search(r"towns +F1 100.00", output) and "goods" in output and eval_f1(output) >= 50
    for name in ("log_train.txt", "log_validation.txt"):
        assert "Eval F1: " in (run / name).read_text()
    assert (
        "Eval F1"
        not in script(
            "train.py", "--do-eval", "--save-dir", run, *questions(data, "test", "--sub-file", "a.csv")
        ).stdout
    )
    header, *rows = csv.reader((run / "test_a.csv").read_text().splitlines())
    assert header == ["Id", "Predicted"] and len(rows) == 14 and rows == sorted(rows)
    assert (run / "validation_a.csv").exists() and (run / "log_test.txt").exists()


def test_a_short_run_is_evaluated_saved_and_tidied(script, data, tiny_qa, tmp_path):
    flags = ["--visualize-predictions", "--num-visuals", "2", "--max-steps", "2", "--do-eval", *questions(data)]
    output = script("train.py", *training(data, tiny_qa, tmp_path, *flags)).stdout
    run = tmp_path / "run-01"
    assert manifest(run)["status"] == "finished" and manifest(run)["results"]["best_step"] == 2
    assert (run / "checkpoint" / "model.safetensors").stat().st_mode == (run / "log_train.txt").stat().st_mode
    assert not (run / "state.safetensors").exists() and "MB" in output and "Reusing" in output
    tags = board(run)
    assert [step for step, _ in tags["train/NLL"]] == [0, 1]
    wanted = {"val/F1", "val/EM", "val_towns/F1", "train/lr", "train/tokens_per_second", "val/2_of_2/text_summary"}
    assert wanted | {"_hparams_/session_start_info"} <= tags.keys()


def test_users_text_stays_text_in_tensorboard(script, tiny_qa, tmp_path):
    item = replace(tiny.examples(1)[0], question="<script>a|b</script>\r\n\r\n# 5% _x_\r=1")
    for split in ("train", "val"):
        tiny.write_dataset(tmp_path / split / "towns", [item])
    script("train.py", *training(tmp_path, tiny_qa, tmp_path, "--train-datasets", "towns", "--visualize-predictions"))
    from tensorboard.plugin_util import markdown_to_safe_html

    page = markdown_to_safe_html(board(tmp_path / "run-01")["val/1_of_1/text_summary"][0][1])
    assert "&lt;script&gt;a|b&lt;/script&gt;" in page and "# 5% _x_" in page


def test_the_best_checkpoint_is_kept_and_patience_stops_the_run(script, data, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path, "--num-epochs", "40", "--eval-every", "1", "--patience", "3"))
    results = manifest(tmp_path / "run-01")["results"]
    scores = [validation["val/F1"] for validation in results["validations"]]
    assert results["best_step"] == 1 + np.argmax(scores) == results["step"] - 3
    again = script("train.py", "--do-eval", "--save-dir", tmp_path / "run-01", "--recompute-features", *questions(data))
    assert eval_f1(again.stdout) == round(max(scores), 2)
    assert len(list((tmp_path / "run-01" / "evaluations").iterdir())) == 1


def test_each_epochs_end_is_evaluated(script, data, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path, "--num-epochs", "2", "--val-datasets", "towns"))
    validations = manifest(tmp_path / "run-01")["results"]["validations"]
    assert [validation["step"] for validation in validations] == [3, 6] and "val_goods/F1" not in validations[0]


def test_accumulation_is_a_larger_batch(script, data, tmp_path):
    model = tiny.save_model(tmp_path / "model", dropout=0.0)
    script("train.py", *training(data, model, tmp_path, "--batch-size", "16"))
    script("train.py", *training(data, model, tmp_path, "--batch-size", "4", "--accumulation", "4"))
    whole, parts = (manifest(tmp_path / name)["results"]["losses"] for name in ("run-01", "run-02"))
    assert parts == pytest.approx(whole, abs=1e-3)


def test_the_rate_warms_up_and_decays():
    linear = TrainSettings(lr=1.0, warmup=0.2, decay="linear")
    assert [linear.rate(step, 10) for step in (0, 1, 2, 6, 9)] == [0.5, 1.0, 1.0, 0.5, 0.125]
    assert TrainSettings(lr=1.0, decay="cosine").rate(5, 10) == pytest.approx(0.5)
    assert TrainSettings().rate(9, 10) == 3e-5
    for decay in ("constant", "linear", "cosine"):
        assert [TrainSettings(lr=1.0, warmup=0.9, decay=decay).rate(step, 2) for step in (0, 1)] == [0.5, 1.0]


def test_one_variant_of_each_question_is_drawn_and_all_get_a_turn():
    first, second, third = tiny.examples(3)
    examples = [first, replace(first, id="v", variant_of=first.id), replace(first, question="Where?"), second]
    draw = one_variant_each([*examples, replace(third, id=second.id)], seed=0)
    epochs = [draw(epoch).tolist() for epoch in range(3)]
    assert sorted(epoch[0] for epoch in epochs) == [0, 1, 2]
    assert all(epoch[1:] == [3, 4] for epoch in epochs)


def test_paraphrases_that_share_an_id_are_all_trained_on_or_drawn_from(script, data, tiny_qa, tmp_path):
    items = [replace(item, question=f"{item.question} {word}") for item in tiny.examples(4) for word in "abc"]
    tiny.write_dataset(tmp_path / "more" / "towns", items)
    flags = training(data, tiny_qa, tmp_path, "--train-dir", tmp_path / "more", "--train-datasets", "towns")
    assert "for 12 steps" in script("train.py", *flags, "--batch-size", "1").stdout
    assert "for 4 steps" in script("train.py", *flags, "--batch-size", "1", "--one-variant").stdout


def test_a_finished_run_is_never_overwritten(script, data, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path))
    before = weights(tmp_path / "run-01")
    script("train.py", *training(data, tiny_qa, tmp_path))
    script("train.py", *training(data, tmp_path / "run-01", tmp_path, "--lr", "1e-2"))
    assert not differing(before, weights(tmp_path / "run-01")) and not differing(before, weights(tmp_path / "run-02"))
    assert differing(before, weights(tmp_path / "run-03"))
    assert manifest(tmp_path / "run-03")["parent"]["run"] == str(tmp_path / "run-01")


def test_reinitialising_touches_the_top_blocks_alone(script, refusal, data, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path))
    trained = weights(tmp_path / "run-01")
    for blocks in "01":
        script("train.py", *training(data, tmp_path / "run-01", tmp_path, "--lr", "0", "--reinit-layers", blocks))
    assert not differing(trained, weights(tmp_path / "run-02"))
    fresh = weights(tmp_path / "run-03")
    assert differing(trained, fresh) == {name for name in fresh if ".layer.1." in name}
    block = "distilbert.transformer.layer.1."
    assert fresh[block + "ffn.lin1.weight"].std() == pytest.approx(0.02, rel=0.1)
    assert not fresh[block + "ffn.lin1.bias"].any() and (fresh[block + "sa_layer_norm.weight"] == 1).all()
    assert "the model has 2" in refusal("train.py", *training(data, tiny_qa, tmp_path, "--reinit-layers", "7"))
    assert not (tmp_path / "run-04").exists()


def test_a_nan_loss_is_never_saved(refusal, data, tiny_qa, tmp_path):
    (tmp_path / "idea.py").write_text(
        "from train import loss as span_loss\n"
        "factors = iter([1, 1, float('nan')])\n"
        "def loss(model, batch):\n    return span_loss(model, batch) * next(factors)\n"
    )
    flags = training(data, tiny_qa, tmp_path, "--loss", f"{tmp_path}/idea.py:loss", "--eval-every", "1")
    assert "keeps the effective batch" in refusal("train.py", *flags)
    assert all(np.isfinite(values).all() for values in weights(tmp_path / "run-01").values())


def test_a_checkpoint_of_the_courses_code_loads(script, data, tiny_qa, tmp_path, monkeypatch):
    checkpoint = tmp_path / "baseline-01" / "checkpoint"
    checkpoint.mkdir(parents=True)
    shutil.copy(tiny_qa / "config.json", checkpoint)
    torch.save(load_file(tiny_qa / "model.safetensors"), checkpoint / "pytorch_model.bin")
    monkeypatch.setitem(sources.BASE_TOKENIZERS, ("distilbert", len(tiny.tokenizer("distilbert"))), str(tiny_qa))
    theirs = script("train.py", "--do-eval", "--save-dir", checkpoint.parent, *questions(data))
    ours = script("train.py", "--do-eval", "--model", tiny_qa, "--save-dir", tmp_path / "ours", *questions(data))
    assert "has no tokenizer" in theirs.stderr and eval_f1(theirs.stdout) == eval_f1(ours.stdout)


def test_held_out_questions_in_the_training_data_are_counted(script, data, tiny_qa, tmp_path):
    tiny.write_dataset(tmp_path / "mixed" / "towns", tiny.examples(15, skip=30))
    flags = ["--train-dir", tmp_path / "mixed", "--train-datasets", "towns", *questions(data, "test")]
    warnings = script("train.py", *training(data, tiny_qa, tmp_path, *flags)).stderr
    assert "4 training question(s) are also in val" in warnings and "5 of the 14 questions in test are also" in warnings
    assert "chance" not in warnings


def test_a_question_whose_answer_fits_no_window_is_named(script, data, tiny_qa, tmp_path):
    first, *others = tiny.examples(4, skip=60)
    passage = "red " * 600 + "port"
    endless = replace(first, context=passage, answers=(Answer(passage, 0),))
    tiny.write_dataset(tmp_path / "long" / "towns", [*others, endless])
    flags = ["--train-dir", tmp_path / "long", "--train-datasets", "towns", "--max-steps", 1]
    warnings = script("train.py", *training(data, tiny_qa, tmp_path, *flags)).stderr
    assert f"1 question(s), such as {first.id!r}, are left out" in warnings


def test_the_labels_decide_the_split_and_rewritten_data_is_read_again(script, tiny_qa, tmp_path):
    flags = ["--do-eval", "--model", tiny_qa, "--save-dir", tmp_path, "--eval-dir", tmp_path / "latest"]
    answers = []
    for context in ("Oslo", "Lima"):
        item = replace(tiny.examples(1)[0], context=context, answers=(tiny.Answer(context, 0),))
        tiny.write_dataset(tmp_path / "latest" / "towns", [item])
        assert eval_f1(script("train.py", *flags, "--eval-datasets", "towns", "--sub-file", "a.csv").stdout) == 100
        answers.append((tmp_path / "validation_a.csv").read_text().split()[-1])
    assert answers == ["towns0,Oslo", "towns0,Lima"]


def test_datasets_with_the_same_ids_are_scored_apart_but_share_no_csv(script, refusal, tiny_qa, tmp_path):
    for name in ("towns", "goods"):
        tiny.write_dataset(tmp_path / "val" / name, [replace(item, id="q") for item in tiny.examples(1, name)])
    flags = ["--do-eval", "--model", tiny_qa, "--save-dir", tmp_path / "out", *questions(tmp_path)]
    assert "'q'" in refusal("train.py", *flags, "--sub-file", "a.csv")
    assert script("train.py", *flags).stdout.count("(1 question)") == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--lr", "fast"], "expected a number"),
        (["--batch-size", "0"], "above 0"),
        (["--train-datasets", "nowhere"], "nowhere"),
        (["--model", "./missing"], "does not exist"),
        (["--max-length", "20"], "--overlap"),
        (["--max-length", "600"], "positions"),
        (["--run-name", "a/b"], "--save-dir"),
        (["--sub-file", "a/b.csv"], "without folders"),
        (["--loss", "missing.py:loss"], "does not exist"),
        (["--train-dir", "TEST"], "nothing to train on"),
        (["--val-dir", "TEST"], "no labels"),
        (["--do-eval", "--eval-dir", "nowhere"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_line_before_any_run_is_made(refusal, data, tiny_qa, tmp_path, flags, cause):
    flags = [data / "test" if flag == "TEST" else flag for flag in flags]
    assert cause in refusal("train.py", *training(data, tiny_qa, tmp_path, *flags))
    assert not list(tmp_path.glob("run*"))


def test_evaluation_refuses_what_cannot_answer(refusal, data, tiny_base, tmp_path):
    assert "holds no model" in refusal("train.py", "--do-eval", "--save-dir", tmp_path, *questions(data))
    flags = ["--do-eval", "--model", tiny_base, "--save-dir", tmp_path, *questions(data)]
    assert "no trained QA head" in refusal("train.py", *flags)
    assert "nothing to do" in refusal("train.py")


def test_freezing_leaves_the_embeddings_and_the_bottom_blocks(script, refusal, data, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path, "--lr", "0"))
    script("train.py", *training(data, tiny_qa, tmp_path, "--freeze-layers", "1"))
    changed = differing(weights(tmp_path / "run-01"), weights(tmp_path / "run-02"))
    assert {"qa_outputs.weight", "distilbert.transformer.layer.1.ffn.lin1.weight"} <= changed
    assert not [name for name in changed if "embeddings" in name or ".layer.0." in name]
    assert "the model has 2" in refusal("train.py", *training(data, tiny_qa, tmp_path, "--freeze-layers", "3"))
    both = training(data, tiny_qa, tmp_path, "--freeze-layers", "2", "--reinit-layers", "1")
    assert "both random and frozen" in refusal("train.py", *both)
