"""Checks the options of an engine that takes a few choices and a number of threads."""

import re
from collections.abc import Collection, Mapping

from ..errors import GraphdbgError, did_you_mean

_SPELLINGS = {"true": "on", "1": "on", "false": "off", "0": "off"}


def spelt_options(
    engine: str, given: Mapping[str, str], choices: Mapping[str, Collection[str]], threads: str
) -> dict[str, str]:
    """The user's options as the engine spells them. `threads` is the key for their number."""

    def spelt(key: str, text: str) -> str:
        if key == threads:
            if not re.fullmatch("[1-9][0-9]{0,3}", text):
                raise GraphdbgError(f"{key} must be a number of threads, not {text}")
            return text
        if key not in choices:
            known = [*choices, threads]
            hint = did_you_mean(key, known) or f", only {', '.join(known)}"
            raise GraphdbgError(f"{engine} has no option {key}{hint}")
        if (choice := _SPELLINGS.get(text.lower(), text.lower())) not in choices[key]:
            raise GraphdbgError(f"{key} must be one of {', '.join(choices[key])}, not {text}")
        return choice

    return {key: spelt(key, text) for key, text in given.items()}
