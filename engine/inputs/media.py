"""Turns a picture, a sound or a line of text into a model's inputs, and says what it did."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..errors import GraphdbgError, InputError
from ..ir.graph import Model, ValueType
from ..values import Array
from .generation import SAMPLE_RATE_NAMES
from .parsing import PICTURES, SOUNDS, listed, required_inputs
from .pieces import Piece
from .processors import (
    PICTURE,
    SOUND,
    TEXT,
    Processor,
    beside,
    find_processor,
    imported,
    load_tokenizer,
)
from .uses import index_limit

_CHANNEL_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_BILINEAR = 2  # Pillow's number for it.
_USE_A_PROCESSOR = "--processor NAME_OR_FOLDER prepares it as a model of transformers expects"
# What exporters call the inputs that a tokenizer makes.
_TOKEN_INPUTS = {"attention_mask": "mask", "token_type_ids": "type|segment"}
_PROMPT = "--prompt"
_NUMBERED = re.compile(r"args_\d+")


class Prepared(NamedTuple):
    values: dict[str, Any]
    account: str  # What was done, for the user.
    configs: tuple[Path, ...]  # The files that decided it.


def prepare(model: Model, piece: Piece, file: Path, name: str | None) -> Prepared:
    """`name` is the input that the user has chosen for it, if any."""
    suffix = file.suffix.lower()
    kind = _Picture if suffix in PICTURES else _Sound if suffix in SOUNDS else _Text
    return _prepared(kind(model, piece, name), file)


def prepare_prompt(model: Model, prompt: str, tokenizer: Path | None) -> Prepared:
    """As for a line of a text file: padded or cut to the length that the model takes."""
    piece = Piece(Path(_PROMPT), tokenizer=tokenizer, content=prompt)
    return _prepared(_Text(model, piece, None), Path())


def _prepared(preparing: "_Preparing", file: Path) -> Prepared:
    try:
        values = preparing.values(file)
    except GraphdbgError as error:
        raise InputError(str(error)) from None
    except Exception as error:  # Each library has kinds of its own.
        raise InputError(f"cannot prepare {preparing.label}: {error}") from None
    return Prepared(values, f"{preparing.label}, {', '.join(preparing.steps)}", preparing.configs)


class _Preparing:
    """What the three kinds share: choosing the input, calling a processor, and the account."""

    def __init__(self, model: Model, piece: Piece, name: str | None) -> None:
        self.model, self.piece, self.name = model, piece, name
        self.label = Path(str(piece.argument(model).path)).name
        self.steps: list[str] = []
        self.configs: tuple[Path, ...] = ()

    def values(self, file: Path) -> dict[str, Any]:
        raise NotImplementedError

    def declared(self, name: str) -> ValueType:
        return self.model.graph.types.get(name, ValueType())

    def fixed_sizes(self, name: str, rank: int) -> list[int | None]:
        """None for each size that is open. `rank` serves if the model does not even state that."""
        if (shape := self.declared(name).shape) is None:
            return [None] * rank
        return [dim if isinstance(dim, int) else None for dim in shape]

    def target(self, usual: str, suits: Callable[[ValueType], bool]) -> str:
        """The input that it is for: the chosen one, that of the usual name, or the only fit."""
        required = required_inputs(self.model)
        spelled = [x for x in (*required, *self.model.aliases) if re.fullmatch(usual, x, re.I)]
        named = [name for name in required if name in {*map(self.model.own_name, spelled)}]
        fitting = named or [name for name in required if suits(self.declared(name))] or required
        if self.name is None and len(fitting) != 1:
            file = "FILE.txt" if self.label == _PROMPT else self.piece
            raise InputError(
                f"{self.label} does not say which input it is for; give it as NAME={file}, "
                f"where NAME is one of {listed(fitting)}"
            )
        return self.name or fitting[0]

    def processed(self, processor: Processor, content: Any, **keywords: Any) -> dict[str, Array]:
        self.steps.append(f"prepared by {processor.title}")
        self.configs = processor.configs
        made = processor.call(content, return_tensors="np", **keywords)
        return {key: np.asarray(value) for key, value in made.items()}

    def placed(self, made: Mapping[str, Array], main: str, target: str) -> dict[str, Array]:
        """The main tensor goes to the target, and others to any inputs of their names."""
        others = {self.model.own_name(key): x for key, x in made.items() if key != main}
        values = {target: made[main]} | {
            k: x for k, x in others.items() if k in self.model.graph.inputs
        }
        for name, value in values.items():
            if len(self.fixed_sizes(name, value.ndim)) == value.ndim - 1:  # It takes no batch.
                values[name] = value[0]
        return values


def _has_rank(declared: ValueType, *ranks: int) -> bool:
    is_plain = declared.dtype in (None, *dtypes.FLOATS, np.dtype(np.uint8))
    return bool(is_plain or declared.quantisation) and (
        declared.shape is None or len(declared.shape) in ranks
    )


class _Picture(_Preparing):
    def values(self, file: Path) -> dict[str, Any]:
        pillow = imported("PIL.Image", "media", "a picture")
        from PIL.ImageOps import exif_transpose

        # Pillow goes by the content, and has other programs open some formats.
        formats = sorted({*filter(None, map(pillow.registered_extensions().get, PICTURES))})
        with pillow.open(file, formats=formats) as stored:
            image = exif_transpose(stored)
        if image.mode.startswith("I;16"):  # Pillow would clip it to 8 bits, and not scale it.
            image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        target = self.target("pixel_values", lambda declared: _has_rank(declared, 3, 4))
        # A recorded module takes any size, but its example shows what it is meant for.
        example = np.shape(self.model.samples.get(target, ()))
        sizes = [*example] if example[1:] else self.fixed_sizes(target, 4)
        channels_last = len(sizes) > 2 and sizes[-1] in _CHANNEL_MODES and sizes[-3] not in (1, 3)
        if processor := find_processor(self.model, PICTURE, self.piece.processor):
            made = self.processed(processor, image.convert("RGB"))
            main = processor.call.model_input_names[0]
            if channels_last:
                made[main] = np.moveaxis(made[main], -3, -1)
                self.steps.append("with its channels moved last")
            return self.placed(made, main, target)
        if len(sizes) == 3 and not channels_last and sizes[0] != 3:  # A batch of grey ones.
            return {target: self._plain(image, target, 1, *sizes[1:])[None, ..., 0]}
        if len(sizes) not in (3, 4):
            raise InputError(f"input {target} is {self.declared(target)}, which is no picture")
        *_, first, second, third = sizes
        layout = (third, first, second) if channels_last else (first, second, third)
        pixels = self._plain(image, target, *layout)
        pixels = pixels if channels_last else np.moveaxis(pixels, -1, 0)
        return {target: pixels[None] if len(sizes) == 4 else pixels}

    def _plain(
        self, image: Any, target: str, channels: int | None, height: int | None, width: int | None
    ) -> Array:
        """As [height, width, channels]."""
        if (mode := _CHANNEL_MODES.get(channels or 3)) is None:
            raise InputError(f"input {target} has {channels} channels, so it is no picture")
        size = width or image.width, height or image.height
        how = "kept at" if size == image.size else "resized to"
        self.steps += [f"as {'grey' if mode == 'L' else mode}", f"{how} {size[0]}×{size[1]}"]
        resized = image.convert(mode).resize(size, _BILINEAR)
        pixels, dtype = np.atleast_3d(resized), self.declared(target).dtype or dtypes.FLOAT32
        if how := self.declared(target).quantisation:
            low, high = how.limits()
            self.steps.append(
                f"over the input's range of {low:.3g} to {high:.3g}; {_USE_A_PROCESSOR}"
            )
            return how.codes(low + pixels / 255 * (high - low))
        is_scaled = dtype in dtypes.FLOATS
        self.steps.append(
            f"from 0 to {1 if is_scaled else 255} and not normalised; {_USE_A_PROCESSOR}"
        )
        return (pixels / 255).astype(dtype) if is_scaled else pixels


class _Sound(_Preparing):
    def values(self, file: Path) -> dict[str, Any]:
        soundfile = imported("soundfile", "media", "a sound")
        channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        if not channels.size:
            raise InputError(f"{file}: the sound is empty")
        signal = channels.mean(axis=1)
        self.steps += ["mixed to mono"] * (channels.shape[1] > 1)
        usual = r"input_values|input_features|.*(audio|wav|speech)(?!.*len).*"
        target = self.target(usual, lambda declared: _has_rank(declared, 1, 2, 3))
        if processor := find_processor(self.model, SOUND, self.piece.processor):
            if rate != (wanted := processor.call.sampling_rate):
                signal = imported("soxr", "media", "resampling").resample(signal, rate, wanted)
                self.steps.append(f"resampled from {rate} to {wanted} Hz")
            made = self.processed(processor, signal, sampling_rate=wanted)
            if len(signal) > (most := getattr(processor.call, "n_samples", len(signal))):
                self.steps.append(f"which keeps the first {most / wanted:g} s")
            return self.placed(made, processor.call.model_input_names[0], target)
        sizes = self.fixed_sizes(target, 2)
        long_axes = [at for at, size in enumerate(sizes) if size != 1 and (at or not sizes[1:])]
        if len(long_axes) != 1 and not (long_axes and sizes[1:] == [None, None]):
            raise InputError(
                f"input {target} is {self.declared(target)}, which is no waveform; "
                f"for {self.label}, {_USE_A_PROCESSOR}"
            )
        if (length := sizes[long_axes[-1]] or len(signal)) != len(signal):
            self.steps.append(f"{'cut' if length < len(signal) else 'padded'} to {length} samples")
            signal = np.pad(signal[:length], (0, max(0, length - len(signal))))
        self.steps.append(f"at its own {rate} Hz, from -1 to 1; {_USE_A_PROCESSOR}")
        shape = [length if at == long_axes[-1] else 1 for at in range(len(sizes))]
        rates = [name for name in self.model.graph.inputs if name.lower() in SAMPLE_RATE_NAMES]
        return {target: signal.reshape(shape)} | {
            name: np.full([1] * len(self.fixed_sizes(name, 0)), rate).tolist() for name in rates
        }


class _Text(_Preparing):
    def values(self, file: Path) -> dict[str, Any]:
        line, required = self.piece.content, required_inputs(self.model)
        extras = {
            key: name
            for key, pattern in _TOKEN_INPUTS.items()
            for name in reversed(required)
            if name != self.name and required[1:] and re.search(pattern, name, re.IGNORECASE)
        }
        if not extras and (used := self._told_by_use(required)):
            self.name, extras = used.pop("input_ids"), used
            self.steps += [f"with {name} taken for its {key}" for key, name in used.items()]
        others = [self.declared(name) for name in extras.values()]
        target = self.target(
            "input_ids|ids|tokens|token_ids|input_tokens",
            lambda kind: _takes_text(kind) and not any(kind is other for other in others),
        )
        declared = self.declared(target)
        if declared.dtype == dtypes.STRING:
            self.steps.append("as a string")
            return {target: np.full([1] * len(self.fixed_sizes(target, 1)), line, dtypes.STRING)}
        made = self._tokenised(line, target) if _takes_text(declared) else None
        if made is None:
            return {target: self._numbers(line, target)}
        self.steps.append(f"{made['attention_mask'].sum()} tokens")
        *batch, _ = self.fixed_sizes(target, 2) or [None]
        if batch and (rows := batch[0] or 1) > 1 and not self.model.samples:
            made = {key: x.repeat(rows, axis=0) for key, x in made.items()}
            self.steps.append(f"in each of its {rows} rows")
        return self.placed({extras.get(k, k): x for k, x in made.items()}, "input_ids", target)

    def _told_by_use(self, required: Sequence[str]) -> dict[str, str]:
        """The inputs for a tokenizer's results, where they have only numbers, as `args_0` has.

        Ids pick rows of the longest table, token types one of two rows, and a mask picks none.
        """
        names = [x for x in required if _takes_text(self.declared(x))]
        if len(names) < 2 or not all(_NUMBERED.search(x) for x in names):
            return {}
        limits = {name: index_limit(self.model, name, {}) or 0 for name in names}
        ids = self.model.own_name(self.name or max(names, key=limits.__getitem__))
        if limits.pop(ids, 0) <= max(2, *limits.values()):
            return {}
        found = {"input_ids": ids}
        for key, limit in ("attention_mask", 0), ("token_type_ids", 2):
            fits = [x for x in limits if limits[x] == limit]
            if len(fits) == 1 and self.declared(fits[0]).shape == self.declared(ids).shape:
                found[key] = fits[0]
        return found

    def _tokenised(self, line: str, target: str) -> dict[str, Array] | None:
        """Padded or cut, if the model takes only one length. None if there is no tokenizer."""
        piece, length = self.piece, self.fixed_sizes(target, 2)[-1]
        has_own = piece.tokenizer is not None and piece.processor is None
        if self.model.tokenizer and piece.tokenizer is None and piece.processor is None:
            ids = np.array([self.model.tokenizer.encode(line)], np.int64)
            self.steps.append("split by the model's own tokenizer")
            return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        if not has_own and (processor := find_processor(self.model, TEXT, piece.processor)):
            tokenizer = processor.call
            whole, most = len(tokenizer(line)["input_ids"]), length or tokenizer.model_max_length
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            fitting = {"max_length": most, "truncation": True, "padding": "max_length"}
            is_refitted = whole > most or (length is not None and whole < length)
            made = self.processed(
                processor, line, return_attention_mask=True, **fitting if is_refitted else {}
            )
        elif file := piece.tokenizer or beside(self.model, "tokenizer.json"):
            file = file.expanduser()
            file = file / "tokenizer.json" if file.is_dir() else file
            tokenizer, self.configs = load_tokenizer(file), (file,)
            self.steps.append(f"split by {file}")
            encoding = tokenizer.encode(line, add_special_tokens=False)
            whole = len(encoding) + (special := tokenizer.num_special_tokens_to_add(False))
            encoding.truncate(max(0, (length or whole) - special))
            encoding = tokenizer.post_process(encoding)
            encoding.pad(length or 0)
            parts = encoding.ids, encoding.attention_mask, encoding.type_ids
            made = {
                key: np.array([part], np.int64)
                for key, part in zip(("input_ids", *_TOKEN_INPUTS), parts)
            }
        else:
            return None
        if (kept := made["input_ids"].shape[-1]) != whole:
            self.steps.append(f"{'cut' if kept < whole else 'padded'} from {whole} to {kept}")
        return made

    def _numbers(self, line: str, target: str) -> Any:
        """A row as `np.savetxt` writes it."""
        cells = line.split(",") if "," in line else line.split()
        try:
            numbers = np.array(
                [int(cell) if cell.strip().isdecimal() else float(cell) for cell in cells]
            )
        except ValueError:
            advice = f"input {target} takes numbers, with spaces or commas between them"
            if _takes_text(self.declared(target)):
                advice = (
                    "text needs a tokenizer: give --processor NAME_OR_FOLDER or --tokenizer FILE, "
                    "or put a tokenizer.json beside the model"
                )
            raise InputError(f"{self.label}: {advice}") from None
        sizes = self.fixed_sizes(target, 2)
        shape = [size or 1 for size in sizes]
        open_axes = [at for at, size in enumerate(sizes) if size is None]
        if open_axes and (open_axes[-1] or not sizes[1:]):  # A line is one sample, never a batch.
            shape[open_axes[-1]] = max(1, len(numbers) // int(np.prod(shape)))
        if np.prod(shape) != len(numbers):
            raise InputError(
                f"{self.label} has {len(numbers)} numbers, but input {target} is "
                f"{self.declared(target)}"
            )
        self.steps.append(f"{len(numbers)} numbers")
        return numbers.reshape(shape).tolist()


def _takes_text(declared: ValueType) -> bool:
    if declared.dtype is None or declared.quantisation:
        return False
    return declared.dtype == dtypes.STRING or declared.dtype.kind in "iu"
