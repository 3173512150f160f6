"""The real prompt, in a pseudo-terminal."""

import re
import shutil
import subprocess
import sys

import pytest

from support.command_line import GRAPHDBG
from support.exported_models import HOSTILE_NAMES, chain
from support.models import parse, save
from support.terminal import CTRL_C, CTRL_D, ESCAPE, RIGHT, UP, Terminal

ENDLESS = """
endless (float[2] x) => (float[2] y) <int64 trips = {1000000000}, bool go = {1}> {
  [spin] y = Loop(trips, go, x) <body = pass (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
    d = Identity(c)
    [flip] w = Neg(v)
  }>
}"""
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[34][0-8]|9[0-7])(?:;\d+)*m")


@pytest.fixture
def start(tmp_path):
    opened = []

    def start(*arguments, home=tmp_path, **options):
        opened.append(Terminal(*arguments, home=home, **options))
        opened[-1].wait_for_line("")
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.process.close(force=True)


def test_tab_completes_commands_ops_and_tensors_with_their_shapes(start):
    terminal = start("attention")
    terminal.send("unt\t")
    terminal.wait_for_line("until")
    terminal.send(" Softm\t")
    terminal.wait_for_line("until Softmax")
    terminal.enter()
    terminal.wait_for(r"attention │ /attn/Softmax Softmax │ 14/19")
    terminal.send("print mask\t")
    terminal.wait_for(r"masked +float32\[1, 2, 6, 6\]")


def test_a_typo_and_ctrl_c_cost_nothing_and_an_empty_line_repeats_only_moves(start):
    terminal = start("attention")
    terminal.enter("brek Softmax")
    assert "there is no command brek; did you mean break" in terminal.text
    assert terminal.style_of("brek Softmax").fg == "red"
    terminal.send("continue")
    terminal.wait_for_line("continue")
    terminal.send(CTRL_C)
    terminal.wait_for_line("")
    for keys in ("step", "", "", "set x = 0", ""):
        terminal.enter(keys)
    terminal.wait_for(r"│ 3/19 │ 1 edit$")
    terminal.send(CTRL_D)
    assert terminal.exit_code() == 0


def test_history_outlives_the_session_and_suggests(start):
    first = start("mlp")
    first.enter("print 6 * 7")
    first.send("quit\r")
    assert first.exit_code() == 0
    second = start("mlp")
    second.send("pri")
    second.wait_for(r"^\(graphdbg\) print 6 \* 7")
    second.enter(RIGHT)
    assert "= 42" in second.text
    second.send(UP + UP)
    second.wait_for_line("quit")


def test_a_home_that_cannot_be_written_is_no_error_and_pasted_lines_run_in_turn(start, tmp_path):
    (tmp_path / "file").touch()
    terminal = start("attention", home=tmp_path / "file")
    terminal.enter("\x1b[200~step 2\r\n# a comment\r\n\r\nprint 6 * 7\r\n\x1b[201~")
    assert re.search(r"→ @2 .*\(graphdbg\) print 6 \* 7\n6 \* 7 = 42", terminal.text, re.DOTALL)
    assert "error" not in terminal.text.lower()


def test_ctrl_c_stops_a_long_run_that_can_then_go_on(start, tmp_path):
    terminal = start(save(parse(ENDLESS), tmp_path))
    reached = []
    for _ in range(2):
        terminal.send("continue\r")
        terminal.wait_until(lambda: "Ctrl-C stops" in terminal.typed)
        terminal.send(CTRL_C)
        terminal.wait_for_line("")
        reached.append(int(re.findall(r"iteration (\d+)", terminal.text)[-1]))
    assert 0 < reached[0] < reached[1]
    assert terminal.text.count("interrupted") == 2
    assert "Ctrl-C stops" not in terminal.text
    terminal.wait_for(rf"│ in spin\[{reached[1]}\]")


def test_only_long_output_is_paged_and_it_keeps_its_colours(start, tmp_path):
    paged = tmp_path / "paged"
    terminal = start("mlp", PAGER=f"tee {paged}")
    terminal.enter("help step")
    assert not paged.exists()
    terminal.enter("help")
    assert "reverse-continue" in paged.read_text()
    assert COLOUR.search(paged.read_text())
    paged.unlink()
    terminal.enter("config pager off")
    terminal.enter("help")
    assert not paged.exists()


def test_the_pager_may_be_a_pipeline(start, tmp_path):
    paged = tmp_path / "paged"
    start("mlp", PAGER=f"tr a-z A-Z | grep REVERSE > {paged}").enter("help")
    assert "REVERSE-CONTINUE" in paged.read_text()


def test_a_pager_that_does_not_exist_loses_no_output(start):
    terminal = start("mlp", PAGER="no-such-pager -R")
    terminal.enter("help")
    assert "help locations" in terminal.text


@pytest.mark.skipif(not shutil.which("less"), reason="less is not installed")
def test_less_shows_the_first_page_and_gives_the_prompt_back(start):
    terminal = start("mlp")
    terminal.send("help\r")
    terminal.wait_until(lambda: terminal.typed == ":")
    assert terminal.style_of("stepi").fg == "cyan"
    terminal.send("q")
    terminal.wait_for_line("")


def test_vi_keys_by_config(start):
    terminal = start("mlp")
    terminal.enter("config keys vi")
    terminal.enter(f"Xprint 6 * 7{ESCAPE}0x")
    assert "= 42" in terminal.text


@pytest.mark.parametrize("columns", [40, 160])
def test_a_heatmap_fits_the_screen_with_a_colour_of_its_own_for_nan(start, columns):
    terminal = start("mlp", columns=columns, PAGER="false")
    terminal.enter("heatmap where(arange(90000) == 45000, nan, arange(90000)).reshape(300, 300)")
    cells = [cell for row in terminal.screen.buffer.values() for cell in row.values()]
    reds = [cell for cell in cells if cell.data == "▀" and "ff0000" in (cell.fg, cell.bg)]
    assert len(reds) == 2  # The cell, and its key in the legend.
    assert "float64[300, 300]" in re.sub(r"\s+", " ", terminal.text)


def test_no_color(start):
    terminal = start("attention", NO_COLOR="1")
    terminal.enter("until Softmax")
    terminal.enter("heatmap $out")
    assert "▒" in terminal.text
    assert not COLOUR.search(terminal.received)


def test_a_dumb_terminal_gets_no_escapes(start):
    terminal = start("attention", TERM="dumb")
    terminal.send("continue\r")
    terminal.wait_for("finished")
    terminal.wait_for_line("")
    terminal.send(CTRL_D)
    assert terminal.exit_code() == 0
    assert ESCAPE not in terminal.received


def test_hostile_names_stay_text_in_output_menu_and_status_bar(start, tmp_path):
    terminal = start(chain(tmp_path, HOSTILE_NAMES), columns=160)
    escaped = r"\x1b]0;owned\x07\x1b[31m"
    terminal.enter("list")
    for name in ("x[i] [bold]", "a:smile:0", "注意/重み", escaped, HOSTILE_NAMES[-1]):
        assert name in terminal.text
    terminal.enter("step 3")
    terminal.wait_for(re.escape(f"│ {escaped} Relu │ 3/5"))
    terminal.send("print `\t")
    terminal.wait_for(re.escape(escaped) + r" *\n +a`b")
    terminal.send(CTRL_C)
    terminal.wait_for_line("")
    terminal.send("goto owned\t")
    terminal.wait_until(lambda: terminal.typed.endswith("[31m`"))
    terminal.enter()
    assert "error" not in terminal.text
    assert terminal.screen.title == ""
    assert "\x1b]" not in terminal.received


def test_without_a_terminal_its_libraries_are_not_imported(tmp_path):
    program = (
        "import sys; from graphdbg.cli.main import run; run(sys.argv[1:]);"
        "print(sorted({'rich', 'prompt_toolkit'} & set(sys.modules)))"
    )
    commands = "until Softmax\nlist\nheatmap $out\nhist $in0\ntree\nproducers\nprint $in0\nhelp\n"
    command = [sys.executable, "-c", program, "attention"]
    done = subprocess.run(command, input=commands, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"


def test_a_closed_pipe_ends_it_quietly():
    command = [GRAPHDBG, "mlp", "--batch", *["-ex", "help"] * 100]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
