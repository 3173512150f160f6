"""What `compare` adds for a file of converted weights and settings, such as GGUF."""

from dataclasses import field

from ...engine.records import record
from .common import VOLATILE


@record
class SettingDifference:
    key: str  # The file's.
    value: str | None  # None where it is not set.
    other_value: str | None


@record
class RankedWeight:
    name: str
    type: str
    impact: float  # How far its rounding alone moves the output.
    estimated: bool


@record
class TokensParted:
    """Where the two tokenizers part on one text."""

    position: int  # Of the first token that differs.
    ids: tuple[int, ...]  # All of the converted file's.
    other_ids: tuple[int, ...]


@record
class ComparedConversion:
    weights: int  # In the converted file.
    weights_found: int  # Those whose numbers the other side has too, but for rounding.
    is_sound: bool  # Whether nothing but rounding sets the two apart.
    rounding: float | None  # How far that alone moves the output, if the file is quantised.
    settings: tuple[SettingDifference, ...] = ()
    tokens: TokensParted | None = None
    ranked_weights: tuple[RankedWeight, ...] = ()  # With --sort impact, the worst first.
    kept_precise: tuple[str, ...] = ()  # The worst of them.
    added_bytes: int = 0  # What that costs.
    quantize_command: str | None = field(default=None, metadata=VOLATILE)
