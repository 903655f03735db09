"""Spell out what old PTX leaves unsaid, so that all later passes see the statements of today."""

from rrlab.languages.ptx.syntax import Function, Module

_ROUNDINGS = {"rn", "rz", "rm", "rp", "approx", "full"}
_FUNCTIONS = {"div", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2"}
_FLUSHING = {*_FUNCTIONS, "add", "sub", "mul", "mad", "abs", "neg", "min", "max", "set", "setp", "slct", "cvt"}
_CURRENT = (6, 3)  # the last version that changed what a statement must say


def modernise(module: Module, function: Function) -> None:
    if not (0, 0) < module.version < _CURRENT and not _flushes(module):
        return
    function.statements[:] = [each._replace(opcode=_opcode(module, each.opcode)) for each in function.statements]
    if function.is_entry and not function.parameters and module.version < (1, 4):  # they are declared in its body
        function.parameters = [each for each in function.variables if each.space == "param"]
        function.variables = [each for each in function.variables if each.space != "param"]


def _flushes(module: Module) -> bool:
    return any(target in ("sm_10", "sm_11", "sm_12", "sm_13") for target in module.target)


def _opcode(module: Module, opcode: str) -> str:
    mnemonic, *words = opcode.split(".")
    if mnemonic == "wmma" and "aligned" not in words:
        return opcode.replace(".sync", ".sync.aligned")
    implied = []
    if _ROUNDINGS.isdisjoint(words) and ("f32" in words or "f64" in words):
        if mnemonic == "mad":
            implied = ["rn"]
        elif mnemonic in _FUNCTIONS and module.version < (1, 4):
            implied = ["approx"] if "f32" in words or mnemonic == "rsqrt" else ["rn"]
    if _flushes(module) and "ftz" not in words and _has_subnormals_to_flush(module, mnemonic, words):
        implied.append("ftz")
    return ".".join([mnemonic, *implied, *words])


def _has_subnormals_to_flush(module: Module, mnemonic: str, words: list[str]) -> bool:
    if mnemonic != "cvt":
        return mnemonic in _FLUSHING and words[-1:] == ["f32"]
    has_64_bits = "f64" in words or words[-2:] in (["s64", "f32"], ["u64", "f32"])
    return "f32" in words and not (has_64_bits and module.version <= (1, 4))
