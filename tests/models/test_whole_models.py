"""A model answers whole, or is refused: from a folder, from a hub that fails, and offline."""

import hashlib
import json
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tiny
import torch
import transformers
from huggingface_hub import HfApi, constants
from runs import training
from safetensors.torch import load_file, save_file

import robustqa as rq
from robustqa.inference import evaluate
from robustqa.models import sources
from robustqa.models.loading import load_trained, save_model
from robustqa.models.sources import HAS_ANSWERING, missing_file
from robustqa.results.calibration import Answering, read_answering
from robustqa.results.evaluations import saved_evaluations
from robustqa.storage import write_versioned

NAME = "someone/reader"


class Files(BaseHTTPRequestHandler):
    """Serves the server's `folder` as any model, but for the files in its `failing`."""

    def do_HEAD(self):
        file = self.server.folder / self.path.rpartition("/resolve/")[2].partition("/")[2]
        status = self.server.failing.get(file.name, 200 if file.is_file() else 404)
        self.content = file.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(self.content)))
        if status == 200:  # like a mirror, it gives no reason with a 404
            self.send_header("ETag", hashlib.sha256(self.content).hexdigest())
            self.send_header("X-Repo-Commit", self.server.commit)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_hub(tiny_qa, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.folder, server.failing, server.commit = shutil.copytree(tiny_qa, tmp_path / "served"), {}, "a" * 40
        server.cached = tmp_path / "cache" / "models--someone--reader" / "snapshots" / server.commit
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        monkeypatch.setattr("transformers.utils.hub._hf_api", HfApi(address), raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client waits between its tries
        sources.set_up_client.cache_clear()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def evaluation(data, model, save_dir):
    places = ["--model", model, "--save-dir", save_dir, "--eval-dir", data / "val", "--eval-datasets", "towns"]
    return ["train.py", "--do-eval", *places, "--sub-file", "a.csv"]


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("file", "status"),
    [("tokenizer.json", 429), ("tokenizer_config.json", 503), ("answering.json", 503), ("model.safetensors", 403)],
)
def test_a_file_that_the_hub_fails_to_give_is_named(mock_hub, refusal, data, tmp_path, file, status):
    mock_hub.failing[file] = status
    line = refusal(*evaluation(data, NAME, tmp_path / "save"))
    assert file in line and str(status) in line
    assert not saved_evaluations(tmp_path / "save") and not (mock_hub.cached / "model.safetensors").exists()


@pytest.mark.parametrize("family", ["distilbert", "roberta"])
def test_offline_a_whole_download_answers_and_a_part_is_refused(mock_hub, monkeypatch, family):
    tiny.save_model(mock_hub.folder, family)
    asked = "Where does Ines live?", "Ines lives in Oslo."
    online = rq.Reader(NAME).answer(*asked)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert rq.Reader(NAME).answer(*asked) == online
    (mock_hub.cached / "tokenizer.json").unlink()
    with pytest.raises(rq.UserError, match=r"tokenizer\.json"):
        rq.Reader(NAME)


def test_an_export_on_the_hub_abstains_or_is_refused(mock_hub, monkeypatch):
    Answering(rq.Decoding(null_threshold=-100.0)).save(mock_hub.folder)
    edit_config(mock_hub.folder, **{HAS_ANSWERING: True})
    assert rq.Reader(NAME).answer("Who?", "Ines lives in Oslo.").text == ""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (mock_hub.cached / "answering.json").unlink()
    with pytest.raises(rq.UserError, match=r"answering\.json"):
        rq.Reader(NAME)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_hub_models_saved_logits_serve_only_the_tokenizer_that_made_them(
    mock_hub, script, data, tmp_path, monkeypatch, is_recorded
):
    passes, fill = [], evaluate.fill_outputs
    monkeypatch.setattr(evaluate, "fill_outputs", lambda *given: passes.append(fill(*given)))

    def evaluate_again():
        for folder, header in [] if is_recorded else saved_evaluations(tmp_path / "save").items():
            del header["system"]["sources"][0]["tokenizer"]  # as the earlier releases stored it
            write_versioned(folder / "evaluation.json", 1, header)
        script(*evaluation(data, NAME, tmp_path / "save"))

    script(*evaluation(data, NAME, tmp_path / "save"))
    evaluate_again()
    assert len(passes) == 1

    digest, words = rq.find_model(NAME).digest, tiny.tokenizer("bert").get_vocab()
    words["lives"], words["market"] = words["market"], words["lives"]
    transformers.DistilBertTokenizer(vocab=words).save_pretrained(mock_hub.folder)
    mock_hub.commit = "b" * 40
    evaluate_again()
    assert len(passes) == 2 and rq.find_model(NAME).digest == digest


def test_bin_weights_start_no_conversion(mock_hub, monkeypatch):
    weights = mock_hub.folder / "model.safetensors"
    torch.save(load_file(weights), mock_hub.folder / "pytorch_model.bin")
    weights.unlink()
    started = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *given, **_: started.append(given))
    monkeypatch.setattr("transformers.modeling_utils.has_file", lambda *_, **__: False)
    assert not load_trained(rq.find_model(NAME)).fresh and not started


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"])
def test_a_checkpoints_missing_file_is_named(refusal, data, tiny_qa, tmp_path, file):
    checkpoint = shutil.copytree(tiny_qa, tmp_path / "run-01" / "checkpoint")
    (tmp_path / "run-01" / "manifest.json").write_text("{}")
    assert missing_file(checkpoint) is None
    (checkpoint / file).unlink()
    assert missing_file(checkpoint) == checkpoint / file
    assert str(checkpoint / file) in refusal(*evaluation(data, tmp_path / "run-01", tmp_path))


def test_a_tokenizer_that_is_not_the_models_own_is_refused(tmp_path):
    folder = tiny.save_model(tmp_path)
    transformers.BertTokenizer().save_pretrained(folder)
    with pytest.raises(rq.UserError, match=r"tokenizer\.json"):
        load_trained(rq.find_model(folder))

    cased = tiny.tokenizer("bert").get_vocab()
    cased["The"] = cased.pop("kiln")
    transformers.BertTokenizer(vocab=cased, do_lower_case=False).save_pretrained(folder)
    assert load_trained(rq.find_model(folder)).tokenizer.tokenize("The") == ["The"]
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(rq.UserError, match=r"tokenizer_config\.json"):
        load_trained(rq.find_model(folder))


def with_weights(model, folder, trained_as, *names):
    shutil.copytree(model, folder)
    save_file(
        load_file(model / "model.safetensors") | {name: torch.ones(2) for name in names}, folder / "model.safetensors"
    )
    edit_config(folder, architectures=[trained_as])
    return rq.find_model(folder)


@pytest.mark.parametrize("trained_as", ["GatedReader", "DistilBertForQuestionAnswering"])
def test_a_trained_layer_is_never_dropped_but_a_spare_head_is(tiny_qa, tmp_path, trained_as):
    spare = "vocab_projector.bias", "vocab_transform.weight", "discriminator.0.weight", "domain_classifier.bias"
    assert not load_trained(with_weights(tiny_qa, tmp_path / "spare", trained_as, *spare)).fresh
    with pytest.raises(rq.UserError, match=rf"{trained_as}.*: domain_adapter\.weight, gate\.weight\. "):
        load_trained(with_weights(tiny_qa, tmp_path / "m", trained_as, *spare, "gate.weight", "domain_adapter.weight"))


@pytest.mark.parametrize(
    "left_over", [{"output_attentions": True, "output_hidden_states": True}, {"return_dict": False, "num_beams": 4}]
)
def test_settings_left_over_in_a_config_do_not_stop_a_training(script, data, tiny_qa, tmp_path, left_over):
    edit_config(shutil.copytree(tiny_qa, tmp_path / "model"), **left_over)
    script("train.py", *training(data, tmp_path / "model", tmp_path, "--max-steps", "1"))
    assert not load_trained(rq.find_model(tmp_path / "run-01")).fresh


def test_a_saved_distilberts_tokenizer_gives_only_what_the_model_takes(tiny_qa, tmp_path):
    folder = shutil.copytree(tiny_qa, tmp_path / "published")
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true}')  # as the published models have it
    assert "token_type_ids" in transformers.AutoTokenizer.from_pretrained(folder)("a", "b")
    loaded = load_trained(rq.find_model(folder))
    save_model(loaded.model, loaded.tokenizer, tmp_path / "saved")
    for tokenizer in (loaded.tokenizer, transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")):
        assert set(tokenizer("a", "b")) == {"input_ids", "attention_mask"}


def test_a_fit_on_unanswerable_questions_makes_a_model_abstain_unless_it_must_answer(tmp_path):
    folder = tiny.save_model(tmp_path)
    labelled = [replace(item, answers=()) if at % 2 else item for at, item in enumerate(tiny.examples(40))]
    for abstain in (False, None):
        rq.Reader(folder, abstain=abstain).calibrate(labelled)
        assert read_answering(folder / "answering.json").decoding.abstains == (abstain is None)
