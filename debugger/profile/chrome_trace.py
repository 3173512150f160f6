"""Collects timed events, and writes them as the JSON that Perfetto and chrome://tracing read."""

import json
from dataclasses import dataclass

from ...engine.storage.outputs import Output, file_kind, starts_with

MAX_EVENTS = 200_000

_START = b'{"displayTimeUnit": "ms", "traceEvents": ['
TRACE = file_kind("a trace from `profile`", starts_with(_START))


@dataclass(slots=True)
class Event:
    """Times are in seconds. A viewer nests an event under those that span it."""

    name: str
    category: str
    start: float
    end: float


class ChromeTrace:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.left_out = 0

    def add(self, event: Event) -> Event:
        """Add an event as it begins, so that none is kept without those around it."""
        if len(self.events) < MAX_EVENTS:
            self.events.append(event)
        else:
            self.left_out += 1
        return event

    def write(self, output: Output) -> None:
        origin = self.events[0].start if self.events else 0

        def nanoseconds(time: float) -> int:
            return round((time - origin) * 1e9)

        with output.draft() as draft, draft.open("wb") as file:
            file.write(_START)
            for at, event in enumerate(self.events):
                start, end = nanoseconds(event.start), nanoseconds(event.end)
                record = {"name": event.name, "cat": event.category, "ph": "X", "pid": 1, "tid": 1}
                times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
                file.write(f"{',' * bool(at)}\n{json.dumps(record | times)}".encode())
            file.write(b"\n]}\n")
