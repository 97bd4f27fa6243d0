import pytest
import tiny
from runs import eval_f1, training

from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.files.fields import ReadSettings
from robustqa.files.readers import read_datasets
from robustqa.inference.reader import Reader
from robustqa.results.evaluations import read_evaluation, saved_evaluations
from robustqa.results.metrics import exact_match, f1


@pytest.mark.parametrize(
    ("language", "prediction", "gold", "expected"),
    [
        ("zh", "北京大学。", "北京", 2 / 3),
        ("zh", "308分", "308 分", 1),
        ("th", "แมวดำ", "แมว", 3 / 4),
        ("ja", "南の港へ", "南の港。", 6 / 7),
        ("ko", "큰 다리에", "큰 다리", 6 / 7),
        ("ko", "《큰 다리》", "큰 다리", 1),
        ("lo", "ແມວດຳ", "ແມວ", 3 / 4),
        ("de", "die Katze", "„Katze“", 1),
        ("de", "the Katze", "Katze", 2 / 3),
        ("es", "¿el gato?", "un gato", 1),
        ("vi", "chiếc xe", "xe", 1),
        ("ar", "\u0627\u0644\u0643\u062a\u0627\u0628", "\u0643\u062a\u0627\u0628", 1),
        ("hi", "दिल्ली।", "दिल्ली", 1),
        ("en", "the “cat”", "cat", 1),
    ],
)
def test_each_languages_rules(language, prediction, gold, expected):
    assert f1(prediction, [gold], language) == pytest.approx(expected)
    assert exact_match(prediction, [gold], language) == (expected == 1)
    assert f1(prediction, [gold]) != pytest.approx(expected)


def test_korean_spacing_costs_the_exact_match_but_no_f1():
    assert (f1("큰다리", ["큰 다리"], "ko"), exact_match("큰다리", ["큰 다리"], "ko")) == (1, 0)


@pytest.mark.parametrize(
    ("language", "text", "rules"),
    [
        ("ja", "南の港へ", "JSQuAD's rules"),
        ("ko", "큰다리에", "KorQuAD's rules"),
        ("zh", "南方港口", "MLQA's rules for zh"),
    ],
)
def test_the_answers_script_chooses_the_rules_and_the_score_names_them(script, tmp_path, language, text, rules):
    tiny.write_dataset(tmp_path / "d.json", [Example("q", "?", text, (Answer(text[:3], 0),))])
    (tmp_path / "a.csv").write_text(f"Id,Predicted\nq,{text}\n", encoding="utf-8")
    command = ["submit.py", tmp_path / "a.csv", "--eval-dir", tmp_path, "--eval-datasets", "d"]
    for done in (script(*command), script(*command, "--language", language.upper())):
        assert eval_f1(done.stdout) == 85.71 and f"by {rules}" in done.stdout


def languages_of(folder, passages, **settings):
    """Each passage's answer is its first two characters."""
    asked = [Example(str(number), "?", text, (Answer(text[:2], 0),)) for number, text in enumerate(passages)]
    tiny.write_dataset(folder / "d.json", asked)
    return [example.language for example in read_datasets(folder, ["d"], settings=ReadSettings(**settings))]


def test_each_language_of_a_mixed_file_has_its_rules_but_a_stray_name_changes_none(tmp_path):
    mixed = ["北京很大", "12个港口", "東京の港", "แมวดำ", "Al lives here"]
    assert languages_of(tmp_path, mixed) == ["zh", "zh", "ja", "th", None]
    assert set(languages_of(tmp_path, ["東京 is Tokyo", *["Al lives here"] * 30])) == {None}
    assert set(languages_of(tmp_path, ["東京都", *["南の港へ"] * 30])) == {"ja"}
    assert languages_of(tmp_path, ["Al lives here"], language="ja") == [None]
    assert languages_of(tmp_path, ["Al wohnt hier"], language="de") == ["de"]


@pytest.mark.parametrize(
    ("code", "text", "right"),
    [
        ("jp", "南の港へ", "ja"),
        ("zh", "南の港へ", "ja"),
        ("kr", "큰다리에", "ko"),
        ("ch", "南方港口", "zh"),
        ("en", "แมวดำ", "th"),
        ("vn", "xe đạp", "vi"),
    ],
)
def test_a_code_that_does_not_fit_is_refused_with_the_right_one(tmp_path, code, text, right):
    with pytest.raises(UserError, match=rf"{code}\b.* {right},"):
        languages_of(tmp_path, [text], language=code)


def test_a_flag_scores_xquad_by_squads_rules(script, tmp_path):
    tiny.write_dataset(tmp_path / "xquad.zh.json", [Example("q", "哪里", "北京大学", (Answer("北京", 0),))])
    (tmp_path / "a.csv").write_text("Id,Predicted\nq,北京大学\n", encoding="utf-8")
    command = ["submit.py", tmp_path / "a.csv", "--eval-dir", tmp_path, "--eval-datasets", "xquad.zh"]
    assert eval_f1(script(*command).stdout) == 66.67
    done = script(*command, "--squad-rules")
    assert eval_f1(done.stdout) == 0 and "by SQuAD's rules" in done.stdout and "--language" not in done.stderr


def test_a_files_name_gives_its_language_and_an_evaluation_keeps_it(script, tiny_qa, tmp_path):
    names = ["xquad.de", "test-context-es-question-en", "xquad-asr-natural"]
    for name in names:
        tiny.write_dataset(tmp_path / f"{name}.json", tiny.examples(1))
    flags = ["--eval-dir", tmp_path, "--eval-datasets", ",".join(names)]
    script("train.py", "--do-eval", "--model", tiny_qa, "--save-dir", tmp_path, *flags)
    kept = read_evaluation(next(iter(saved_evaluations(tmp_path)))).examples
    assert [example.language for example in kept] == ["de", "es", None]


FOREIGN = [
    Example("th", "แมวสีอะไร", "แมวตัวนั้นสีดำ, 2024.", (Answer("สีดำ", 10),), "foreign"),
    Example("ru", "Where?", "Инес живёт в Осло.", (Answer("Осло", 13),), "foreign"),
    Example("zh", "她住在哪里", "Ines lives in Oslo.", (Answer("Oslo", 14),), "foreign"),
]


@pytest.mark.parametrize("example", FOREIGN, ids=lambda example: example.id)
def test_a_reader_refuses_text_that_its_vocabulary_cannot_read(tiny_qa, tmp_path, example):
    reader = Reader(tiny_qa)
    with pytest.raises(UserError, match=r"100%.*xlm-roberta"):
        reader.answer(example.question, example.context)
    with pytest.raises(UserError, match="1 of the 1 texts of foreign"):
        reader.write_answers([(item, {}) for item in [*tiny.examples(40), example]], tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())
    assert reader.answer("Who is 张三?", "The market is busy. 张三 lives in a café in Oslo. 🦉🦉").text
    assert reader.answer("Where?", "Oslo☂").text


@pytest.mark.parametrize("command", ["train", "tapt", "evaluate", "adapt", "tag"])
def test_scripts_refuse_unreadable_text_before_any_work(refusal, data, tiny_qa, tiny_base, tmp_path, command):
    tiny.write_dataset(tmp_path / "data" / "foreign", FOREIGN)
    (tmp_path / "data" / "tagged").write_text("Инес B-PER\nживёт O\n\n", encoding="utf-8")
    save = ["--save-dir", tmp_path / "save"]
    questions = ["--model", tiny_qa, "--eval-dir", tmp_path / "data", "--eval-datasets", "foreign"]
    tagging = ["--task", "ner", "--model", tiny.save_tagger(tmp_path / "tagger"), "--eval-datasets", "tagged"]
    (tmp_path / "corpus").write_text("\n".join(f"แมวสีดำ {number}" for number in range(40)), encoding="utf-8")
    foreign = ["--train-dir", tmp_path / "data", "--train-datasets", "foreign", "--val-datasets", "towns"]
    commands = {
        "train": ["train.py", *training(data, tiny_qa, tmp_path, *foreign)],
        "tapt": ["tapt.py", "--model", tiny_base, "--corpus", tmp_path / "corpus"],
        "evaluate": ["train.py", "--do-eval", *questions],
        "adapt": ["adapt.py", *questions],
        "tag": ["train.py", "--do-eval", *questions, *tagging],
    }
    assert "xlm-roberta" in refusal(*commands[command], *save) and not (tmp_path / "save").exists()
