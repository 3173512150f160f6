"""Follows each slot from its reads back to its writes, over every path through a function.

That finds the reads that may come before a write or after a free, and also the last uses.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ...errors import LoadError
from .syntax import TERMINATORS, Function, Statement

# The work is one visit for each slot and each block that it is live in.
MAX_VISITS = 20_000_000

# What a cell holds is followed as a variable of its own, named by this prefix and the cell.
_CONTENTS = "*"


@dataclass(slots=True, eq=False)
class _Block:
    statements: list[Statement] = field(default_factory=list)
    predecessors: list[_Block] = field(default_factory=list)
    # How the block leaves each variable that it changes: written (None), or freed by a statement.
    changes: dict[str, Statement | None] = field(default_factory=dict)
    # The first reader of each variable that must be there when the block starts.
    needs: dict[str, Statement] = field(default_factory=dict)
    # Those of its own variables that a later block reads.
    live_out: set[str] = field(default_factory=set)


def check_lifetimes(function: Function) -> None:
    """Checks every read. If the function declares no `free`, marks the last uses of its slots."""
    blocks = _blocks(function)
    needed_in: dict[str, list[_Block]] = {}
    for block in blocks:
        _scan(function, block)
        for variable in block.needs:
            needed_in.setdefault(variable, []).append(block)
    visits = 0
    for variable, readers in needed_in.items():
        visits += _follow_back(variable, readers, blocks[0])
        if visits > MAX_VISITS:
            raise LoadError(
                f"{function.name} keeps too many slots live across too many blocks: "
                f"the limit of slots times blocks is {MAX_VISITS}"
            )
    if not any(statement.frees for statement in function.statements):
        for block in blocks:
            _mark_last_uses(block)


def _blocks(function: Function) -> list[_Block]:
    blocks: list[_Block] = []
    for statement in function.statements:
        if statement.label or not blocks:
            blocks.append(_Block())
        blocks[-1].statements.append(statement)
    by_label = {block.statements[0].label: block for block in blocks}
    for position, block in enumerate(blocks):
        last = block.statements[-1]
        if last.primitive in TERMINATORS:
            for label in last.targets:
                by_label[label].predecessors.append(block)
        else:
            blocks[position + 1].predecessors.append(block)
    return blocks


def _scan(function: Function, block: _Block) -> None:
    changes = block.changes
    for statement in block.statements:
        reads = [operand for operand in statement.operands if function.is_variable(operand)]
        if statement.primitive == "load":
            reads.append(_CONTENTS + reads[0])
        for variable in reads:
            if variable not in changes:
                block.needs.setdefault(variable, statement)
            elif changes[variable]:
                raise _bad_read(statement, variable, changes[variable])
        changes.update(dict.fromkeys(statement.results))
        changes.update(dict.fromkeys(statement.released(), statement))
        if statement.primitive == "alloca":
            changes[_CONTENTS + statement.results[0]] = statement
        elif statement.primitive == "store":
            changes[_CONTENTS + statement.operands[1]] = None


def _follow_back(variable: str, readers: list[_Block], entry: _Block) -> int:
    """Follows a variable back from its readers to its writes. Gives the number of blocks passed."""
    seen = set(readers)
    pending = [(block, block.needs[variable]) for block in reversed(readers)]
    while pending:
        block, reader = pending.pop()
        if block is entry and not variable.startswith("$"):
            raise _bad_read(reader, variable, None)
        for earlier in block.predecessors:
            if variable in earlier.changes:
                if earlier.changes[variable]:
                    raise _bad_read(reader, variable, earlier.changes[variable])
                earlier.live_out.add(variable)
            elif earlier not in seen:
                seen.add(earlier)
                pending.append((earlier, reader))
            elif variable in earlier.needs:
                earlier.live_out.add(variable)
    return len(seen)


def _bad_read(reader: Statement, variable: str, freer: Statement | None) -> LoadError:
    if variable.startswith(_CONTENTS):
        return reader.fault(f"the cell {variable[1:]} is read before it is written by a store")
    if freer is None:
        return reader.fault(f"{variable} is read before it is written")
    return reader.fault(f"{variable} is read after its last use: line {freer.line} frees it")


def _mark_last_uses(block: _Block) -> None:
    live = block.live_out
    for statement in reversed(block.statements):
        slots = dict.fromkeys(name for name in statement.operands if name.startswith("%"))
        if statement.primitive != "return":
            own = slots | dict.fromkeys(statement.results)
            statement.frees = tuple(slot for slot in own if slot not in live)
        live.difference_update(statement.results)
        live.update(slots)
