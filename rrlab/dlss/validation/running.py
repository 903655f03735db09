"""Computing what one launch should give, and checking a port against it."""

from collections.abc import Iterator, Sequence
from functools import partial

from rrlab.capture.launch import Launch, Result
from rrlab.dlss.call import LayerCall
from rrlab.dlss.references import network_k, network_m
from rrlab.dlss.references.engine import choose_variant
from rrlab.dlss.references.reference import reference
from rrlab.dlss.validation.check import Check, Side
from rrlab.dlss.validation.limits import Limits
from rrlab.dlss.validation.request import Request
from rrlab.dlss.validation.sampling import sample_blocks
from rrlab.dlss.validation.stores import stray_stores
from rrlab.dlss.validation.validation import Validation
from rrlab.errors import Error
from rrlab.languages.replaying import replay
from rrlab.machine.replay import Replay
from rrlab.model.defaults import PtxSource
from rrlab.model.memory import Dim3
from rrlab.model.result import losses_of

_WORST = 2


def validate_call(call: LayerCall, port: Result, request: Request) -> Validation:
    _check_is_result_of(call, port)
    launch, variant = call.launch, choose_variant(call, request.variant)
    blocks = request.blocks if request.sample is None else sample_blocks(launch.grid, request.sample)
    source = request.ptx_for(launch)
    if source is None and request.worst is not None:
        raise Error("worst= says how many blocks to replay, and there is no PTX.")

    limits, strays = Limits.of(call.layer.network, request.real_capture), list(stray_stores(call, port))
    model = _model(call, variant, blocks, request)
    port_model = Check(call, Side("port", port), model, limits, strays)
    notes, gaps = [*port.notes, *_unchecked_memory(launch, port)], _gaps(launch, port)
    if source is None:
        if _fails_widely(port_model):
            notes += _variant_advice(port_model, port_model.actual, variant, request)
        notes += _numerics_advice(port_model, request)
        return Validation(port_model, variant=variant, architecture=request.architecture, notes=notes, gaps=gaps)

    replayed, listed = blocks, None if blocks is None else port_model.ranking
    if request.sample is not None:
        # A block that is known to fail against the model must not escape by having a small error.
        kept = {*port_model.ranking[: request.worst or _WORST], *port_model.having("failed")}
        replayed = listed = [block for block in port_model.ranking if block in kept]
    ptx = Side("PTX", _replay(launch, source, request, replayed))
    port_ptx = Check(call, port_model.actual, ptx, limits, strays)
    model_ptx = Check(call, model, ptx, limits, list(stray_stores(call, ptx.result)))
    notes += [
        *ptx.result.notes,
        *_variant_advice(model_ptx, ptx, variant, request),
        *_numerics_advice(port_ptx, request),
    ]
    telling = model_ptx if port_ptx.passed and not model_ptx.passed else port_ptx
    return Validation(
        port_model,
        port_ptx,
        model_ptx,
        variant=variant,
        architecture=request.architecture,
        listed=listed or telling.ranking[: request.worst or _WORST],
        count_statements=partial(_statements, launch, source, request),
        notes=notes,
        gaps=gaps,
    )


def _model(call: LayerCall, variant: str, blocks: Sequence[Sequence[int]] | None, request: Request) -> Side:
    result = reference(call.launch, variant, request.numerics, blocks, layer=call.layer.name, **request.means._asdict())
    return Side("model", result)


def _replay(launch: Launch, source: PtxSource, request: Request, blocks: Sequence[Sequence[int]] | None) -> Replay:
    return replay(launch, source, request.numerics, fuse=False, blocks=blocks, **request.means._asdict())


def _statements(launch: Launch, source: PtxSource, request: Request, block: Dim3) -> int:
    return _replay(launch, source, request, [block]).statements


def _check_is_result_of(call: LayerCall, port: Result) -> None:
    launch = call.launch
    sizes = [{key: each.size for key, each in side.allocations.items()} for side in (launch, port.launch)]
    if (port.launch.kernel, port.launch.args) != (launch.kernel, launch.args) or sizes[0] != sizes[1]:
        raise Error(f"The port's result ({port.origin}) is of another launch, of {port.launch.kernel}.")
    if port.blocks is not None:
        raise Error(f"The port's result ({port.origin}) ran only some blocks. To check only some, pass blocks=.")
    for name, place in call.outputs.items():
        if place.allocation not in port.buffers:
            raise Error(f"The port's result ({port.origin}) lacks alloc {place.allocation}, which holds {name!r}.")


def _unchecked_memory(launch: Launch, port: Result) -> Iterator[str]:
    for key, allocation in launch.allocations.items():
        if key not in port.buffers or allocation.problem:
            yield f"Alloc {key} is not known both before and after the launch, so a stray store there goes unseen."


def _gaps(launch: Launch, port: Result) -> list[str]:
    """Memory that damage keeps from the search for stray stores. What was left out on purpose only gets a note."""
    before = [problem for allocation in launch.allocations.values() if (problem := allocation.problem)]
    return before + [loss.cause for loss in losses_of(port.buffers).values() if loss.is_damage]


def _fails_widely(check: Check) -> bool:
    """Then the cause is more often a setting than a bug."""
    return 2 * check.count("failed") > check.count("ran")


def _variant_advice(check: Check, other: Side, variant: str, request: Request) -> Iterator[str]:
    """`check` is of the model and `other`."""
    call = check.call
    for worst in check.having("failed")[:1]:
        for each in (network_k if call.layer.network == "K" else network_m).VARIANTS:
            if each != variant and Check(call, other, _model(call, each, [worst], request), check.limits).passed:
                yield f'Try variant="{each}": the {other.name} agrees with it in block {worst}, the worst.'


def _numerics_advice(port_check: Check, request: Request) -> Iterator[str]:
    own = port_check.call.launch.defaults.numerics
    if own not in (None, request.numerics) and _fails_widely(port_check):
        yield f'If the port ran on the chip of the capture, try numerics="{own}".'
