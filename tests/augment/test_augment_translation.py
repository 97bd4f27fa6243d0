"""Back translation, against a mock of Google's service and tiny local models."""

# ruff: noqa: F811
import json

import httpx
import pytest
import tiny
from fake_google import QUESTION, RETURNS, service, translation  # noqa: F401  (service is a fixture)
from tiny_translator import save_translator

from robustqa.augment import translators
from robustqa.augment.backtranslation import keeps_meaning
from robustqa.augment.methods import AugmentSettings, make_variants
from robustqa.augment.translators import round_trip
from robustqa.errors import UserError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTQA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "translations"


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    return save_translator(tmp_path_factory.mktemp("marian"))


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    import transformers

    folder, words = tmp_path_factory.mktemp("t5"), tiny.tokenizer("distilbert")
    shape = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(words), decoder_start_token_id=0, **shape)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def translate(texts=(QUESTION,), languages=("de",), **settings):
    return make_variants(texts, AugmentSettings("backtranslation", languages=languages, **settings))


def test_ten_pivots_give_the_paraphrases_and_neither_copies_nor_other_questions(service):
    assert translate([QUESTION, "1984?"], languages=None) == {QUESTION: [RETURNS["fr"], RETURNS["de"]], "1984?": []}
    assert len(service.requests) == 20 and len({target for _, _, target in service.requests} - {"en"}) == 10


def test_nothing_is_asked_twice(service, cache):
    first = translate()
    assert translate(seed=1) == first and len(service.requests) == 2
    assert [json.loads(file.read_text())["format_version"] for file in cache.glob("*.json")] == [1, 1]


def refuse(text, target):
    raise httpx.ConnectError("no route")


FAULTS = {
    "429": lambda text, target: httpx.Response(429),
    "500": lambda text, target: httpx.Response(500),
    "Expecting value": lambda text, target: httpx.Response(200, text="<html>Are you a robot?</html>"),
    "untranslated": lambda text, target: translation(text),
    "no route": refuse,
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_failing_service_is_retried_with_back_off_and_poisons_nothing(service, cause):
    service.fault = FAULTS[cause]
    with pytest.raises(UserError, match=f"{cause}.*--translation-models"):
        translate()
    assert service.pauses == [2, 4, 8, 16, 32]
    service.fault = lambda text, target: None
    assert translate() == {QUESTION: [RETURNS["de"]]}


def test_a_short_throttle_costs_only_pauses(service):
    service.fault = lambda text, target: httpx.Response(429) if len(service.requests) <= 2 else None
    assert translate() == {QUESTION: [RETURNS["de"]]}
    assert service.pauses == [2, 4]


def test_finished_work_survives_a_failure(service):
    texts = [f"Who sold {number} goats?" for number in range(7)]
    service.fault = lambda text, target: httpx.Response(429) if text == texts[5] else None
    with pytest.raises(UserError):
        translate(texts)
    service.fault, service.requests = lambda text, target: None, []
    translate(texts)
    assert [text for text, source, _ in service.requests if source == "en"] == [texts[5]]


def test_a_name_may_come_back_unchanged_and_a_huge_text_is_not_sent(service):
    service.fault = lambda text, target: translation(text) if text == "Ines?" else None
    found = translate(["Ines?", "word " * 2000])
    assert list(found.values()) == [[], []] and service.pauses == []
    assert len(service.requests) == 2  # the name, and the sentence that shows the service to be working


@pytest.mark.parametrize(
    "content, message",
    [("{", "damaged"), ('{"format_version": 1, "translations": [1]}', "damaged"), ('{"format_version": 2}', "Upgrade")],
)
def test_an_unreadable_cache_is_named(cache, content, message):
    translate()
    for file in cache.glob("*.json"):
        file.write_text(content)
    with pytest.raises(UserError, match=f"translations.*json.*{message}"):
        translate()


def test_textaugment_lower_cases_and_filters_nothing(service):
    assert translate(languages=["es"], engine="textaugment") == {QUESTION: [RETURNS["es"]]}
    assert service.requests[0] == (QUESTION.lower(), "en", "es")


def test_textaugment_does_not_take_a_throttled_return_for_english(service):
    service.fault = lambda text, target: httpx.Response(429) if target == "en" else None
    with pytest.raises(UserError, match="429"):
        translate(engine="textaugment")


@pytest.mark.parametrize(
    "variant, kept",
    [
        ("Who did not purchase the ten large films from Ines in 1984?", True),
        ("Who didn't buy the 10 big movies from Ines in 1984?", True),
        ("In 1984, who did not buy the ten large films from Ines?", True),
        ("Why did not buy the ten large films from Ines in 1984?", False),
        ("Who did buy the ten large films from Ines in 1984?", False),
        ("Who did not buy the ten large films from Agnes in 1984?", False),
        ("Who did not buy the ten large films from Ines Rua in 1984?", False),
        ("Who did not buy the ten large films from Ines in 1948?", False),
        ("Who did not buy the two large films from Ines in 1984?", False),
        ("Who did not buy the ten small films from Ines in 1984?", False),
        ("Who did not buy the ten films from Ines in 1984?", False),
        ("Who did not buy the ten riesigen films from Ines in 1984?", False),
        ("Who did not eat the ten large cakes from Ines in 1984?", False),
        ("", False),
    ],
)
def test_the_meaning_filter(variant, kept):
    assert keeps_meaning("Who did not buy the ten large films from Ines in 1984?", variant) == kept


def test_how_many_is_not_how_long():
    assert not keeps_meaning("How many did Ines wait for?", "How long did Ines wait for?")


def test_marian_translates_a_batch_as_it_does_each_text_and_only_once(marian, monkeypatch):
    texts = [example.context for example in tiny.examples(3)]
    (route,) = translators.local_routes([f"{marian},{marian}"], None)
    together = dict(route[0].translate([*texts, "word " * 300]))
    assert together.pop("word " * 300) == ""
    for text in texts:  # a longer neighbour gives a text that never ends more room to go on
        ((_, alone),) = route[0].translate([text])
        assert alone and together[text].startswith(alone)
    returned = round_trip(texts, route)
    assert returned
    monkeypatch.setattr(translators, "_load", lambda *names: pytest.fail("a model was loaded again"))
    assert round_trip(texts, route) == returned


def test_t5_is_told_each_of_its_three_pivots(t5, script, data, tmp_path, cache, service):
    flags = ["--train-dir", data / "train", "--train-datasets", "towns", "--out-dir", tmp_path / "out"]
    shown = script("aug.py", "--method", "backtranslation", "--translation-models", f"{t5},{t5}", *flags).stdout
    assert "Pivot 3 of 3, English to Romanian" in shown and service.requests == []
    directions = {json.loads(file.read_text())["translator"] for file in cache.glob("*.json")}
    assert directions >= {"English to German", "English to French", "English to Romanian"}


def test_nonsense_from_a_model_leaves_the_originals_and_a_warning(marian, script, data, tmp_path):
    flags = ["--train-dir", data / "train", "--train-datasets", "towns", "--out-dir", tmp_path / "out"]
    result = script("aug.py", "--method", "backtranslation", "--translation-models", f"{marian},{marian}", *flags)
    assert "24 questions + 0 variants" in result.stdout and "changed no question" in result.stderr
    assert (tmp_path / "out" / "towns").is_file()


@pytest.mark.parametrize(
    "models, languages, message",
    [
        (None, ["xx"], "not a pivot language"),
        (None, ["en"], "not a pivot language"),
        ("{marian}", None, "OUT,BACK"),
        ("{marian},{marian}/missing", None, "does not exist"),
        ("{marian},{encoder}", None, "not a translation model"),
        ("{marian},{marian}", ["de"], "Leave out --languages"),
        ("{marian},{t5}", None, "which language"),
        ("{t5},{t5}", ["ja"], "de,fr,ro"),
    ],
)
def test_bad_translators_are_refused(marian, t5, tiny_base, models, languages, message):
    pairs = models and [models.format(marian=marian, t5=t5, encoder=tiny_base)]
    with pytest.raises(UserError, match=message):
        translate(languages=languages, translation_models=pairs)
