"""Collects timed events, and writes them as the JSON that Perfetto and chrome://tracing read."""

import json
from dataclasses import dataclass
from pathlib import Path

from ...engine.storage.files import atomic_write

MAX_EVENTS = 200_000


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

    def write(self, path: Path) -> None:
        origin = self.events[0].start if self.events else 0

        def nanoseconds(time: float) -> int:
            return round((time - origin) * 1e9)

        with atomic_write(path) as file:
            file.write(b'{"displayTimeUnit": "ms", "traceEvents": [')
            for at, event in enumerate(self.events):
                start, end = nanoseconds(event.start), nanoseconds(event.end)
                record = {"name": event.name, "cat": event.category, "ph": "X", "pid": 1, "tid": 1}
                times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
                file.write(f"{',' * bool(at)}\n{json.dumps(record | times)}".encode())
            file.write(b"\n]}\n")
