"""References that users write themselves, as plain NumPy functions."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeAlias, TypeVar, overload

from numpy.typing import ArrayLike

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.pair import Target
from rrlab.errors import Error
from rrlab.model.memory import block_numbers

Model: TypeAlias = Callable[..., Mapping[str, ArrayLike]]
M = TypeVar("M", bound=Model)


_models: dict[str, Model] = {}  # by kernel name or pattern, oldest first


@overload
def register_reference(kernel: str) -> Callable[[M], M]: ...
@overload
def register_reference(kernel: str, function: M) -> M: ...
def register_reference(kernel: str, function: Model | None = None) -> Callable[..., Any]:
    """Make `rrlab.reference` call `function` for a kernel. Without `function`, this is a decorator.

    `kernel` is a whole name, or a pattern with `*` and `?`. The latest registration that matches counts.
    The function gets the Launch, and returns arrays by output name: a region's, "surface 56" or "alloc 0".
    A port has the reference of its original.
    """
    if not isinstance(kernel, str) or kernel.split() != [kernel]:
        raise Error(f'register_reference takes the name of a kernel first, as in ("blur", function), not {kernel!r}.')
    if function is None:
        return partial(register_reference, kernel)
    if not callable(function):
        raise Error(f"The reference of {kernel} must be a function of the launch, not a {type(function).__name__}.")
    _models.pop(kernel, None)
    _models[kernel] = function
    return function


def has_custom_reference(launch: Launch) -> bool:
    return _model_of(launch.original or launch) is not None


def custom_reference(
    launch: Launch,
    variant: str | None = None,
    numerics: str | None = None,
    blocks: Iterable[Sequence[int]] | None = None,
) -> Result | None:
    """What the function registered for the launch's kernel computes, or None when there is no such function.

    Pass `variant` and `numerics` as the user gave them, without defaults: the function must take each that is given.
    """
    launch = launch.original or launch
    if (model := _model_of(launch)) is None:
        return None
    origin = f"reference {getattr(model, '__name__', type(model).__name__)}"
    numbers = None if blocks is None else block_numbers(launch.grid, blocks)
    options = {name: value for name, value in (("variant", variant), ("numerics", numerics)) if value is not None}
    try:
        inspect.signature(model).bind(launch, **options)
    except TypeError as error:
        call = ", ".join(["launch", *(f"{name}={value!r}" for name, value in options.items())])
        raise Error(f"The {origin} cannot be called with ({call}): {error}.") from None

    outputs = model(launch, **options)  # its exceptions pass through, so that the traceback shows the user's line
    try:
        after = _memory_after(launch, outputs)
    except Error as error:
        raise Error(f"The {origin} gave an unusable result for {launch.kernel}. {error}") from None
    return Result(
        launch, after.buffers, after.surfaces, origin=origin, numerics=numerics, blocks=numbers, notes=after.notes
    )


def _model_of(launch: Launch) -> Model | None:
    return next((model for pattern, model in reversed(_models.items()) if fnmatchcase(launch.kernel, pattern)), None)


def _memory_after(launch: Launch, outputs: object) -> Result:
    if not isinstance(outputs, Mapping) or not outputs:
        found = "nothing" if outputs is None or isinstance(outputs, Mapping) else f"a {type(outputs).__name__}"
        names = ", ".join(map(repr, launch.regions)) or "none"
        raise Error(f"It must return a dict of arrays by region name, and returned {found}. The regions are: {names}.")
    regions = {}
    memory: dict[str, dict[int, ArrayLike]] = {"alloc": {}, "surface": {}}
    for name, values in outputs.items():
        if target := Target.named(str(name)):
            memory[target.kind][target.key] = values
        else:
            regions[name] = values
    return Result.from_arrays(launch, regions, buffers=memory["alloc"], surfaces=memory["surface"])
