"""Times opening MiniLM as a PyTorch module: `python benchmarks/torch_opening.py [OTHER_PYTHON]`.

The peer is one plain call of the module. OTHER_PYTHON is an interpreter that has another version of
graphdbg; this one then may take at most 1.3 times as long, and no more memory.
"""

import argparse
import sys
from functools import partial

from measuring import alternate, run_command

MOST_TIME, MOST_MEMORY = 1.3, 1.01  # Peaks differ by up to 1% from run to run.

# It prints the processor time of the first opening or call alone, without the imports.
SCRIPT = """
import sys, time, torch, transformers
from graphdbg.debugger import Session
Session(torch.nn.ReLU(), torch.ones(1))
model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
ids = torch.arange(1000, 1000 + int(sys.argv[2]))[None]
inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
started = time.process_time()
if sys.argv[1] == "open":
    Session(model, inputs).stop
else:
    with torch.no_grad():
        model(**inputs)
print(time.process_time() - started)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other_python", nargs="?")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=128)
    given = parser.parse_args()
    ways = {"plain call": (sys.executable, "call"), "graphdbg": (sys.executable, "open")}
    ways |= {"other version": (given.other_python, "open")} if given.other_python else {}
    contenders = {
        name: partial(
            run_command, [python, "-c", SCRIPT, way, str(given.tokens)], prints_its_time=True
        )
        for name, (python, way) in ways.items()
    }
    costs = alternate(contenders, given.rounds)
    for name, (seconds, peak) in costs.items():
        times = seconds / costs["plain call"].seconds
        print(f"{name:14} {seconds * 1e3:6.0f} ms  {times:5.2f}x  {peak / 2**20:6.0f} MB")
    if given.other_python:
        time, memory = (a / b for a, b in zip(costs["graphdbg"], costs["other version"]))
        print(f"beside the other version: {time:.2f}x the time, {memory:.3f}x the memory")
        sys.exit(time > MOST_TIME or memory > MOST_MEMORY)


if __name__ == "__main__":
    main()
