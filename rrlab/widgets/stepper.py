"""The stepper: a view of a Debugger. stepper_data.py computes what it shows."""

from contextlib import suppress
from typing import Any

import numpy as np
import traitlets

from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.names import SourceLine
from rrlab.display import Summary
from rrlab.errors import Error, suggestion
from rrlab.machine.state import LANES
from rrlab.widgets import stepper_data as data
from rrlab.widgets.base import View, checks, command, script, stylesheet

_SCENES_AHEAD = 4  # a held key takes about that many steps while the kernel answers one
_LARGEST_PRODUCT_AHEAD = 2048  # values. To send a larger one ahead would slow the steps before it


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
    _by_lane = traitlets.Bool().tag(sync=True)
    _branching = traitlets.Bool().tag(sync=True)
    _memory_view = traitlets.Dict().tag(sync=True)
    # To the browser.
    _program = traitlets.Dict().tag(sync=True)
    _text = traitlets.Bytes().tag(sync=True)
    _runs = traitlets.Bytes().tag(sync=True)
    _scene = traitlets.Dict().tag(sync=True)
    _neighbours = traitlets.List(traitlets.Dict()).tag(sync=True)  # scenes: stepper_scenes.js says what for
    _source = traitlets.Dict().tag(sync=True)
    _chain = traitlets.Dict().tag(sync=True)
    _notice = traitlets.Dict().tag(sync=True)
    _landmark = traitlets.Dict().tag(sync=True)
    _role = traitlets.Unicode().tag(sync=True)

    def __init__(self, debugger: Debugger, **traits: Any) -> None:
        self.debugger, self._cursor = _checked(debugger), debugger.cursor
        self._scenes: dict[object, data.Json] = {}  # those last sent, by all that they depend on
        self._file: str | None = None  # that `_source` is of
        self._is_turning = False
        self._kept: dict[str, tuple[list[int | str], list[str]]] = {}  # by listing: breakpoints, and what was watched
        chosen = {name: traits.pop(name) for name in ("step", "thread", "breakpoints") if name in traits}
        super().__init__(_program=data.program(debugger, 0, debugger.steps), **traits)
        self._listen()
        for name, value in chosen.items():  # the step first, since the thread follows it
            setattr(self, name, value)

    def turn_to(self, debugger: Debugger) -> None:
        """Show another debugger. It gains the breakpoints that were set in the same code."""
        if _checked(debugger) is self.debugger:
            return
        self._kept[self.debugger.text] = self.breakpoints, self.watched
        breakpoints, watched = self._kept.get(debugger.text, ([], []))
        debugger.breakpoints = [*debugger.breakpoints, *breakpoints]
        is_same_run = debugger.cursor.player is self._cursor.player
        self._stop_listening()
        with self.hold_sync():
            self._is_turning = True
            try:
                if self._memory_view and debugger.launch is not self.debugger.launch:
                    self._memory_view = {}
                self.debugger, self._cursor, self._scenes = debugger, debugger.cursor, {}
                self.explanation, self.watched, self._landmark, self._error = None, watched, {}, ""
                if not is_same_run:
                    self._program, self._source, self._file = data.program(debugger, 0, debugger.steps), {}, None
                self._listen()
            finally:
                self._is_turning = False
            if self._shown and not is_same_run:
                self._send_listing()
            self._draw()

    def mark(self, name: str, text: str = "", role: str = "", source: SourceLine | None = None) -> None:
        """Make this step and thread a landmark to come back to. `text` shows there, and only there.

        `source` is the line to mark, if that has no step of its own.
        """
        debugger, self._role = self.debugger, role
        place = data.place(debugger, source)
        where = {"step": self.step, "thread": self.thread, "line": debugger.line, "place": place}
        self._landmark = {"name": name, "text": text, **where} if name else {}

    def explain(self, register: str, thread: int | None = None, *, part: int = 0) -> Explanation[Debugger]:
        """Show why a register or a variable, or one `part` of it, has its value: by default in the chosen thread."""
        thread = self.thread if thread is None else thread
        self.explanation = explanation = data.explain(self.debugger, register, thread, self.format, part)
        return explanation

    def close(self) -> None:
        if hasattr(self, "debugger"):
            self._stop_listening()
        super().close()

    def __repr__(self) -> str:
        return f"<rrlab.widgets.Stepper {self._title}, step {self.step:,} of {self.debugger.steps:,}>"

    @property
    def _title(self) -> str:
        return f"{self.debugger.launch.kernel}, block {self.debugger.block}"

    def _picture(self) -> str:
        debugger, listing = self.debugger, self._cursor.player.program.listing
        facts = [
            ("step", f"{self.step:,} of {debugger.steps:,}"),
            ("line", debugger.line),
            (listing.conventions.group, f"{listing.warp_name(debugger.warp)}, lanes {debugger.mask:#010x}"),
            ("thread", self.thread),
        ]
        notes = ["The block stops early."] if debugger.error else []
        return Summary("widgets.Stepper", self._title, facts, notes=notes).html()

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

    @checks("_memory_view")
    def _check_memory_view(self, view: Any) -> Any:
        if view:
            data.memory_page(self.debugger, self.thread, **view)
        return view

    def _listen(self) -> None:
        self._follow()
        self._follow_breakpoints()
        self._cursor.listeners.append(self._follow)
        self._cursor.breakpoints.listeners.append(self._follow_breakpoints)

    def _stop_listening(self) -> None:
        if self._follow in self._cursor.listeners:
            self._cursor.listeners.remove(self._follow)
            self._cursor.breakpoints.listeners.remove(self._follow_breakpoints)

    def _follow(self) -> None:
        """Take the Debugger's position, and send all that changes in one message."""
        with self.hold_sync(), self.hold_trait_notifications():
            self.step, self.thread, self._notice = self.debugger.step, self._thread_at(self.debugger), {}

    def _thread_at(self, debugger: Debugger) -> int:
        """The same lane of the warp that runs there."""
        return int(min(LANES * debugger.warp + self.thread % LANES, debugger.threads - 1))

    def _follow_breakpoints(self) -> None:
        self.breakpoints = list(self.debugger.breakpoints)

    @traitlets.observe("step")
    def _move(self, _: Any) -> None:
        with self.hold_sync():
            if distance := self.step - self.debugger.step:
                self.debugger.goto(self.step)
            # After a short move the browser had the scene already. After a leap it waits, and the others can wait too.
            self._draw(direction=int(np.sign(distance)) if abs(distance) <= _SCENES_AHEAD else 0)

    @traitlets.observe("breakpoints")
    def _set_breakpoints(self, change: Any) -> None:
        self.debugger.breakpoints = change.new

    @traitlets.observe("_shown")
    def _send_listing(self, _: Any = None) -> None:
        self._text, self._runs = self.debugger.text.encode(errors="replace"), data.runs_by_line(self.debugger)
        self._cursor.player.warm_up()

    @traitlets.observe("_shown", "thread", "format", "watched", "_by_lane", "_memory_view")
    def _draw(self, _: Any = None, *, direction: int = 0) -> None:
        """With the neighbours' scenes, if the steps have a direction: 1 or -1."""
        if not self._shown or self._is_turning:
            return
        with self.hold_sync(), self.errors_in_place():
            self._neighbours = []  # whatever goes wrong, the old ones must not show
            self._draw_source()
            earlier, self._scenes = self._scenes, {}
            self._scene = self._kept_scene(self.debugger, self.thread, earlier)
            with suppress(Error):  # it shows if the user gets to that step
                twins = self._twins_along(direction)
                self._neighbours = [self._kept_scene(twin, self._thread_at(twin), earlier) for twin in twins]

    def _kept_scene(self, debugger: Debugger, thread: int, earlier: dict[object, data.Json]) -> data.Json:
        choices = self.format, tuple(self.watched), self._by_lane, tuple(self._memory_view.items())
        key = debugger.block, debugger.step, thread, choices
        self._scenes[key] = earlier.get(key) or self._scene_of(debugger, thread)
        return self._scenes[key]

    def _scene_of(self, debugger: Debugger, thread: int) -> data.Json:
        return data.scene(debugger, thread // LANES, self.format, self.watched, self._by_lane) | {
            "thread": thread,
            "variables": data.variables(debugger, thread, self.format),
            "memory": data.memory_page(debugger, thread, **self._memory_view) if self._memory_view else {},
        }

    def _twins_along(self, direction: int) -> list[Debugger]:
        """One step behind and some ahead. The browser has only one file of source, so none is in another."""
        near = [self.step + direction * distance for distance in range(-1, _SCENES_AHEAD + 1)]
        steps = [step for step in near if step != self.step and 0 <= step <= self.debugger.steps]
        twins = map(self.debugger.twin_at, steps)
        in_file = (twin for twin in twins if twin.source is None or twin.source.file == self._file)
        return [twin for twin in in_file if data.product_size(twin) <= _LARGEST_PRODUCT_AHEAD]

    def _draw_source(self) -> None:
        """A step that has no text of its own leaves the last file open. Before the first, that is the kernel's."""
        file = source.file if (source := self.debugger.source) else self._file or data.first_file(self.debugger)
        if file and file != self._file:
            self._file, self._source = file, data.source_file(self.debugger, file) or self._source

    @traitlets.observe("_shown", "explanation", "_branching")
    def _draw_chain(self, _: Any) -> None:
        if self._shown:
            self._chain = data.chain(self.explanation, self._branching) if self.explanation else {}

    def _say(self, notice: str) -> None:
        self._notice = {"step": self.step, "text": notice}

    @command
    def _send_neighbours(self) -> None:
        self._draw(direction=1)

    @command
    def _resume(self, backwards: bool) -> None:
        self.debugger.resume(backwards=backwards)

    @command
    def _next_line(self, over: bool, backwards: bool) -> None:
        if not self.debugger.next_line(over=over, backwards=backwards):
            self.debugger.goto(self._cursor.first_step if backwards else self.debugger.steps)

    @command
    def _toggle_breakpoint(self, line: int | str) -> None:
        stop = line if line in self.breakpoints else self._cursor.player.lines.nearest_stop(line)
        self.debugger.breakpoints ^= {stop}

    @command
    def _visit(self, line: int | str, backwards: bool) -> None:
        with suppress(Error):  # no code comes from that line of source
            if self.debugger.run_to(line, backwards=backwards):
                return
        self._say(f"Line {line} does not run {'before' if backwards else 'after'} this step.")

    # The browser names the step that it showed, since it may be ahead of the kernel or behind.

    @command
    def _explain(self, name: str, thread: int, part: int, step: int) -> None:
        self.explanation = data.explain(self.debugger.twin_at(step), name, thread, self.format, part)

    @command
    def _explain_element(self, matrix: str, index: int, step: int) -> None:
        self.explanation = data.explain_element(self.debugger.twin_at(step), matrix, index)

    @command
    def _value_of(self, names: list[str], thread: int, step: int) -> str:
        return "\n".join(data.hover_text(self.debugger.twin_at(step), name, thread, self.format) for name in names)

    @command
    def _find_nonfinite(self) -> None:
        twin = self.debugger.twin_at(self._cursor.first_step)
        if twin.run_to_nonfinite():
            self.debugger.goto(twin.step)
            self._say("This step makes the block's first NaN or infinity.")
        else:
            self._say("The block makes no NaN or infinity.")


def _checked(debugger: object) -> Debugger:
    if not isinstance(debugger, Debugger):
        raise Error(f"Stepper takes a debugger, such as rrlab.debug(launch), not a {type(debugger).__name__}.")
    return debugger
