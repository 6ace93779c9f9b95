import time
from email.utils import formatdate

import pytest

from endstop import Why
from endstop.models.failures import failure


@pytest.mark.parametrize("status", [408, 409, 429, 500, 502, 503, 504, 529])
def test_statuses_that_are_retried(status):
    assert failure("<html>Bad\n gateway</html>", status).retry
    assert not failure({}, status, {"x-should-retry": "false"}).retry


@pytest.mark.parametrize("status", [307, 400, 401, 402, 403, 404, 422, 501])
def test_statuses_that_are_not(status):
    assert not failure({}, status, {"retry-after": "0"}).retry


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "0.5"}, 0.5),
        ({"retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        *[({"retry-after": text}, None) for text in ("", "soon", "-1", "nan", "inf", "9" * 400, "1 Jan 99999 0:00")],
    ],
)
def test_waits(headers, wait):
    assert failure({}, 429, headers).wait == wait


def test_a_wait_as_a_date_or_in_the_body():
    assert 3000 < failure({}, 503, {"retry-after": formatdate(time.time() + 3600, usegmt=True)}).wait <= 3600
    assert failure([{"error": {"message": "Slow down.", "details": [{"retryDelay": "34s"}]}}], 429).wait == 34


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens."),
        (400, {"type": "exceed_context_size_error", "message": "Try increasing it."}),
        (500, "the input length exceeds the context length"),
        (400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."),
        (413, "<html>Too large</html>"),
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 50000."),
    ],
)
def test_a_prompt_that_is_too_long(status, error):
    found = failure({"error": error}, status)
    assert (found.why, found.retry) == (Why.CONTEXT_TOO_LONG, False) and "context_tokens=" in str(found)


def test_waiting_does_not_cure_an_empty_account_or_a_filter():
    assert not failure({"error": {"code": "insufficient_quota", "message": "Over quota."}}, 429).retry
    assert failure({"error": {"code": "content_filter", "message": "Filtered."}}, 400).why is Why.MODEL_REFUSED


@pytest.mark.parametrize(
    "body", [None, "", 5, [], [[]], {"error": 5}, {"detail": [{"msg": "x"}]}, "long " * 10**5], ids=type
)
def test_any_body_gives_one_short_line(body):
    text = str(failure(body, 500))
    assert "500" in text and len(text) < 600 and "\n" not in text
