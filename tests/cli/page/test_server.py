"""Who may ask the server of `view`, and what. Each test asks only the server that it started."""

import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.models import parse, save
from support.pages import ENDLESS, viewing
from support.terminal import PROMPT, Terminal


def ask(url, path="", method="GET", **headers):
    port, token = re.search(r"127\.0\.0\.1:(\d+)(/\S*/)", url).groups()
    own = {"Origin": f"http://127.0.0.1:{port}"} if method == "POST" else {}
    headers = {name: value for name, value in (own | headers).items() if value is not None}
    connection = http.client.HTTPConnection("127.0.0.1", int(port))
    connection.request(method, token + path, headers=headers)
    with connection.getresponse() as response:
        body = response.read()
    connection.close()
    return response.status, json.loads(body) if body.startswith(b"{") else body


@pytest.fixture(scope="module")
def shell():
    with viewing("mlp") as shell:
        yield shell


def test_it_listens_on_loopback_and_keeps_its_address(shell):
    assert shell.server.socket.getsockname()[0] == "127.0.0.1"
    assert shell.run("view").result == shell.server.url
    status, page = ask(shell.server.url)
    assert status == 200
    assert b"default-src 'none'" in page


@pytest.mark.parametrize("path", ["", "survey", "node/0", "standing/0", "do/step"])
def test_it_needs_the_token_the_host_and_the_origin(shell, path):
    url, token, port = shell.server.url, shell.server.token, shell.server.port
    method = "POST" if path.startswith("do") else "GET"
    refused = [
        *(ask(url.replace(token, wrong), path, method) for wrong in ("", token[:-1], "%C3%A9")),
        *(ask(url, path, method, Host=host) for host in (f"other.invalid:{port}", "127.0.0.1")),
        *(ask(url, path, method, Origin=origin) for origin in ("http://other.invalid", "null")),
        ask(url, "do/step", "POST", Origin=None),
    ]
    assert {status for status, _ in refused} == {403}
    assert shell.session.position.clock == 0


@pytest.mark.parametrize(
    "path",
    ["do/quit", "do/set", "do/save/0", "do/source", "do/step%203", "do/step/3", "do/break", "do/s"],
)
def test_it_takes_only_moves_breakpoints_and_reads(shell, path):
    assert ask(shell.server.url, path, "POST")[0] == 404
    assert ask(shell.server.url, "do/step")[0] == 404
    assert shell.journal == []


def test_a_node_that_does_not_exist_is_an_error(shell):
    assert ask(shell.server.url, "node/99") == (200, {"error": "there is no node @99"})
    assert ask(shell.server.url, "do/break/99", "POST")[1] == {"error": "there is no node @99"}


def test_a_port_that_cannot_be_had_is_an_error(shell):
    with viewing("mlp") as second:
        for port in (shell.server.port, 70000):
            assert f"cannot listen on port {port}" in str(second.run(f"view --port {port}").error)
        assert ask(second.server.url)[0] == 200


@pytest.mark.parametrize(("path", "method"), [("do/continue", "POST"), ("survey", "GET")])
def test_pause_ends_an_endless_run(tmp_path, path, method):
    with viewing(save(parse(ENDLESS), tmp_path)) as shell, ThreadPoolExecutor() as pool:
        running = pool.submit(ask, shell.server.url, path, method)
        while not running.done():
            ask(shell.server.url, "do/pause", "POST")
        if method == "POST":
            assert shell.session.stop.reason == "interrupt"
        else:
            assert running.result()[1] == {"error": "interrupted"}


def test_the_prompt_shows_the_page_s_command_and_keeps_what_was_typed(tmp_path):
    terminal = Terminal("mlp", home=tmp_path, columns=120, DISPLAY="", BROWSER="")
    terminal.wait_for_line("")
    terminal.enter("view")
    terminal.send("print $i")
    terminal.wait_for_line("print $i")
    assert ask(terminal.text, "do/step", "POST") == (200, {})
    terminal.wait_for(rf"{re.escape(PROMPT)} step\n→ @1")
    terminal.wait_for_line("print $i")
    assert terminal.text.count("print $i") == 1
    terminal.enter("n0")
    terminal.send("quit\r")
    assert terminal.exit_code() == 0
