"""A stand-in for Google's translator. A test module that imports `service` cannot reach the real one."""

from functools import partial

import httpx
import pytest

from robustqa.augment import translators

QUESTION = "Where did Ines buy the film?"
RETURNS = {"de": "Where did Ines purchase the film?", "fr": "Where did Ines buy the movie?", "es": "Why did Ines go?"}


class Service:
    """Marks a text with its pivot, and brings it back as `RETURNS` says. `fault` may answer in its place."""

    def __init__(self):
        self.requests, self.pauses, self.fault = [], [], lambda text, target: None

    def __call__(self, request):
        text, source, target = (request.url.params[name] for name in ("q", "sl", "tl"))
        self.requests.append((text, source, target))
        if response := self.fault(text, target):
            return response
        english = text.removeprefix(f"[{source}] ")
        if target != "en":
            return translation(f"[{target}] {text}")
        return translation(RETURNS.get(source, english) if english.lower() == QUESTION.lower() else english)


def translation(text):
    return httpx.Response(200, json=[[[text, "", None, None, 1]], None, "en"])


@pytest.fixture(autouse=True)
def service(monkeypatch):
    mock = Service()
    monkeypatch.setattr(httpx, "AsyncClient", partial(httpx.AsyncClient, transport=httpx.MockTransport(mock)))
    monkeypatch.setattr(translators, "sleep", mock.pauses.append)
    return mock
