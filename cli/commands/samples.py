"""`graphdbg samples`."""

import click

from ...engine.formats import load_model
from ...sample_graphs import samples
from ..output.streams import JsonOutput
from ..render.lines import table
from ..render.styles import NAME
from ..startup import JSON_OPTION, configured_output
from ..subcommands import subcommand


@subcommand("list the bundled samples", rank=10)
@click.command("samples", params=[JSON_OPTION])
def list_samples(as_json: bool) -> int:
    """List the bundled samples."""
    output = configured_output(as_json)
    rows = [
        {"name": name, "file": str(path), "description": load_model(path).description.strip()}
        for name, path in samples().items()
    ]
    if isinstance(output, JsonOutput):
        output.emit({"command": "samples", "ok": True, "samples": rows})
    else:
        cells = [[(row["name"], NAME), row["description"]] for row in rows]
        output.write(table(cells, output.view))
    return 0
