"""`graphdbg sweep`."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import fields
from time import monotonic
from typing import Any

import click

from ...debugger.target import Options
from ...debugger.tensors.metrics import METRICS
from ..language.table import Command
from ..language.usage import Usage
from ..output.replies import Reply
from ..output.streams import JsonOutput, TextOutput
from ..render.lines import counted, line
from ..render.sweep import show_sweep
from ..shell.folders import unpacked
from ..shell.launch import Launch
from ..shell.shell import EXIT_BAD_INPUT, guarded
from ..startup import SESSION_OPTIONS, configured_output, with_options
from ..subcommands import exit_code_for, output_folder, subcommand

_LOG_SECONDS = 10
_JUDGING = ("error", "output", "metric", "mask", "rtol", "atol")
_SIZES = re.compile(r"\s*(.*\S)\s*=\s*(\d{1,18})\s*(?:\.\.\s*(\d{1,18})\s*)?")
_USUAL = [option for option in SESSION_OPTIONS if option.name not in ("dims", "record")]


def _sizes(_: object, __: object, texts: Sequence[str]) -> dict[str, tuple[int, int]]:
    sizes = {}
    for text in texts:
        match = _SIZES.fullmatch(text)
        if not match or int(match[2]) > int(match[3] or match[2]):
            raise click.BadParameter(f"{text} is not NAME=N or NAME=LOW..HIGH")
        sizes[match[1]] = int(match[2]), int(match[3] or match[2])
    return sizes


def _not_nan(_: object, __: object, number: float) -> float:
    """A range lets it through."""
    if math.isnan(number):
        raise click.BadParameter("nan is not a number")
    return number


class _Progress:
    """A bar on a terminal. A log gets a line now and then."""

    def __init__(self, output: TextOutput) -> None:
        self._output, self._next_line = output, monotonic() + _LOG_SECONDS
        self._has_bar = sys.stdout.isatty() and not isinstance(output, JsonOutput)

    def __call__(self, done: int, total: int | None, failed: int) -> None:
        inputs = f"{done:,} of {counted(total, 'input')}" if total else counted(done, "input")
        if self._has_bar:
            self._output.progress(f"{inputs}, {failed:,} failed", done / total if total else None)
        elif (now := monotonic()) >= self._next_line:
            self._next_line = now + _LOG_SECONDS
            self._output.write([line(f"{inputs}, {failed:,} failed")], sys.stderr)


@subcommand("check a model on many inputs", rank=25)
@with_options(*_USUAL)
@click.command()
@click.argument("model")
@click.argument("data", nargs=-1, metavar="[DATA]")
@click.option("--random", type=click.IntRange(1), metavar="N", help="Generate this many inputs.")
@click.option(
    "--dim",
    "sizes",
    multiple=True,
    metavar="NAME=N|LOW..HIGH",
    callback=_sizes,
    help="A dimension's size, or its range for --random; repeatable.",
)
@click.option(
    "--assert", "asserts", multiple=True, metavar="EXPR", help="Test this at the end; repeatable."
)
@click.option("--against", metavar="OTHER", help="Compare with a model, or on an engine.")
@click.option(
    "--error",
    type=click.FloatRange(0),
    metavar="E",
    help="What the output may be off by; 0.01 for a quantised or float16 model.",
)
@click.option("--output", metavar="NAME", help="As for compare.")
@click.option("--metric", type=click.Choice(METRICS, case_sensitive=False), help="As for compare.")
@click.option("--mask", metavar="EXPR", help="As for compare.")
@click.option("--rtol", type=click.FloatRange(0), metavar="R", help="As for compare.")
@click.option("--atol", type=click.FloatRange(0), metavar="R", help="As for compare.")
@click.option(
    "--fail-on",
    type=click.Choice(["any", "harm"], case_sensitive=False),
    default="any",
    help="With harm, pass what does not change the outputs. That costs further runs.",
)
@click.option(
    "--jobs", type=click.IntRange(1, 4096), metavar="N", help="Local workers; one a core."
)
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    callback=_not_nan,
    default=600,
    metavar="SECONDS",
    help="The time that one input may take; by default 600.",
)
@click.option(
    "--out", callback=output_folder, metavar="DIR", help="Keep the results here; resume from them."
)
def sweep(model: str, as_json: bool, skips_config: bool, **given: Any) -> int:
    """Scan MODEL on many inputs, and group the failures by node and kind. Exits 1 on any.

    DATA is a folder or a glob of tensor files, pictures or sounds; a .txt file of sentences; a
    folder of test_data_set folders; or what `exec --all` has kept. An -i gives what the inputs have
    in common.
    """
    output = configured_output(as_json, skips_config)
    result, error = guarded(lambda: _run(model, _Progress(output), **given))
    output.end_progress()
    command = Command("sweep", "Diagnose", _run, show_sweep, Usage(), example="")
    output.reply(Reply("sweep", command, result, error))
    return EXIT_BAD_INPUT if error else exit_code_for(result)


def _run(model: str, progress: _Progress, sizes: dict[str, tuple[int, int]], **given: Any) -> Any:
    from ...debugger.sweep.command import Source, Sweep
    from ...debugger.sweep.work import Job

    def fields_of(kind: Any) -> dict[str, Any]:
        return {field.name: given[field.name] for field in fields(kind) if field.name in given}

    given["dims"] = {dim: low for dim, (low, high) in sizes.items() if low == high}
    ranges = {dim: ends for dim, ends in sizes.items() if dim not in given["dims"]}
    source = Source(given["data"], given["loader"], given["random"], ranges)
    given["judging"] = {key: given[key] for key in _JUDGING if given[key] is not None}
    model = unpacked(Launch(model))[0].model or model
    job = Job(model, Options.among(given), given["inputs"], **fields_of(Job))
    return Sweep(job, source, given["out"], progress).run(given["jobs"], given["scheduler"])
