"""prepare.py --download, against a local server only: every command here names it as its --mirror."""

import gzip
import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
from test_prepare import GOOD, contents, make_zip
from test_readers import SHARED

from robustqa.files import downloads, text
from robustqa.files.readers import read_file


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`. Each of `server.faults`, a status or "cut", spoils one reply."""

    def do_GET(self):
        server, wanted = self.server, self.headers["Range"]
        server.requests.append(wanted)
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int) or self.path not in server.files:
            return self.send_error(fault or 404)
        whole = server.files[self.path]
        start = int(wanted[6:-1]) if wanted and server.ranges else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(whole) - start))
        self.end_headers()
        self.wfile.write(whole[start : start + 20] if fault == "cut" else whole[start:])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTQA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests, server.ranges = {}, [], [], True
        server.flags = ["--mirror", f"http://127.0.0.1:{server.server_port}/", "--data-dir", tmp_path / "D"]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish(server, tmp_path):
    def run(collection, files):
        server.files[urlsplit(downloads.ZIPS[collection][0]).path] = make_zip(tmp_path / "zip", files).read_bytes()

    return run


@pytest.fixture
def xquad(publish, server):
    publish("xquad", {"x/xquad.en.json": GOOD})
    return ["prepare.py", "--download", "xquad", *server.flags]


@pytest.fixture
def mrqa(server, monkeypatch):
    sources = []
    for source in downloads.MRQA:
        detected = [{"text": "Oslo", "char_spans": [[0, 3]]}]
        rows = [
            {
                "context": f"Oslo {source.md5} {n}",
                "qas": [
                    {"qid": f"{n}{word}", "question": word, "detected_answers": detected} for word in ("Where", "?")
                ],
            }
            for n in range(200)
        ]
        content = gzip.compress("\n".join(map(json.dumps, [{"header": {}}, *rows])).encode())
        server.files[urlsplit(source.url).path] = content
        sources.append(replace(source, md5=hashlib.md5(content).hexdigest()))
    monkeypatch.setattr(downloads, "MRQA", sources)
    monkeypatch.setattr(downloads, "IN_DOMAIN_QUESTIONS", 300)
    return ["prepare.py", "--download", "mrqa", *server.flags]


def test_mrqa_becomes_the_courses_layout_with_a_warning(script, server, mrqa, tmp_path):
    done = script(*mrqa)
    assert downloads.LEAKAGE in done.stderr
    files = {name: read_file(tmp_path / "D" / name) for name in contents(tmp_path / "D")}
    passages = [passage for examples in files.values() for passage in {example.context for example in examples}]
    assert len(passages) == len(set(passages))
    expected = {}
    for name in ("squad", "newsqa", "nat_questions"):
        expected |= {f"indomain_train/{name}": 300, f"indomain_val/{name}": 400}
    for name in ("race", "relation_extraction", "duorc"):
        expected |= {f"oodomain_train/{name}": 128, f"oodomain_val/{name}": 128, f"oodomain_test/{name}": 144}
    assert {name: len(examples) for name, examples in files.items()} == expected
    assert len(server.requests) == 9


def test_a_wrong_checksum_is_refused_and_not_kept(script, refusal, server, mrqa, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "MRQA", downloads.MRQA[:2])
    path = urlsplit(downloads.MRQA[1].url).path
    right, server.files[path] = server.files[path], b"<html>Sign in</html>"
    assert downloads.MRQA[1].md5 in refusal(*mrqa) and not contents(tmp_path / "D")
    server.files[path] = right
    script(*mrqa)
    assert len(server.requests) == 3  # the first file comes from the cache


def test_the_zipped_collections_get_a_folder_each(script, server, publish, tmp_path):
    publish("xquad", {"x/xquad.en.json": GOOD, "x/CC-BY-SA4.0.txt": b"terms", "x/README.md": b"about"})
    publish("noiseqa", {"n/natural/asr.json": GOOD, "n/synthetic/asr.json": GOOD, "n/run.py": b""})
    publish("mlqa", {f"MLQA_V1/dev/dev-context-de-question-{code}.json": GOOD for code in ("de", "en")})
    script("prepare.py", "--download", "xquad", "noiseqa", "mlqa", *server.flags)
    assert sorted(contents(tmp_path / "D")) == [
        "mlqa/dev-context-de-question-de.json",
        "noiseqa/natural-asr.json",
        "noiseqa/synthetic-asr.json",
        "xquad/CC-BY-SA4.0.txt",
        "xquad/xquad.en.json",
    ]


def test_a_broken_download_resumes_within_a_run_and_in_the_next(script, refusal, server, xquad, tmp_path):
    server.faults = ["cut", 503, 429, "cut"]
    assert "--mirror" in refusal(*xquad) and not contents(tmp_path / "D")
    script(*xquad)
    assert server.requests == [None, "bytes=20-", "bytes=20-", "bytes=20-", "bytes=40-"]
    assert contents(tmp_path / "D") == {"xquad/xquad.en.json": GOOD}


@pytest.mark.parametrize(("ranges", "faults"), [(False, ["cut"]), (True, ["cut", 416])])
def test_a_server_that_will_not_resume_is_read_from_the_start(script, server, xquad, tmp_path, ranges, faults):
    server.ranges, server.faults = ranges, faults
    script(*xquad)
    assert contents(tmp_path / "D") == {"xquad/xquad.en.json": GOOD}


def test_a_page_in_place_of_the_archive_is_refused_and_not_kept(script, refusal, server, xquad):
    right, server.files = server.files, dict.fromkeys(server.files, b"<html>Sign in</html>")
    assert "--mirror" in refusal(*xquad)
    server.files = right
    assert "xquad.en.json" in script(*xquad).stdout


def test_a_missing_or_oversized_file_is_refused_at_once(refusal, server, xquad, monkeypatch):
    server.faults = [404]
    assert "HTTP 404" in refusal(*xquad)
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 10)
    assert "GiB" in refusal(*xquad)
    assert len(server.requests) == 2


def test_a_mirror_must_be_a_web_address(refusal, server, xquad, tmp_path):
    assert str(tmp_path) in refusal(*xquad, "--mirror", tmp_path) and not server.requests


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared/datasets")
def test_mrqas_own_squad_file_passes_its_checksum_and_converts(script, server, tmp_path, monkeypatch):
    [source] = [source for source in downloads.MRQA if (source.split, source.name) == ("dev", "SQuAD")]
    monkeypatch.setattr(downloads, "MRQA", [source])
    server.files[urlsplit(source.url).path] = (SHARED / "mrqa/SQuAD.jsonl.gz").read_bytes()
    out = script("prepare.py", "--download", "mrqa", *server.flags).stdout
    assert "indomain_val/squad 10,507 10,507 2,067" in " ".join(out.split())
