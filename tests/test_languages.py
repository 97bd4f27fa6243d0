import pytest
import tiny
from runs import eval_f1

from robustqa.data.readers import read_datasets
from robustqa.data.records import Answer, Example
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
def test_a_warning_names_the_language_and_a_score_its_rules(script, tmp_path, language, text, rules):
    tiny.write_dataset(tmp_path / "d.json", [Example("q", "?", text, (Answer(text[:3], 0),))])
    (tmp_path / "a.csv").write_text(f"Id,Predicted\nq,{text}\n", encoding="utf-8")
    command = ["submit.py", tmp_path / "a.csv", "--eval-dir", tmp_path, "--eval-datasets", "d"]
    plain, told = script(*command), script(*command, "--language", language)
    assert (
        eval_f1(plain.stdout) == 0 and "by SQuAD's rules" in plain.stdout and f"--language {language}" in plain.stderr
    )
    assert eval_f1(told.stdout) == 85.71 and f"by {rules}" in told.stdout and "--language" not in told.stderr


def test_a_flag_scores_xquad_by_squads_rules(script, tmp_path):
    tiny.write_dataset(tmp_path / "xquad.zh.json", [Example("q", "哪里", "北京大学", (Answer("北京", 0),))])
    (tmp_path / "a.csv").write_text("Id,Predicted\nq,北京大学\n", encoding="utf-8")
    command = ["submit.py", tmp_path / "a.csv", "--eval-dir", tmp_path, "--eval-datasets", "xquad.zh"]
    assert eval_f1(script(*command).stdout) == 66.67
    done = script(*command, "--squad-rules")
    assert eval_f1(done.stdout) == 0 and "by SQuAD's rules" in done.stdout and "--language" not in done.stderr


def test_the_language_comes_from_the_flag_or_the_files_name(script, tiny_qa, tmp_path):
    names = ["xquad.zh", "test-context-zh-question-zh", "xquad-asr-natural"]
    for name in names:
        tiny.write_dataset(tmp_path / f"{name}.json", [Example("q", "哪里", "北京大学", (Answer("北京", 0),))])
    assert [example.language for example in read_datasets(tmp_path, names)] == ["zh", "zh", None]

    (tmp_path / "a.csv").write_text("Id,Predicted\nq,北京大学\n", encoding="utf-8")
    flags = ["--eval-dir", tmp_path, "--eval-datasets", names[2]]
    assert eval_f1(script("submit.py", tmp_path / "a.csv", *flags).stdout) == 0
    assert eval_f1(script("submit.py", tmp_path / "a.csv", *flags, "--language", "zh").stdout) == 66.67
    script("train.py", "--do-eval", "--model", tiny_qa, "--save-dir", tmp_path, *flags, "--language", "ZH")
    assert read_evaluation(next(iter(saved_evaluations(tmp_path)))).examples[0].language == "zh"
