"""The stepper: a view of a Debugger. stepper_data.py computes what it shows."""

from contextlib import suppress
from typing import Any

import traitlets

from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.display import Summary
from rrlab.errors import Error, suggestion
from rrlab.machine.state import LANES
from rrlab.widgets import stepper_data as data
from rrlab.widgets.base import View, checks, script, stylesheet


class Stepper(View):
    """Step through a block. It follows the Debugger, and the Debugger follows it.

    - `step`: the step about to run.
    - `thread`: the chosen thread, whose warp is shown. After a move it is the same lane of the warp that runs.
    - `format`: how registers are shown, such as "hex", "s32" or "f16"; "auto" goes by the statement.
    - `breakpoints`: a list of lines of the listing, and of source, such as "port.comp:19".
    - `watched`: the names of registers and variables to show at every step.
    - `explanation`: what the "why" panel shows, from `explain`, `Debugger.why` or `rrlab.why`.
    """

    _esm = script("stepper")
    _css = stylesheet("stepper")

    step = traitlets.CInt().tag(sync=True)
    thread = traitlets.CInt().tag(sync=True)
    format = traitlets.Unicode("auto").tag(sync=True)
    breakpoints = traitlets.List(traitlets.Union([traitlets.CInt(), traitlets.Unicode()])).tag(sync=True)
    watched = traitlets.List(traitlets.Unicode()).tag(sync=True)
    explanation = traitlets.Instance(Explanation, allow_none=True)

    # From the browser. Until it sets `_shown`, the state holds no PTX or data for a headless run to save.
    _shown = traitlets.Bool().tag(sync=True)
    _command = traitlets.Dict().tag(sync=True)
    _branching = traitlets.Bool().tag(sync=True)
    _memory_view = traitlets.Dict().tag(sync=True)
    # To the browser.
    _program = traitlets.Dict().tag(sync=True)
    _text = traitlets.Bytes().tag(sync=True)
    _runs = traitlets.Bytes().tag(sync=True)
    _frame = traitlets.Dict().tag(sync=True)
    _source = traitlets.Dict().tag(sync=True)
    _variables = traitlets.List(traitlets.Dict()).tag(sync=True)
    _chain = traitlets.Dict().tag(sync=True)
    _memory = traitlets.Dict().tag(sync=True)
    _notice = traitlets.Unicode().tag(sync=True)

    def __init__(self, debugger: Debugger, **traits: Any) -> None:
        if not isinstance(debugger, Debugger):
            raise Error(f"Stepper takes a debugger, such as rrlab.debug(launch), not a {type(debugger).__name__}.")
        self.debugger, self._cursor = debugger, debugger.cursor
        self._drawn: object = None  # what `_frame` is of
        chosen = {name: traits.pop(name) for name in ("step", "thread", "breakpoints") if name in traits}
        super().__init__(_program=data.program(debugger, 0, debugger.steps), **traits)
        self._follow()
        self._follow_breakpoints()
        self._cursor.listeners.append(self._follow)
        self._cursor.breakpoints.listeners.append(self._follow_breakpoints)
        for name, value in chosen.items():  # the step first, since the thread follows it
            setattr(self, name, value)

    def explain(self, register: str, thread: int | None = None, *, part: int = 0) -> Explanation[Debugger]:
        """Show why a register or a variable, or one `part` of it, has its value: by default in the chosen thread."""
        thread = self.thread if thread is None else thread
        self.explanation = explanation = data.explain(self.debugger, register, thread, self.format, part)
        return explanation

    def close(self) -> None:
        if hasattr(self, "debugger") and self._follow in self._cursor.listeners:
            self._cursor.listeners.remove(self._follow)
            self._cursor.breakpoints.listeners.remove(self._follow_breakpoints)
        super().close()

    def __repr__(self) -> str:
        return f"<rrlab.widgets.Stepper {self._program['title']}, step {self.step:,} of {self.debugger.steps:,}>"

    def _picture(self) -> str:
        debugger, listing = self.debugger, self._cursor.player.program.listing
        facts = [
            ("step", f"{self.step:,} of {debugger.steps:,}"),
            ("line", debugger.line),
            (listing.conventions.group, f"{listing.warp_name(debugger.warp)}, lanes {debugger.mask:#010x}"),
            ("thread", self.thread),
        ]
        notes = ["The block stops early."] if debugger.error else []
        return Summary("widgets.Stepper", self._program["title"], facts, notes=notes).html()

    @checks("step")
    def _check_step(self, value: Any) -> int:
        step, steps = int(value), self.debugger.steps
        if not -steps <= step <= steps:
            raise Error(f"There is no step {step}: the block has {steps:,}.")
        return step + steps if step < 0 else step

    @checks("thread")
    def _check_thread(self, value: Any) -> int:
        if not 0 <= value < self.debugger.threads:
            raise Error(f"There is no thread {value}: the block has {self.debugger.threads}.")
        return int(value)

    @checks("format")
    def _check_format(self, value: Any) -> str:
        if (name := str(value)) not in data.FORMATS:
            known = f"{suggestion(name, data.FORMATS)} There are: {', '.join(data.FORMATS)}."
            raise Error(f"Unknown format {name!r}.{known}")
        return name

    @checks("watched")
    def _check_watched(self, value: Any) -> list[str]:
        return [data.watchable(self.debugger, name) for name in value]

    @checks("breakpoints")
    def _check_breakpoints(self, value: Any) -> list[int | str]:
        return [self._cursor.player.lines.checked(line) if isinstance(line, str) else line for line in value]

    @checks("explanation")
    def _check_explanation(self, value: Any) -> Any:
        if value and value.debugger.result is not self.debugger.result:
            raise Error("This explanation is of another run. Show it in Stepper(explanation.debugger).")
        return value

    def _follow(self) -> None:
        """Take the Debugger's position, and send all that changes in one message."""
        debugger = self.debugger
        with self.hold_sync(), self.hold_trait_notifications():
            self.step, self._notice = debugger.step, ""
            self.thread = min(LANES * debugger.warp + self.thread % LANES, debugger.threads - 1)

    def _follow_breakpoints(self) -> None:
        self.breakpoints = list(self.debugger.breakpoints)

    @traitlets.observe("step")
    def _move(self, _: Any) -> None:
        with self.hold_sync():
            if self.step != self.debugger.step:
                self.debugger.goto(self.step)
            self._draw()

    @traitlets.observe("breakpoints")
    def _set_breakpoints(self, change: Any) -> None:
        self.debugger.breakpoints = change.new

    @traitlets.observe("_shown")
    def _send_listing(self, _: Any) -> None:
        self._text, self._runs = self.debugger.text.encode(errors="replace"), data.runs_by_line(self.debugger)
        self._cursor.player.warm_up()

    @traitlets.observe("_shown", "thread", "format", "watched", "_memory_view")
    def _draw(self, _: Any = None) -> None:
        if self._shown:
            with self.errors_in_place():
                choice = self.thread // LANES, self.format, tuple(self.watched)
                if self._drawn != (wanted := (self.debugger.step, choice)):
                    self._frame, self._drawn = data.frame(self.debugger, *choice), wanted
                    self._source = data.source_page(self.debugger)
                self._variables = data.variables(self.debugger, self.thread, self.format)
                view = self._memory_view
                self._memory = data.memory_page(self.debugger, self.thread, **view) if view else {}

    @traitlets.observe("_shown", "explanation", "_branching")
    def _draw_chain(self, _: Any) -> None:
        if self._shown:
            self._chain = data.chain(self.explanation, self._branching) if self.explanation else {}

    @traitlets.observe("_command")
    def _obey(self, _: Any) -> None:
        debugger = self.debugger
        match [self._command["name"], *self._command["values"]]:
            case ["resume", backwards]:
                debugger.resume(backwards=backwards)
            case ["visit", line, backwards]:
                self._visit(line, line, backwards)
            case ["visit source", line, backwards]:
                self._visit(line, f"{self._source['file']}:{line}", backwards)
            case ["line", over, backwards]:
                if not debugger.next_line(over=over, backwards=backwards):
                    debugger.goto(0 if backwards else debugger.steps)
            case ["nonfinite"]:
                self._find_nonfinite()
            case ["explain", register, thread, part, step]:
                self.explanation = data.explain(debugger.twin_at(step), register, thread, self.format, part)

    def _visit(self, clicked: int, line: int | str, backwards: bool) -> None:
        with suppress(Error):  # no code comes from that line of source
            if self.debugger.run_to(line, backwards=backwards):
                return
        self._notice = f"Line {clicked} does not run {'before' if backwards else 'after'} this step."

    def _find_nonfinite(self) -> None:
        twin = self.debugger.twin_at(0)
        if twin.run_to_nonfinite():
            self.debugger.goto(twin.step)
            self._notice = "This step makes the block's first NaN or infinity."
        else:
            self._notice = "The block makes no NaN or infinity."
