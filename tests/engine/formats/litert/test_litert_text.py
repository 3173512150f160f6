"""--prompt, --generate and --carry go by a signature's names, or by how an input is used."""

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from graphdbg.debugger import GraphdbgError, Session
from support.litert_files import Out, Subgraph, run_on_litert, write_tflite

WORDS = ["pad", "a", "b", "c", "d"]
NEXT = np.roll(np.eye(5, dtype="float32"), 1, axis=1)  # Each word is followed by the next.


@pytest.fixture(autouse=True)
def tokenizer(tmp_path):
    made = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "pad"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.save(str(tmp_path / "tokenizer.json"))


def signed(**names):
    return Subgraph(signature="serving_default", aliases=names)


def decoder(folder, length):
    net = signed(serving_default_tokens="tokens", result="logits")
    ids = net.input("serving_default_tokens", (1, length), "int32")
    y = net.op("GATHER", [NEXT, ids], Out("result", (1, length, 5)), axis=0)
    return write_tflite(folder / "decoder.tflite", net.returning(y))


def test_a_decoder_of_any_length_generates(tmp_path):
    session = Session(decoder(tmp_path, -1), prompt="a", generate=3)
    session.continue_()
    assert session.evaluate("tokens").tolist() == [[2, 3, 4]]


def test_a_decoder_of_one_length_takes_a_prompt_and_refuses_to_generate(tmp_path):
    path = decoder(tmp_path, 4)
    assert Session(path, prompt="b a").evaluate("tokens").tolist() == [[2, 1, 0, 0]]
    with pytest.raises(GraphdbgError, match=r"cannot lengthen .*, which is fixed at 4"):
        Session(path, prompt="b a", generate=2)


def test_the_ids_and_the_mask_of_an_encoder_are_told_by_their_use(tmp_path):
    net = signed(serving_default_args_0="args_0", serving_default_args_1="args_1")
    mask, ids = (net.input(f"serving_default_args_{at}", (2, 3), "int32") for at in range(2))
    rows = net.op("GATHER", [np.arange(5, dtype="int32") + 7, ids], Out("rows", (2, 3), "int32"))
    y = net.op("MUL", [rows, mask], Out("y", (2, 3), "int32"))
    session = Session(write_tflite(tmp_path / "m.tflite", net.returning(y)), prompt="d a")
    session.continue_()
    assert session.evaluate("y").tolist() == [[11, 8, 0]] * 2


def test_a_state_is_carried_under_the_signatures_names(tmp_path):
    net = signed(before="state", after="new_state")
    state = net.input("before", (2,))
    y = net.op("ADD", [state, np.float32([1, 2])], Out("after", (2,)))
    path = write_tflite(tmp_path / "m.tflite", net.returning(y))
    session = Session(path, generate=2, carry=["new_state=state"])
    session.continue_()
    once = run_on_litert(path, {"before": np.zeros(2, "float32")})["after"]
    np.testing.assert_array_equal(
        session.evaluate("after"), run_on_litert(path, {"before": once})["after"]
    )
