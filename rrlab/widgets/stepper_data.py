"""What the stepper shows, as JSON. It needs no widget, so a page without a kernel can carry it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rrlab.debugger.cells import Cell, TracedExecution, bits_of, matrix_cells, matrix_values, value_of
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation, Link
from rrlab.debugger.names import SourceLine
from rrlab.debugger.player import Player
from rrlab.debugger.variables import cell_of, find_variable, in_scope, variable_named
from rrlab.display import size_text
from rrlab.errors import Error
from rrlab.layouts import live
from rrlab.layouts.lookup import fragments, matrices_of
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES
from rrlab.machine.symbols import SourceVariable
from rrlab.numerics.formats import PRED, decode, format_of
from rrlab.text import printable

Json = dict[str, Any]

TYPES = ("u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "e4m3", "e5m2", "f16", "bf16", "f32", "f64")
FORMATS = ("auto", "hex", *TYPES)

_TIMELINE_POINTS = 2048
_MEMORY_ROWS, _MEMORY_ROW_BYTES = 12, 32
_MOST_VARIABLES, _MOST_PARTS = 200, 16  # that are shown, and of each
_SAMPLED_SCOPES = 200  # instructions at which to look for variables
_CONTEXT_LINES = 12  # around each statement of an excerpt


class _Shown(NamedTuple):
    """A register and its format. It reads beneath `Debugger.register`, whose labels cost more than all the rest."""

    player: Player
    register: Register
    format: str
    first_warp: int  # of the debugger's block

    @classmethod
    def of(cls, debugger: Debugger, name: str, wanted: str) -> "_Shown":
        """A register too narrow for the wanted format keeps its own. Wide integers are mostly addresses."""
        cursor = debugger.cursor
        register, own = cursor.player.names.find(name, cursor.time)
        if (width := register.width) == 1:
            wanted = "pred"
        elif wanted == "auto" or (wanted != "hex" and format_of(wanted).bits > width):
            wanted = "hex" if own.bits >= 64 and not own.is_float else own.name
        return cls(cursor.player, register, wanted, cursor.first_thread // LANES)

    @property
    def dtype(self) -> str | None:
        return {"pred": None, "hex": f"u{min(self.register.width, 64)}"}.get(self.format, self.format)

    def column(self, step: int, warp: int) -> Json:
        """Just before a step. `values` has a list of parts for each lane."""
        held = self.player.register(self.register, int(self.player.trace.starts[step]))[self.first_warp + warp]
        lanes = held.reshape(LANES, -1)
        bits = [str(lane[0]).lower() if self.format == "pred" else f"0x{lane.tobytes()[::-1].hex()}" for lane in lanes]
        if self.format == "hex" and self.register.width == 64:  # an address or a handle is mostly zeros
            digits = len(f"{int(held.max()):x}")
            values = [[f"0x{each[-digits:]}"] for each in bits]
        elif self.format in ("hex", "pred"):
            values = [[each] for each in bits]
        else:
            element = format_of(self.format)
            parts = decode(lanes.view(f"u{element.size}"), element).tolist()
            values = [[_number(part, self.format) for part in lane] for lane in parts]
        name, variable = self.register.name, self.player.program.listing.variable_in(self.register)
        label = f"{name} ({variable})" if variable and name.startswith("%") else variable or name
        return {"name": name, "label": label, "step": step, "format": self.format, "values": values, "bits": bits}


def _parts(debugger: Debugger, variable: SourceVariable, thread: int, format: str) -> Iterator[tuple[str, str]]:
    """The name and the value of its first scalars."""
    player, time = debugger.cursor.player, debugger.cursor.time
    for scalar in islice(variable.scalars(), _MOST_PARTS):
        try:
            cell = cell_of(player, scalar, 0, time, debugger.cursor.first_thread + thread)
        except Error:
            yield scalar.name, "?"
            continue
        bits, element = bits_of(player, cell), cell.format
        if element is PRED:
            yield scalar.name, str(bool(bits)).lower()
        else:
            yield scalar.name, f"{bits:#x}" if format == "hex" else _number(value_of(bits, element), element.name)


def _watched_column(debugger: Debugger, name: str, warp: int, format: str) -> Json | None:
    """None for a variable that is not in scope."""
    player, step = debugger.cursor.player, debugger.step
    try:
        if (variable := variable_named(player, debugger.cursor.origin, name)) is None:
            return _Shown.of(debugger, name, format).column(step, warp)
    except Error:
        return None
    threads = range(LANES * warp, min(LANES * (warp + 1), debugger.threads))
    values = [[value for _, value in _parts(debugger, variable, each, format)] or ["?"] for each in threads]
    return {"name": name, "label": name, "step": step, "format": "", "values": values, "bits": [name] * len(values)}


def watchable(debugger: Debugger, name: str) -> str:
    """A register, or a variable that is in scope at some step."""
    player = debugger.cursor.player
    if name in player.names:
        return name
    for origin in {step.origin.line: step.origin for step in player.program.steps}.values():
        with suppress(Error):
            find_variable(player.program.listing, origin, name)
            return name
    variable_named(player, debugger.cursor.origin, name)  # for its error, or else that of a register
    return str(debugger.register(name).name)


def variables(debugger: Debugger, thread: int, format: str) -> list[Json]:
    """Those in scope, as one thread has them. Variables without a name are left out."""
    known = in_scope(debugger.cursor.player.program.listing, debugger.cursor.origin)
    rows = []
    for name, variable in islice((each for each in known.items() if not each[0].startswith("%")), _MOST_VARIABLES):
        parts = [(printable(path), value) for path, value in _parts(debugger, variable, thread, format)]
        is_cut = any(islice(variable.scalars(), _MOST_PARTS, None))
        rows.append({"name": printable(name), "parts": parts, "isCut": is_cut})
    return rows


def program(debugger: Debugger, first: int, last: int) -> Json:
    """What is the same at every step from `first` to `last`."""
    sampled = np.linspace(first, last, min(last - first + 1, _TIMELINE_POINTS)).round().astype(np.int64)
    course = debugger.timeline.isel(step=np.minimum(sampled, debugger.steps - 1))
    return {
        "kernel": debugger.launch.kernel,
        "block": _recorded(debugger),
        "steps": debugger.steps,
        "threads": debugger.threads,
        "first": first,
        "last": last,
        "lines": course["line"].values.tolist(),
        "warps": course["warp"].values.tolist(),
        "hasLines": debugger.cursor.player.lines.are_known,
        "hasVariables": _has_variables(debugger),
        "formats": FORMATS,
        "memoryFormats": FORMATS[1:],
        "spaces": list(_spaces(debugger)),
    }


def _recorded(debugger: Debugger) -> str:
    is_alone = debugger.cursor.player.clusters.size == 1
    return f"block {debugger.block}" if is_alone else f"the cluster of block {debugger.block}"


def runs_by_line(debugger: Debugger) -> bytes:
    program = debugger.cursor.player.program
    runs = np.bincount(debugger.timeline["line"].values, minlength=debugger.text.count("\n") + 2)
    for origin in program.origins:
        if runs[origin.line]:
            runs[origin.line + 1 : program.listing.last_line(origin) + 1] = runs[origin.line]
    return runs.astype("<u4").tobytes()


def group_name(debugger: Debugger) -> str:
    """Such as "warp 3" or "subgroup 1"."""
    player = debugger.cursor.player
    name = f"{player.program.listing.conventions.group} {player.program.listing.warp_name(debugger.warp)}"
    return name if player.clusters.size == 1 else f"block {debugger.block}, {name}"


def place(debugger: Debugger, source: SourceLine | None = None) -> Json | None:
    """A line of source, by default the current one, with its file named as in a breakpoint."""
    if (source := source or debugger.source) is None:
        return None
    return {"file": printable(debugger.cursor.player.lines.short_name(source.file)), "line": source.line}


def scene(debugger: Debugger, warp: int, format: str, watched: Sequence[str] = (), by_lane: bool = False) -> Json:
    """The current step, and the registers around it in the lanes of one warp; or else its matrices."""
    step = debugger.step
    is_running = step < debugger.steps and warp == debugger.warp
    is_on_matrices = is_running and live.opcode(debugger) is not None

    def written_by(by: int) -> list[Json]:
        writer = debugger.twin_at(by)
        after = debugger.twin_at(by)
        after.forward()
        names = after.changed() if writer.warp == warp else []
        shown = [_Shown.of(writer, name, format) for name in names]
        before = [each.column(by, warp)["values"] for each in shown]
        return [each.column(by + 1, warp) | {"before": old} for each, old in zip(shown, before, strict=True)]

    def now(names: Sequence[str]) -> list[Json]:
        return [_Shown.of(debugger, name, format).column(step, warp) for name in names]

    # In order of time, since going back costs more than going on.
    groups = {}
    if not (operands := matrices(debugger) if is_on_matrices and not by_lane else []):
        changed = [] if (previous := debugger.cursor.previous_step) is None else written_by(previous)
        followed = [column for name in watched if (column := _watched_column(debugger, name, warp, format))]
        read = now(debugger.operands() if is_running else [])
        results = written_by(step) if is_running else []
        groups = {"watched": followed, "will write": results, "reads": read, "last step wrote": changed}
    ending = "The block has ended." if step == debugger.steps else None
    return {
        "step": step,
        "line": debugger.line,
        "lastLine": debugger.cursor.player.program.listing.last_line(debugger.cursor.origin),
        "statement": debugger.statement,
        "warp": debugger.warp,
        "group": group_name(debugger),
        "mask": f"{debugger.mask:#010x}",
        "place": place(debugger),
        "ending": debugger.error if debugger.error and step >= debugger.steps - 1 else ending,
        "shownWarp": warp,
        "active": debugger.mask if is_running else 0,
        "groups": [{"title": title, "registers": each} for title, each in groups.items() if each],
        "isOnMatrices": is_on_matrices,
        "matrices": operands,
    }


def first_file(debugger: Debugger) -> str | None:
    player = debugger.cursor.player
    sources = map(player.source_map.line_of, player.program.origins if player.lines.are_known else ())
    return next((each.file for each in sources if each), None)


def source_file(debugger: Debugger, file: str) -> Json:
    """Nothing if its text is not known."""
    player = debugger.cursor.player
    if not (lines := player.source_map.text_of(file)):
        return {}
    text = "\n".join(lines.get(number, "").rstrip() for number in range(1, max(lines) + 1))
    name, runs = printable(player.lines.short_name(file)), player.lines.runs_in(file)
    return {"name": name, "text": text.encode(errors="replace").decode(), "runs": dict(runs)}


def hover_text(debugger: Debugger, name: str, thread: int, format: str) -> str:
    """What a variable or a register holds in a thread."""
    player = debugger.cursor.player
    if variable := variable_named(player, debugger.cursor.origin, name):
        lines = [f"{path} = {value}" for path, value in _parts(debugger, variable, thread, format)]
        return printable("\n".join([*lines, "…"] if any(islice(variable.scalars(), _MOST_PARTS, None)) else lines))
    warp, lane = divmod(thread, LANES)
    column = _Shown.of(debugger, name, format).column(debugger.step, warp)
    text = f"{column['label']} = {' '.join(column['values'][lane])}"
    return text if column["format"] in ("hex", "pred") else f"{text}  ({column['format']}, {column['bits'][lane]})"


def matrices(debugger: Debugger) -> list[Json]:
    """The operands of the matrix instruction that is about to run. A result is as the step leaves it."""
    player, run = debugger.cursor.player, TracedExecution(debugger.cursor.player, debugger.cursor.entries[-1])
    if run.product:
        found = {role.upper(): (matrix_values(run, role), getattr(run.product, role).format) for role in "abcd"}
        if not run.product.adds:
            del found["C"]
    else:
        found = {
            name: (
                np.reshape([value_of(bits_of(player, each), each.format) for each in cells], (-1, columns)),
                cells[0].format,
            )
            for name, (cells, columns) in _moved_matrices(debugger).items()
        }
    return [
        {
            "name": name,
            "format": element.name,
            "columns": values.shape[-1],
            "values": [_number(each, element.name) for each in values.ravel().tolist()],
        }
        for name, (values, element) in found.items()
    ]


def product_size(debugger: Debugger) -> int:
    """How many values `matrices` has for the product that is about to run, if any. It reads none of them."""
    product = live.opcode(debugger) and TracedExecution(debugger.cursor.player, debugger.cursor.entries[-1]).product
    return sum(getattr(product, role).item.size for role in "abcd") if product else 0


def _moved_matrices(debugger: Debugger) -> dict[str, tuple[list[Cell], int]]:
    """By name, the cells and how many make a row. None are given where the layout is not known."""
    opcode = live.opcode(debugger) or ""
    try:
        layouts = [fragments(opcode, name) for name in matrices_of(opcode)]
    except Error:
        return {}
    return {each.matrix: (live.LiveFragment(debugger, each).cells, each.shape[-1]) for each in layouts}


def explain_element(debugger: Debugger, matrix: str, index: int) -> Explanation[Debugger]:
    """Of one of the values that `matrices` lists."""
    run = TracedExecution(debugger.cursor.player, debugger.cursor.entries[-1])
    cells = list(matrix_cells(run, matrix.lower()).values()) if run.product else _moved_matrices(debugger)[matrix][0]
    return Explanation(debugger, run.player, cells[index])


def explain(debugger: Debugger, name: str, thread: int, format: str, part: int = 0) -> Explanation[Debugger]:
    """Of one part of a register, as it is shown in a format; or of a variable."""
    if variable_named(debugger.cursor.player, debugger.cursor.origin, name):
        return debugger.why(name, thread, part=part)
    return debugger.why(name, thread, part=part, dtype=_Shown.of(debugger, name, format).dtype)


def chain(explanation: Explanation[Debugger], branching: bool) -> Json:
    """One path all the way back, or the tree of the nearest inputs."""
    links = list(_depth_first(explanation.links)) if branching else explanation.chain
    rows = [
        {
            "step": link.step,
            "line": link.line,
            "thread": link.thread,
            "statement": link.statement,
            "where": link.where if link.block == explanation.block else f"{link.where} in block {link.block}",
            "source": link.source and link.source.place,
            "value": _number(link.value if link.fraction is None else link.fraction, link.format),
            "bits": f"{link.bits:#x} as {link.format}",
            "depth": link.depth if branching else 0,
        }
        for link in links
    ]
    return {
        "question": "does {where} hold {value} in thread {thread}?".format_map(rows[0]),
        "links": rows,
        "notes": explanation.notes,
    }


def memory_page(debugger: Debugger, thread: int, space: str, format: str, start: str) -> Json:
    """Rows of an offset and the values from there on. `start` is as the user typed it."""
    try:
        first = int(start, 0)
    except ValueError:
        raise Error(f"{start!r} is not an offset. Write one as 4096 or 0x1000.") from None
    place, element = _spaces(debugger)[space], format_of("u32" if format == "hex" else format)
    across, page = _MEMORY_ROW_BYTES // element.size, _MEMORY_ROWS * _MEMORY_ROW_BYTES
    found = debugger.memory(place, element.name, first, _MEMORY_ROWS * across + 1, thread=thread)
    offsets, values = found["offset"].values.tolist(), found.values[: _MEMORY_ROWS * across].tolist()
    texts = [f"{value:08x}" if format == "hex" else _number(value, format) for value in values]
    extent = f"of thread {thread}" if place == "local" else ""
    if isinstance(place, int):
        extent = f"of {size_text(debugger.launch.allocations[place].size)}"
    return {
        "rows": [[f"{offsets[index]:#x}", *texts[index : index + across]] for index in range(0, len(texts), across)],
        "previous": f"{max(first - page, 0):#x}",
        "next": f"{offsets[-1]:#x}" if len(offsets) > len(texts) else None,
        "note": extent if texts else f"There is no {space} memory from {first:#x} on.",
    }


def excerpt(debugger: Debugger, steps: range, format: str = "auto") -> Json:
    """The state of a stand-in model for stepper.js. It holds register values, and the code around these steps."""
    steps = range(max(steps.start, 0), min(steps.stop, debugger.steps + 1))
    if not steps:
        raise Error(f"The excerpt has none of the block's {debugger.steps:,} steps.")
    twins = (debugger.twin_at(step) for step in steps)
    scenes = {each.step: scene(each, each.warp, format) for each in twins}
    near = {each["line"] + offset for each in scenes.values() for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    lines = debugger.text.split("\n")[: max(near)]
    kept = (line if number in near and ".file" not in line else "" for number, line in enumerate(lines, 1))
    step = debugger.step if debugger.step in steps else steps[0]
    return {
        "step": step,
        "thread": LANES * scenes[step]["warp"],
        "_program": program(debugger, steps[0], steps[-1]),
        "_text": "\n".join(kept),
        "_scenes": scenes,
    }


def _has_variables(debugger: Debugger) -> bool:
    """Besides those in memory, which a symbol table names even where the code has no debug information."""
    program = debugger.cursor.player.program
    if not debugger.cursor.player.lines.are_known:
        return False
    everywhere = {each.name for each in program.listing.variables_in_memory()}
    sampled = program.steps[:: max(len(program.steps) // _SAMPLED_SCOPES, 1)]
    names = (each.name for step in sampled for each in program.listing.variables(step.origin))
    return any(name not in everywhere and not name.startswith("%") for name in names)


def _spaces(debugger: Debugger) -> dict[str, int | str]:
    allocations = {f"alloc {each.id}": each.id for each in debugger.launch.allocations.values()}
    return {"shared": "shared", **allocations, "local": "local", "const": "const", "param": "param"}


def _number(value: float | int, format: str) -> str:
    """With enough digits to tell neighbours in the format apart."""
    if not isinstance(value, float) or format == "f64":
        return str(value)
    return str(np.float32(value)) if format == "f32" else f"{value:.5g}"


def _depth_first(links: Sequence[Link]) -> Iterator[Link]:
    inputs: dict[int | None, list[int]] = {}
    for number, link in enumerate(links):
        inputs.setdefault(link.parent, []).append(number)
    pending = [0]
    while pending:
        yield links[number := pending.pop()]
        pending += reversed(inputs.get(number, []))
