"""`noisyprompt describe`, against a mock endpoint on the loopback address."""

import functools
import http.server
import json
import re
import signal
import subprocess
import sys
import threading

import pytest

from noisyprompt.data.classes import build_classes
from noisyprompt.data.descriptions import load_descriptions
from tests.support.images import CLASS_COLORS

pytest.importorskip("openai")

# One request for descriptions and one for synonyms.
REQUESTS_WITHOUT_RETRY = 2 * len(CLASS_COLORS)


class MockHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        class_name = re.search('"(.*?)"', request["messages"][-1]["content"])[1]
        self.server.requested_classes.append(class_name)
        status, body = self.server.respond(class_name, request, self.headers)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())


def make_response(content, finish_reason="stop", **message_fields):
    return 200, {"choices": [{"message": {"content": content, **message_fields}, "finish_reason": finish_reason}]}


def respond_with_traits(class_name, *_):
    """Return six usable items, after the class's own name and an item of the prompt's example."""
    traits = [f"**{class_name} trait {number}**." for number in range(1, 7)]
    return make_response(json.dumps({"items": [class_name, "dugout", *traits]}))


@pytest.fixture
def server(color_dataset, tmp_path, monkeypatch):
    """A mock endpoint whose `respond` a test may replace. Its `command` describes the classes into `output_path`."""
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.respond, server.requested_classes = respond_with_traits, []
        server.output_path = tmp_path / "descriptions.json"
        options = "--model", "mock", "--base-url", f"http://127.0.0.1:{server.server_port}/v1", "--workers", 1
        server.command = "describe", color_dataset, *options, "--output", server.output_path
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def assert_file_is_complete(path):
    descriptions = load_descriptions(str(path), build_classes(tuple(CLASS_COLORS), "{}"))
    assert descriptions.visual[1] == [f"green leaf trait {number}" for number in range(1, 7)]


def test_describe_requests_structured_output_with_token_limit(run_cli, server):
    requests = []
    server.respond = lambda name, request, _: requests.append(request) or respond_with_traits(name)
    run_cli(*server.command)
    assert len(requests) == REQUESTS_WITHOUT_RETRY
    assert {request["max_completion_tokens"] for request in requests} == {300}
    json_schema = requests[0]["response_format"]["json_schema"]
    assert json_schema["strict"]
    assert json_schema["schema"]["properties"]["items"]["maxItems"] == 10
    assert_file_is_complete(server.output_path)


def test_describe_resumes_and_redacts_api_key(run_cli, server):
    server.respond = lambda name, _, headers: (
        (401, {"error": headers["Authorization"]}) if name == "yellow" else respond_with_traits(name)
    )
    message = run_cli(*server.command, fails=True)
    server.requested_classes, server.respond = [], respond_with_traits
    assert "Described 1 of 4" in run_cli(*server.command)
    assert server.requested_classes == ["yellow", "yellow"]
    assert "401" in message
    assert "secret" not in message + server.output_path.read_text()
    assert json.loads(server.output_path.read_text())["source"] == "model-written"
    assert_file_is_complete(server.output_path)


@pytest.mark.parametrize("truncated_content", ['{"items": ["a", "cut sh', "<think>\nLet me see\n", None])
def test_describe_raises_token_limit_after_truncation(truncated_content, run_cli, server):
    server.respond = lambda name, request, _: (
        make_response(truncated_content, "length")
        if request["max_completion_tokens"] < 1000
        else respond_with_traits(name)
    )
    run_cli(*server.command)
    assert len(server.requested_classes) == REQUESTS_WITHOUT_RETRY + 1
    assert_file_is_complete(server.output_path)


@pytest.mark.parametrize(
    "response",
    [
        make_response('{"items": []}'),
        make_response(None, refusal="No."),
        make_response(None, "content_filter"),
        make_response('{"items": ["a', "length"),
    ],
    ids=["empty", "refusal", "content filter", "always truncated"],
)
def test_describe_names_class_without_usable_list(response, run_cli, server):
    server.respond = lambda name, *_: response if name == "red" else respond_with_traits(name)
    assert "no usable list for red." in run_cli(*server.command, fails=True)
    assert json.loads(server.output_path.read_text())["classes"]["yellow"]["descriptions"]


@pytest.mark.parametrize(
    "response",
    [
        (400, {"error": {"message": "unknown parameter"}}),
        make_response("Here you are:\n- long ears\n- a tail"),
        make_response([{"type": "text", "text": "- long ears"}]),
    ],
    ids=["rejects the schema", "ignores the schema", "content in parts"],
)
def test_describe_explains_missing_structured_output(response, run_cli, server):
    server.respond = lambda *_: response
    assert "support structured output" in run_cli(*server.command, fails=True)
    assert not server.output_path.exists()


@pytest.mark.parametrize("body", [{}, {"choices": []}, {"choices": [{}]}, [], "ok"])
def test_describe_explains_response_that_is_not_completion(body, run_cli, server):
    server.respond = lambda *_: (200, body)
    assert "sent no chat completion" in run_cli(*server.command, fails=True)


def test_describe_explains_response_that_is_not_json(run_cli, server):
    server.respond = lambda *_: (200, b"<html>")
    assert "--base-url" in run_cli(*server.command, fails=True)


@pytest.mark.parametrize("status", [429, 503])
def test_describe_retries_transient_errors(status, run_cli, server):
    server.respond = lambda name, *_: (status, {}) if len(server.requested_classes) <= 6 else respond_with_traits(name)
    run_cli(*server.command)
    assert len(server.requested_classes) == REQUESTS_WITHOUT_RETRY + 6
    assert_file_is_complete(server.output_path)


def test_describe_retries_and_reports_rate_limit_sent_as_http_200(run_cli, server):
    rate_limit = 200, {"error": {"code": 429, "message": "Rate limit exceeded"}}
    server.respond = lambda *_: rate_limit
    message = run_cli(*server.command, fails=True)
    assert "Rate limit exceeded" in message
    assert "--base-url" not in message
    server.requested_classes.clear()
    server.respond = lambda name, *_: rate_limit if len(server.requested_classes) <= 3 else respond_with_traits(name)
    run_cli(*server.command)
    assert_file_is_complete(server.output_path)


def test_describe_reports_exhausted_quota(run_cli, server):
    server.respond = lambda *_: (429, {"error": {"code": "insufficient_quota", "message": "No credit"}})
    assert "No credit" in run_cli(*server.command, fails=True)


@pytest.mark.slow
def test_describe_exits_on_interrupt_without_waiting_for_response(server):
    request_received, test_ended = threading.Event(), threading.Event()

    def respond_after_test(*_):
        request_received.set()
        test_ended.wait()
        return make_response("")

    server.respond = respond_after_test
    command = [sys.executable, "-m", "noisyprompt", *map(str, server.command)]
    # A shell's background job starts with SIGINT ignored.
    restore_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=restore_sigint) as process:
        try:
            assert request_received.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            test_ended.set()
