"""Request a list of strings from an OpenAI-compatible endpoint, as structured output."""

import json
import os
import re
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

from noisyprompt._internal.errors import UserError

try:
    import openai
    import pydantic
except ImportError as error:
    raise UserError('`describe` needs the openai package. In the checkout, run: pip install ".[describe]"') from error

# `INITIAL_TOKEN_LIMIT` stops a small model that loops. A reasoning model needs `REASONING_TOKEN_LIMIT`.
INITIAL_TOKEN_LIMIT, REASONING_TOKEN_LIMIT = 300, 8000
# The client obeys the server's Retry-After. Without that header, its backoff adds up to about 20 seconds.
MAX_RETRIES = 6
TIMEOUT_SECONDS = 300
MAX_ITEMS = 10
MAX_ERROR_LENGTH = 300
FORMAT_INSTRUCTION = 'Answer in JSON, as {"items": [...]}.'
STRUCTURED_OUTPUT_HINT = (
    "`describe` needs a server and a model that support structured output (a `response_format` of type `json_schema`)."
)


class ItemList(pydantic.BaseModel):
    """A list of short phrases."""  # The model receives this docstring in the schema.

    # The schema bounds the list on servers that ignore the token limit, such as Ollama.
    items: list[str] = pydantic.Field(json_schema_extra={"maxItems": MAX_ITEMS})


class Example(NamedTuple):
    """A one-shot example. Small models follow a format only after they have seen it."""

    question: str
    items: list[str]


def _apply_embedded_error_status(response: Any) -> None:
    """If `response` is a 200 with an `error` object (OpenRouter), set its status to that error's, to allow a retry."""
    with suppress(ValueError, AttributeError):  # The body is not a JSON object.
        if response.status_code == HTTPStatus.OK and (error := json.loads(response.read()).get("error")):
            code = str(error.get("code")) if isinstance(error, dict) else ""
            response.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else HTTPStatus.BAD_GATEWAY.value


class Endpoint:
    """The `model` at `base_url`, which defaults to `OPENAI_BASE_URL`, and then to OpenAI's.

    The key comes from `OPENAI_API_KEY`. It is sent to the endpoint, and written to no file or message.
    """

    def __init__(self, model: str, base_url: str | None) -> None:
        api_key, base_url = os.environ.get("OPENAI_API_KEY"), base_url or os.environ.get("OPENAI_BASE_URL")
        if not api_key and not base_url:
            raise UserError("Set OPENAI_API_KEY, or give --base-url for your own server.")
        self._model, self._api_key, self._token_limit = model, api_key, INITIAL_TOKEN_LIMIT
        self._client = openai.OpenAI(
            api_key=api_key or "none",
            base_url=base_url,
            timeout=TIMEOUT_SECONDS,
            max_retries=MAX_RETRIES,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_apply_embedded_error_status]}),
        )

    def request_list(self, question: str, example: Example) -> list[str]:
        """Return the model's answer to `question`, prompted with `example`. It is empty if refused or truncated."""
        token_limit, host = self._token_limit, self._client.base_url.host
        try:
            completion = self._client.chat.completions.parse(
                model=self._model,
                messages=[
                    {"role": "user", "content": f"{example.question} {FORMAT_INSTRUCTION}"},
                    {"role": "assistant", "content": json.dumps({"items": example.items})},
                    {"role": "user", "content": f"{question} {FORMAT_INSTRUCTION}"},
                ],
                response_format=ItemList,
                max_completion_tokens=token_limit,
            )
            answer = completion.choices[0].message.parsed
        except openai.LengthFinishReasonError:
            if token_limit == REASONING_TOKEN_LIMIT:
                return []
            self._token_limit = REASONING_TOKEN_LIMIT
            return self.request_list(question, example)
        except openai.ContentFilterFinishReasonError:
            return []
        except openai.OpenAIError as error:
            raise self._make_request_error(error) from None  # The original error may contain the key.
        except pydantic.ValidationError:
            raise UserError(f"{host} did not follow the requested JSON schema. {STRUCTURED_OUTPUT_HINT}") from None
        except AttributeError, TypeError, IndexError, json.JSONDecodeError:  # The client does not validate the body.
            raise UserError(f"{host} sent no chat completion. --base-url usually ends in /v1.") from None
        return answer.items if answer else []

    def _make_request_error(self, error: openai.OpenAIError) -> UserError:
        reason = str(error).replace(self._api_key, "[key]") if self._api_key else str(error)
        hint = "Check --base-url, --model and OPENAI_API_KEY, and repeat the command to resume."
        if isinstance(error, openai.RateLimitError):
            hint = (
                "That is a rate limit or an exhausted quota. Wait or lower --workers, and repeat the command to resume."
            )
        elif isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError) or "response_format" in reason:
            hint = f"{STRUCTURED_OUTPUT_HINT} It also sends `max_completion_tokens`. {hint}"
        return UserError(f"The request to {self._client.base_url.host} failed: {reason[:MAX_ERROR_LENGTH]} {hint}")
