"""Fetch a hub model's files, and tell a file that the model does not have from one that could not be fetched."""

import os
from functools import cache
from pathlib import Path

from robustqa.errors import UserError, first_line


@cache
def set_up_client() -> None:
    """Call it before a library talks to the hub."""
    from huggingface_hub import constants, get_session

    # For a model with only .bin weights, transformers would start a thread that asks a service to convert them.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    # Without a network the client tries each file for 20 seconds before it takes the cached one. So ask once.
    try:
        get_session().head(constants.ENDPOINT, timeout=10, follow_redirects=False)
    except Exception:  # any answer at all, even a refusal, raises nothing
        constants.HF_HUB_OFFLINE = True


def fetch(model: str, filename: str) -> Path | None:
    """The file, or None if the hub says that there is none. Offline, the cache stands for the hub."""
    from huggingface_hub import _CACHED_NO_EXIST, constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import LocalEntryNotFoundError

    set_up_client()
    try:
        return Path(hf_hub_download(model, filename))
    except Exception as error:  # the client passes on its HTTP library's errors, which change between releases
        cause: BaseException = error
        if isinstance(error, LocalEntryNotFoundError):  # this only says that the cache could not make up for a failure
            if constants.HF_HUB_OFFLINE or try_to_load_from_cache(model, filename) is _CACHED_NO_EXIST:
                return None
            cause = error.__cause__ or error
        if getattr(getattr(cause, "response", None), "status_code", None) == 404:
            return None
        raise UserError(
            f"{model} is not a folder, and the hub did not give its {filename} ({first_line(cause)}). "
            "Check the name and the network, and run the same command again."
        ) from error


def not_there(model: str, filename: str) -> UserError:
    """The error for a file that is needed, and that `fetch` did not find."""
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return UserError(
            f"{model} is not a folder, its {filename} has not been downloaded, and the hub is offline. "
            "Check the name, and run the same command once with a network."
        )
    return UserError(f"{model} is not a folder, and the hub has no {filename} for it. Check the name.")
