"""One user's settings and aliases. They change how things look, never what is computed."""

import json
import os
import re
import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import click

from ..engine.errors import GraphdbgError, did_you_mean
from ..engine.storage.files import read_text, write_text
from .language.table import RELEASED_NAMES

VERSION = 1
_SWITCHES = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def _setting(default: Any, about: str, choices: Any = (True, False)) -> Any:
    return field(default=default, metadata={"about": about, "choices": choices})


def config_path() -> Path:
    home = os.environ.get("XDG_CONFIG_HOME")
    return Path(Path(home, "graphdbg") if home else click.get_app_dir("graphdbg"), "config.toml")


@dataclass
class Config:
    precision: int = _setting(4, "significant digits in tensors, 1 to 17", range(1, 18))
    color: bool = _setting(True, "colours on a terminal; NO_COLOR also turns them off")
    pager: bool = _setting(True, "page output that is longer than the screen")
    status_bar: bool = _setting(True, "the bar below the prompt")
    keys: str = _setting("emacs", "editing keys: emacs or vi", ("emacs", "vi"))
    aliases: dict[str, str] = field(default_factory=dict)

    def set(self, name: str, text: str) -> None:
        name, word = setting_name(name), text.strip().strip("\"'").lower()
        kind, about = type(getattr(self, name)), SETTINGS[name]["about"]
        value = _SWITCHES.get(word) if kind is bool else int(word) if word.isdecimal() else word
        if value not in SETTINGS[name]["choices"]:
            raise GraphdbgError(
                f"{name} cannot be {text}: it is {'on or off' if kind is bool else about}"
            )
        setattr(self, name, value)

    def set_alias(self, name: str, expansion: str) -> None:
        if not re.fullmatch(r"[a-zA-Z][\w-]*", name, re.ASCII):
            raise GraphdbgError(f"{name} cannot be an alias: use letters, digits, - and _")
        # An alias may hide a newer command, as it may have been saved before that existed.
        if name.lower() in RELEASED_NAMES:
            raise GraphdbgError(f"{name} is a command already")
        self.aliases[name.lower()] = expansion

    def read(self, path: Path) -> None:
        try:
            content = tomllib.loads(read_text(path))
            if content.pop("version", VERSION) != VERSION:
                raise GraphdbgError(f"this graphdbg reads version {VERSION} of the file")
            for name, expansion in dict(content.pop("alias", {})).items():
                self.set_alias(name, str(expansion))
            for name, value in content.items():
                self.set(name, str(value))
        except (ValueError, TypeError, RecursionError, GraphdbgError) as error:
            raise GraphdbgError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None

    def write(self, path: Path) -> None:
        def entries(values: dict[str, Any]) -> list[str]:
            return [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in values.items()]

        settings = {"version": VERSION} | {name: getattr(self, name) for name in SETTINGS}
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, "\n".join([*entries(settings), "", "[alias]", *entries(self.aliases), ""]))


SETTINGS = {setting.name: setting.metadata for setting in fields(Config) if setting.metadata}


def setting_name(typed: str) -> str:
    """The field of `Config` that is meant, in whatever case and spelling it was typed."""
    name = typed.lower().replace("-", "_").replace("colour", "color")
    if name not in SETTINGS:
        hint = did_you_mean(name, SETTINGS) or f"; there are {', '.join(SETTINGS)}"
        raise GraphdbgError(f"there is no setting {typed}{hint}")
    return name
