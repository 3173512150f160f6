"""One user's settings and aliases. They change how things look, never what is computed."""

import os
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import click

from ..engine.errors import GraphdbgError, did_you_mean
from ..engine.storage.files import read_text
from ..engine.storage.outputs import Output, file_kind
from .language.table import first_words

VERSION = 1
MAX_FILE_BYTES = 1 << 20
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

    def __post_init__(self) -> None:
        # The names that `save` has to write.
        self._changed_settings: set[str] = set()
        self._changed_aliases: set[str] = set()

    def set_value(self, name: str, text: str) -> None:
        name, word = setting_name(name), text.strip().strip("\"'").lower()
        kind, about = type(getattr(self, name)), SETTINGS[name]["about"]
        value = _SWITCHES.get(word) if kind is bool else int(word) if word.isdecimal() else word
        if value not in SETTINGS[name]["choices"]:
            raise GraphdbgError(
                f"{name} cannot be {text}: it is {'on or off' if kind is bool else about}"
            )
        setattr(self, name, value)
        self._changed_settings.add(name)

    def set_alias(self, name: str, expansion: str) -> None:
        if not re.fullmatch(r"[a-zA-Z][\w-]*", name, re.ASCII):
            raise GraphdbgError(f"{name} cannot be an alias: use letters, digits, - and _")
        self.aliases[name.lower()] = expansion
        self._changed_aliases.add(name.lower())

    def remove_alias(self, name: str) -> None:
        self.aliases.pop(name.lower(), None)
        self._changed_aliases.add(name.lower())

    def read(self, path: Path) -> list[str]:
        """Takes every good entry of the file, and gives a message for each bad one."""
        content, faults = _parsed(path, tomllib.loads), []
        entries = [(self.set_alias, *entry) for entry in content.pop("alias", {}).items()]
        entries += [(self.set_value, *entry) for entry in content.items() if entry[0] != "version"]
        for take, name, value in entries:
            try:
                take(name, str(value))
            except (ValueError, GraphdbgError) as error:
                faults.append(f"{path}: {error}")
        hiding = sorted(self.aliases.keys() & first_words().keys())
        faults += [f"{path}: the alias {name} hides the command of that name" for name in hiding]
        self._changed_settings.clear()
        self._changed_aliases.clear()
        return faults

    def save(self, path: Path) -> None:
        """Writes this session's changes into the file, and leaves the rest of it as it is.

        So comments, mistyped entries and what another session has saved meanwhile all stay.
        """
        import tomlkit

        if path.exists():
            try:
                document = _parsed(path, tomlkit.parse)
            except GraphdbgError as error:
                raise GraphdbgError(f"{error}; nothing is saved until that is mended") from None
        else:
            defaults = {name: getattr(self, name) for name in SETTINGS}
            document = tomlkit.parse(tomlkit.dumps({"version": VERSION} | defaults))
        for name in sorted(self._changed_settings):
            _put(document, name, getattr(self, name), _usual_spelling)
        for name in sorted(self._changed_aliases):
            _put(document.setdefault("alias", {}), name, self.aliases.get(name), str.lower)
        path.parent.mkdir(parents=True, exist_ok=True)
        kind = file_kind("a config file", lambda path: True)  # It has just been read as one.
        Output(path.resolve(), kind).write_text(tomlkit.dumps(document))  # A link must stay.
        self._changed_settings.clear()
        self._changed_aliases.clear()


def _parsed(path: Path, parse: Callable[[str], Any]) -> Any:
    """The file's content, if it is TOML of the right version and layout."""
    text = read_text(path, MAX_FILE_BYTES)
    try:
        content = parse(text)
    except Exception as error:  # tomlkit's errors have no common base with tomllib's.
        raise GraphdbgError(f"{path}: {error}") from None
    if content.get("version", VERSION) != VERSION:
        raise GraphdbgError(f"{path}: this graphdbg reads version {VERSION} of the file")
    if not isinstance(content.get("alias", {}), dict):
        raise GraphdbgError(f"{path}: the aliases go under a line [alias]")
    return content


def _put(table: Any, name: str, value: Any, usual_spelling: Callable[[str], str]) -> None:
    """Sets an entry under each spelling that it has in the table. None removes it."""
    for key in [key for key in table if usual_spelling(key) == name] or [name]:
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value


def _usual_spelling(setting: str) -> str:
    return setting.lower().replace("-", "_").replace("colour", "color")


SETTINGS = {setting.name: setting.metadata for setting in fields(Config) if setting.metadata}


def setting_name(typed: str) -> str:
    """The field of `Config` that is meant, in whatever case and spelling it was typed."""
    name = _usual_spelling(typed)
    if name not in SETTINGS:
        hint = did_you_mean(name, SETTINGS) or f"; there are {', '.join(SETTINGS)}"
        raise GraphdbgError(f"there is no setting {typed}{hint}")
    return name
