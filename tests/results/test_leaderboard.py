import csv

import pytest
from tiny import write_submission

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.results import leaderboard

AWKWARD = ["None", "NA", "007", "", '5,000 "net"', "two\nlines", "a\r\nb", "Łódź 東京", "=1+1", "<script>|%_", " x "]
EXAMPLES = [Example(id_, "Where?", "Oslo, Norway or Lima", None, "d") for id_ in ("0012", "b")]
ANSWERS = {("d", "0012"): "Oslo, Norway", ("d", "b"): "Lima"}
CLEAN = 'Id,Predicted\r\n0012,"Oslo, Norway"\r\nb,Lima\r\n'


@pytest.fixture
def check(tmp_path):
    def run(text, encoding="utf-8"):
        (tmp_path / "s.csv").write_bytes(text.encode(encoding))
        return leaderboard.check_submission(tmp_path / "s.csv", EXAMPLES)

    return run


def test_the_file_is_the_courses_byte_for_byte(tmp_path, check):
    write_submission(tmp_path / "out.csv", {"b": "Lima", "0012": "Oslo, Norway"})
    assert (tmp_path / "out.csv").read_bytes() == CLEAN.encode()
    assert check(CLEAN) == leaderboard.Submission(ANSWERS, ())


def test_awkward_answers_and_ids_survive_verbatim(tmp_path):
    answers = {f"{index:04}": answer for index, answer in enumerate(AWKWARD, 12)}
    write_submission(tmp_path / "s.csv", answers)
    with (tmp_path / "s.csv").open(encoding="utf-8", newline="") as file:
        assert dict(list(csv.reader(file))[1:]) == answers
    assert b",=1+1\r\n" in (tmp_path / "s.csv").read_bytes()


@pytest.mark.parametrize(
    ("text", "encoding", "need"),
    [
        ("Id;Predicted\r\n0012;Oslo, Norway\r\nb;Lima\r\n", "utf-8-sig", "commas between the cells, not semicolons"),
        ("Id\tPredicted\r\n0012\tOslo, Norway\r\nb\tLima\r\n", "utf-16", "plain UTF-8"),
        ("Results\n\n" + CLEAN.replace("Id,Predicted", "ID,predicted"), "utf-8", "Id,Predicted as its first line"),
        (',Id,Predicted\n0,0012,"Oslo, Norway"\n1,b,Lima\n', "utf-8", "no other column"),
        (CLEAN + ",\r\n", "utf-8", "no blank rows"),
        ('Id,Predicted\n"0012,""Oslo, Norway"""\nb,Lima\n', "utf-8", "two cells in every row"),
        ('Id,Predicted\nb,Lima\n0012,"Oslo, Norway"\n', "utf-8", "sorted by id"),
        (CLEAN.replace("b,", " b ,"), "utf-8", "no spaces around the ids"),
    ],
)
def test_a_file_saved_again_is_read_the_same_with_a_note(check, text, encoding, need):
    submission = check(text, encoding)
    assert submission.answers == ANSWERS
    assert len(submission.notes) == 1 and need in submission.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Id,Predicted\nb,Lima\n", r"1 row for 2 questions: 1 missing id \('0012'\)"),
        (CLEAN + "z,Riga\r\n", r"1 extra id \('z'\)"),
        (CLEAN + "b,Riga\r\n", r"1 repeated id \('b'\)"),
        ("Id,Predicted\nx,Oslo\ny,Lima\n", "2 missing ids .* 2 extra ids .* another split"),
        (CLEAN.replace("0012", "12"), "turned ids into numbers"),
        (CLEAN.replace('"', ""), "line 2: the row has more cells"),
        (CLEAN[:25], "line 2: the file is cut off"),
        ("0012,Oslo\nb,Lima\n", "starts with Id,Predicted"),
    ],
)
def test_a_wrong_file_is_refused_with_counts_and_examples(check, text, message):
    with pytest.raises(UserError, match=message):
        check(text)


def test_empty_and_rewritten_answers_are_pointed_out(check):
    empty, rewritten = check("Id,Predicted\n0012,\nb,1-Feb\n").notes
    assert "1 empty answer ('0012')" in empty and "do not contain 1 answer ('b')" in rewritten


def test_datasets_with_the_same_ids_cannot_share_a_file():
    with pytest.raises(UserError, match=r"1 repeated id \('b'\) in d and de"):
        leaderboard.check_ids([*EXAMPLES, Example("b", "Wo?", "Lima", None, "de")])
