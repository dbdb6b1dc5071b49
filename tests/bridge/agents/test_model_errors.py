import pytest

from bridge.agents.model_errors import model_failure


@pytest.mark.parametrize(
    ("words", "failure"),
    [
        ("Internal error 401 Incorrect API key provided.", "model_key"),
        ("Internal error 403 Access denied.", "model_key"),
        ("API key not valid. Please pass a valid API key.", "model_key"),
        ("Internal error 402 Insufficient Balance", "model_quota"),
        ("Internal error 400 Access denied, please make sure your account is in good standing.", "model_quota"),
        ("429 You exceeded your current quota, please check your plan and billing details.", "model_quota"),
        ("429 Rate limit exceeded. Try again later.", "model_busy"),
        ("API Error: 529 Overloaded", "model_busy"),
        ("Internal error 400 Input data may contain inappropriate content.", "filtered"),
        ("Internal error 403 blocked by the content filter", "filtered"),
        ("Internal error 400 This model's maximum context length is 128000 tokens.", "too_long"),
        ("Internal error 400 Range of input length should be [1, 129024]", "too_long"),
        ("Internal error 400 the model refuses", None),
        ("Internal error TypeError at cli.js:401:12, after 429 ms", None),
    ],
)
def test_the_providers_objection_is_told_from_the_words(words, failure):
    assert model_failure(words) == failure
