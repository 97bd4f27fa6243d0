import csv
import json

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from runs import eval_f1

from robustqa.errors import UserError
from robustqa.ner.conll import Entity, Sentence, bio, entities, read_conll
from robustqa.ner.tagger import make_rows
from robustqa.ner.tagging import Tagging, entity_score, read_tagging, save_tagging
from robustqa.results.evaluations import System, saved_evaluations
from robustqa.storage import file_digest

TOKENIZERS = {family: tiny.tokenizer(family) for family in ("bert", "roberta", "xlm-roberta")}
TAGS = st.lists(st.sampled_from(["O", "B-A", "I-A", "E-A", "S-A", "B-B", "I-B"]), max_size=12)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Zoë B-PER\nsails O\n\nOslo B-LOC", "utf-8"),
        ("-DOCSTART- -X- -X- O\n\nZoë NNP B-NP B-PER\nsails VBZ B-VP O\n\n\nOslo NNP B-NP B-LOC\n\n", "utf-8-sig"),
        ('# text = le café près de la fenêtre\n"Zoë"\t"B-PER"\n"sails"\t"O"\n\n"Oslo"\t"B-LOC"', "cp1252"),
        ("# id = 1\r\nZoë\tb-PER \r\n sails  o\r\n\t\r\nOslo\tB-LOC\t\r\n", "utf-16"),
    ],
)
def test_conll_files_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "a.conll.txt").write_bytes(text.encode(encoding))
    expected = [Sentence(("Zoë", "sails"), ("B-PER", "O"), "a", "1"), Sentence(("Oslo",), ("B-LOC",), "a", "2")]
    assert read_conll(tmp_path / "a.conll.txt") == expected


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("# sent_id = 1\n# text = Vitamin B-12\n1\tPort\tB-LOC\n2\tEllen\tI-LOC\n3\tsleeps\tO\n", ""),
        ("0 Port B-LOC - ann\n1 Ellen I-LOC - ann\n2 sleeps O - ann\n", ""),
        ("#\tsource\t[2009]\n1\tPort\tB-LOC\tO\n2\tEllen\tI-LOC\tO\n3\tsleeps\tO\tO\n", ""),
        ("1\tPort\tB-LOC\tO\n2\tEllen\tI-LOC\tB-PER\n3\tsleeps\tO\tO\n", "column 4"),
        ("doc7 0 Port NNP B-LOC\ndoc7 1 Ellen NNP I-LOC\ndoc7 2 sleeps VBZ O\n", ""),
        ("Port NNP B-NP LOC\nEllen NNP I-NP LOC\nsleeps VBZ B-VP O\n", ""),
        ("Word\tTag\nPort\tLOC\nEllen\tLOC\nsleeps\tO\n", ""),
        ("Port B_LOC\nEllen I_LOC\nsleeps O\n", ""),
        ("Port LOC-B\nEllen LOC-I\nsleeps O\n", ""),
        ("Port B-LOC\nEllen M-LOC\nsleeps O\n", ""),
        ("Port\tB-LOC\nEllen\tI-LOC\n \tO\nsleeps\tO\n", "line 3"),
        ("Port B-LOC\nEllen I-LOC\n  O\n  O\nsleeps O\n", "line 3"),
        ("1\tPort\tB-LOC\n2\tEllen\tI-LOC\n3\t\tO\n4\tsleeps\tO\n", "line 3"),
        ("1\tPort\tNNP\tB-LOC\n2\tEllen\t\tI-LOC\n3\tsleeps\tVBZ\tO\n", ""),
        ("1\tPort\tB-LOC\n\tEllen\tI-LOC\n3\tsleeps\tO\n", ""),
        ("Port NNP B-LOC\nEllen I-LOC\nsleeps VBZ O\n", "line 2"),
    ],
)
def test_the_words_and_tags_are_found_in_any_columns_and_style(tmp_path, caplog, text, warning):
    (tmp_path / "a").write_text(text)
    [sentence] = read_conll(tmp_path / "a")
    assert sentence.words == ("Port", "Ellen", "sleeps") and entities(sentence.tags) == [Entity("LOC", 0, 2)]
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


@pytest.mark.parametrize(
    ("text", "words", "tags"),
    [
        ("Port Ellen B-LOC\nLas Palmas B-LOC\nmet O\n", ("Port Ellen", "Las Palmas", "met"), ("B-LOC", "B-LOC", "O")),
        ("Berth -X- _ B-Quay side\nis -X- _ O\n", ("Berth", "is"), ("B-Quay side", "O")),
        ("1 B-YEAR\n2 O\n", ("1", "2"), ("B-YEAR", "O")),
        ("gout B\nhurts O\n", ("gout", "hurts"), ("B-ENTITY", "O")),
        ("1\tOslo\n2\tsleeps\n", ("Oslo", "sleeps"), None),
    ],
)
def test_spaces_and_numbers_stay_in_their_word_or_type(tmp_path, text, words, tags):
    (tmp_path / "a").write_text(text)
    assert read_conll(tmp_path / "a") == [Sentence(words, tags, "a", "1")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n\n", "no sentences|empty"),
        ("a O\nb\n", "line 2"),
        ('{"data": []}', "CoNLL"),
        ("a,O\nb,B-LOC", "tabs or spaces"),
        ("token;label\nOslo;B-LOC\nsleeps;O\n", "tabs or spaces"),
        ("Oslo, B-LOC\nsleeps, O\n", "tabs or spaces"),
        ("Oslo,3\nsleeps,0\nnow,0\n", "tabs or spaces"),
        ('{"tokens":["Oslo"],"ner_tags":[3]}\n', "JSON"),
        ("Oslo B-LOC\nsleeps O\nnow LOC\n", "line 3"),
        ("1 Port B-LOC\nEllen I-LOC\n3 sleeps O\n4 now O\n", "line 2"),
        ("1 Port NNP B-LOC\nEllen NNP I-LOC\n3 sleeps VBZ O\n", "line 2"),
        ("1 Port NNP B-LOC\n2 NNP I-LOC\n3 sleeps VBZ O\n", "line 2"),
        ("1\tPort\tB-LOC\tO\n2\tEllen\tI-LOC\tO\tO\n3\tsleeps\tO\tO\n", "line 2"),
        ("Oslo NNP\nsleeps VBZ\n", "line 1"),
        ("Oslo NNP B-NP B-LOC\nsleeps VBZ B-VP O\nnow RB B-ADVP 0\n", "line 3"),
    ],
)
def test_other_files_are_refused(tmp_path, text, cause):
    (tmp_path / "a").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_conll(tmp_path / "a")


@given(
    st.lists(st.sampled_from(["a", "#", "O", "B-X", "-DOCSTART-", " ", "\t", "\n", "\r", "\xa0", "\x85"]), max_size=25)
)
def test_any_text_gives_sentences_or_one_line(tmp_path, parts):
    (tmp_path / "a").write_bytes("".join(parts).encode())
    try:
        sentences = read_conll(tmp_path / "a")
    except UserError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert sentences and all(
            all(item.words) and len(item.tags or item.words) == len(item.words) for item in sentences
        )


def test_entities_follow_conllevals_rules():
    assert entity_score([(["O", "B-LOC", "I-LOC"], ["O", "I-LOC", "I-LOC"])]).f1 == 100
    tags = ["I-A", "B-A", "I-B", "E-B", "I-B", "S-B", "O", "I-creative-work"]
    spans = [("A", 0, 1), ("A", 1, 2), ("B", 2, 4), ("B", 4, 5), ("B", 5, 6), ("creative-work", 7, 8)]
    assert entities(tags) == [Entity(*span) for span in spans]
    score = entity_score([(["B-A", "I-A", "B-B"], ["B-A", "O", "B-B"]), (["B-A"], ["O"]), (["O"], ["O"])])
    assert (score.f1, score.em) == pytest.approx((40, 100 / 3))  # precision 1/2, recall 1/3


@given(TAGS)
def test_bio_keeps_the_entities(tags):
    assert entities(bio(entities(tags), len(tags))) == entities(tags)


@given(
    st.sampled_from(list(TOKENIZERS)),
    st.lists(st.sampled_from(["Oslo", "\u200b", "x" * 30, "a.b"]), min_size=1),
    st.integers(3, 40),
)
def test_no_word_is_lost_in_a_sentence_longer_than_the_window(family, words, length):
    rows = make_rows([Sentence(tuple(words), None)] * 2, TOKENIZERS[family], length)
    batch = rows.batch(np.arange(len(rows.ids)))
    assert rows.lengths.max() <= length and batch.targets["words"].sum() == 2 * len(words)
    firsts = batch.inputs["input_ids"][batch.targets["words"].bool()].tolist()
    oslo = TOKENIZERS[family](" Oslo", add_special_tokens=False)["input_ids"][0]
    assert [token == oslo for token in firsts] == [word == "Oslo" for word in words * 2]


@pytest.fixture(scope="module")
def folder(script, tiny_base, tmp_path_factory):
    """`train` and `dev` files, and the tagger `run-01`."""
    folder = tmp_path_factory.mktemp("ner")
    tiny.write_sentences(folder / "train.conll", 100)
    tiny.write_sentences(folder / "dev.conll", 40, skip=100)
    script("train.py", *learning(folder, tiny_base, folder), "--lr", "1e-2", "--num-epochs", "4")
    return folder


def learning(folder, model, save_dir, train="train"):
    data = ["--train-dir", folder, "--val-dir", folder, "--train-datasets", train, "--val-datasets", train]
    return ["--do-train", "--task", "ner", "--model", model, "--save-dir", save_dir, "--run-name", "run", *data]


def tagging(folder, save_dir, name="dev"):
    return [
        "--task",
        "ner",
        "--model",
        folder / "run-01",
        "--save-dir",
        save_dir,
        "--eval-dir",
        folder,
        "--eval-datasets",
        name,
    ]


def test_a_tagger_learns_and_writes_tagged_output(script, folder, tmp_path):
    output = script("train.py", "--do-eval", *tagging(folder, tmp_path), "--sub-file", "a.txt").stdout
    assert eval_f1(output) == 100 and read_tagging(next(iter(saved_evaluations(tmp_path)))).by_kind["LOC"] == {
        "f1": 100,
        "entities": 40,
    }
    assert "Port\tB-LOC\tB-LOC\n" in (tmp_path / "validation_a.txt").read_text()

    (folder / "raw").write_text("Ines\nlives\nin\nPort\nOslo\n")
    assert (
        "Eval F1"
        not in script("train.py", "--do-eval", *tagging(folder, tmp_path, "raw"), "--sub-file", "a.txt").stdout
    )
    assert read_conll(tmp_path / "test_a.txt")[0].tags == ("B-PER", "O", "O", "B-LOC", "I-LOC")


@pytest.mark.parametrize("method", ["pcl", "tent", "eata", "oil"])
def test_every_method_adapts_a_tagger(script, folder, tmp_path, method):
    def logits(*flags):
        result = script("adapt.py", *tagging(folder, tmp_path), "--method", method, *flags)
        return result, read_tagging(next(iter(saved_evaluations(tmp_path))))

    (_, still), (result, moved) = logits("--lr", "0"), logits()
    plain = read_tagging(next(iter(saved_evaluations(tmp_path / "source")))).logits
    assert still.logits == pytest.approx(plain, abs=1e-4) and not np.array_equal(moved.logits, still.logits)
    assert (moved.system.settings["lr"], moved.system.settings["batch_size"]) == (5e-5, 16)
    assert eval_f1(result.stdout) == 100
    collapsed, fallen = logits("--lr", "10")
    assert "collapsed" in collapsed.stderr and fallen.logits == pytest.approx(plain, abs=1e-4)


def test_saved_tags_are_reused_only_for_the_same_words(script, refusal, folder, tmp_path):
    def evaluate(text, run=script):
        (tmp_path / "dev").write_text(text)
        return run("train.py", "--do-eval", *tagging(folder, tmp_path), "--eval-dir", tmp_path)

    first, relabelled = (evaluate(f"Ines\t{tag}\nlives\tO\nin\tO\n").stdout for tag in ("B-PER", "B-LOC"))
    assert "Reusing" not in first and eval_f1(first) == 100
    assert "Reusing" in relabelled and eval_f1(relabelled) == 0
    assert "person" in evaluate("Ines\tB-person\nlives\tO\nin\tO\n", refusal)
    evaluate("Ines lives\tB-PER\nin\tO\n")  # the same text, cut into other words
    assert len(read_tagging(next(iter(saved_evaluations(tmp_path)))).logits) == 2


def test_flags_override_the_defaults_for_tagging(script, folder, tmp_path):
    def settings(*flags):
        script("adapt.py", *tagging(folder, tmp_path), *flags)
        return next(iter(saved_evaluations(tmp_path).values()))["system"]["settings"]

    assert settings()["options"] == {"dropout": 0.1, "noise": 1.0, "loss": "paper"}
    given = settings("--dropout", "0", "--batch-size", "20")
    assert (given["options"]["dropout"], given["batch_size"], given["lr"]) == (0, 20, 5e-5)
    eata = settings("--method", "eata", "--fisher-data", folder / "train.conll")
    assert eata["fisher_data"] == file_digest(folder / "train.conll")


def test_tag_sets_that_differ_get_a_clear_message(script, refusal, folder, tiny_qa, tmp_path):
    (folder / "other").write_text("Ines B-person\nsells O\ntea B-product\n")
    assert "person, product" in refusal("adapt.py", *tagging(folder, tmp_path, "other"))
    flags = learning(folder, folder / "run-01", tmp_path, "other")
    assert "--new-head" in refusal("train.py", *flags)
    script("train.py", *flags, "--new-head", "--max-steps", "1")
    config = json.loads((tmp_path / "run-01/checkpoint/config.json").read_text())
    assert list(config["id2label"].values()) == ["O", "B-person", "I-person", "B-product", "I-product"]
    assert "--task ner" in refusal("adapt.py", *tagging(folder, tmp_path), "--model", tiny_qa)


def test_the_shifts_change_entities_and_context_apart(script, folder, tiny_base, tmp_path):
    (tmp_path / "pool").write_text("Mira B-PER\nRua I-PER\n\nRiga I-LOC\n")
    script("shift.py", folder / "dev.conll", "--out-dir", tmp_path, "--model", tiny_base, "--pool", tmp_path / "pool")

    def parts(path):
        sentences = read_conll(path)
        named = [
            (found.kind, *item.words[found.start : found.end]) for item in sentences for found in entities(item.tags)
        ]
        return named, [
            word for item in sentences for word, tag in zip(item.words, item.tags, strict=True) if tag == "O"
        ]

    (names, others), entity, context, full = map(
        parts, [folder / "dev.conll", *(tmp_path / f"dev-{name}.txt" for name in ("entity", "context", "full"))]
    )
    assert entity == ([("PER", "Mira", "Rua"), ("LOC", "Riga")] * 40, others)
    assert context[0] == names and sum(new != old for new, old in zip(context[1], others, strict=True)) == 3 * 40
    assert full == (entity[0], context[1])


def test_the_report_scores_taggers_and_counts_their_changes(script, tmp_path):
    sentences = [Sentence(("a", "b"), ("B-A", "O"), "news", str(number)) for number in range(40)]
    for name, found in (("baseline", range(20)), ("better", range(5, 40))):
        logits = np.array([[[0, 1] if number in found else [1, 0], [1, 0]] for number in range(40)], np.float32)
        system = System("model", {}, [{"name": name, "run": None, "digest": name}])
        save_tagging(Tagging(system, sentences, ["O", "B-A"], logits.reshape(-1, 2)), tmp_path / name)
    script("report.py", "--save-dir", tmp_path)

    def row(table):
        return list(
            csv.DictReader(next(tmp_path.glob(f"report/tables/*-{table}.csv")).read_text("utf-8-sig").splitlines())
        )[1]

    scores = list(row("scores").values())
    f1, low, high, gain, least = map(float, scores[1:6])
    assert (
        (f1, gain) == pytest.approx((7000 / 75, 7000 / 75 - 4000 / 60), abs=0.01) and 80 < low < f1 < high and least > 0
    )
    assert [float(value) for value in list(row("entities").values())[1:]] == [93.33, 5, 20]
