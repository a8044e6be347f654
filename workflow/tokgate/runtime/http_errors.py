"""Retrying a download, and explaining why the Hugging Face Hub refused one."""

import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tokgate.errors import TokgateError, describe
from tokgate.runtime.progress import log

Result = TypeVar("Result")

RETRY_SECONDS = (1, 4)  # waits between attempts, on top of `huggingface_hub`'s own backoff
MAX_TOLD_SECONDS = 1800  # the longest total wait that rate limits may impose on one request
EXTRAS = {
    "http": "http",
    "https": "http",
    "s3": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "az": "azure",
    "abfs": "azure",
}
MAX_REASON = 200


def retried(url: str, action: Callable[[], Result], subject: str | None = None) -> Result:
    """Call `action` and return its result, retrying after errors that may be temporary.

    A wait that the server asks for is honoured, up to `MAX_TOLD_SECONDS` in total. Other errors are
    retried after each wait in `RETRY_SECONDS`. A final failure raises `TokgateError`, whose message
    starts with `subject`, or else with the URL.
    """
    waits, waited = iter(RETRY_SECONDS), 0
    while True:
        try:
            return action()
        except TokgateError:
            raise
        except ImportError as error:
            extra = EXTRAS.get(url.partition("://")[0])
            advice = f"pip install 'tokgate[{extra}]'" if extra else describe(error)
            raise TokgateError(
                f"{url}: the package that reads this kind of URL is not installed: {advice}"
            ) from None
        except Exception as error:  # each fsspec backend has exceptions of its own
            if refused := permanent_error_message(error):
                raise TokgateError(f"{subject or url}: {refused}") from None
            waited += (told := seconds_to_wait(error)) or 0
            wait = told if told and waited <= MAX_TOLD_SECONDS else next(waits, None)
            if wait is None or isinstance(error, FileNotFoundError | ValueError):
                raise TokgateError(
                    f"{subject or url}: could not be fetched: {describe(error)}"
                ) from None
            log.info("%s: %s; trying again in %d s", url, describe(error), wait)
            time.sleep(wait)


def _response(error: BaseException | None) -> Any:
    """Return the HTTP response attached to `error` or to one of its causes, or None."""
    while error is not None:
        if getattr(response := getattr(error, "response", None), "status_code", None):
            return response
        error = error.__cause__ or error.__context__
    return None


def permanent_error_message(error: BaseException) -> str | None:
    """Return a message for an error that no retry would fix (401, 403 or 404), or else None."""
    response = _response(error)
    status = None if response is None else response.status_code
    if status == 404:
        return "not found (404)"
    if status not in (401, 403):
        return None
    # A 403 may come from the Hub's file server, for which a retry gets a fresh signed URL.
    if status == 403 and (response.history or not re.search("/(api|resolve)/", str(response.url))):
        return None
    reason = response.headers.get("X-Error-Message", "")[:MAX_REASON]
    refused = f"access refused ({status})" + (
        f': the Hugging Face Hub says "{reason}"' if reason else ""
    )
    if reason and status == 403 and response.headers.get("X-Error-Code") != "GatedRepo":
        return f"{refused}; check what your HF_TOKEN is allowed to read"
    return (
        f"{refused}; the repository is gated, private or misspelt. Accept its terms on its "
        "huggingface.co page, then set HF_TOKEN to a token of that account or run `hf auth login`"
    )


def seconds_to_wait(error: BaseException) -> int | None:
    """Return how long a rate-limited (429) response asks us to wait, plus a second, or None."""
    response = _response(error)
    if response is None or response.status_code != 429:
        return None
    headers = response.headers
    told = re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))
    told = told or re.fullmatch(r"(\d+)", headers.get("Retry-After", ""))
    return int(told[1]) + 1 if told else None
