"""Holds docs/reference/api.md to the code. `python -m tests.support.api` rewrites its signatures, and not its words.

A row that starts with `rrlab.NAME` is a public name. One that starts with a class lists its members in the last cell.
"""

import ast
import functools
import inspect
import operator
import re
import sys
from pathlib import Path

import traitlets

import rrlab

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "api.md"

_ENTRY = re.compile(r"(?m)^\| `rrlab\.([\w.]+)(\(.*?\))?` ")
_CLASS = re.compile(r"(?m)^\| (\w+) \| ([^|]*) \| (`.*`) \|$")
_MEMBER = re.compile(r"`(\w+)(?:\([^`]*\))?`")


def public_names():
    return {
        *rrlab.__all__,
        *(f"{part}.{name}" for part in ("testing", "widgets") for name in getattr(rrlab, part).__all__),
    }


def listed_names(page):
    return {found[1] for found in _ENTRY.finditer(page)}


def listed_classes(page):
    return {found[1] for found in _CLASS.finditer(page)}


def public_object(name):
    return operator.attrgetter(name)(rrlab)


def refreshed(page):
    """A class that is listed without parentheses is not one for users to make."""

    def entry(found):
        value = public_object(found[1])
        return f"| `rrlab.{found[1]}{_signature(value) if found[2] or not inspect.isclass(value) else ''}` "

    def members(found):
        names = _MEMBER.findall(found[3])
        cell = ", ".join(f"`{_member(found[1], names, name)}`" for name in names)
        return f"{found[0][: found.start(3) - found.start()]}{cell} |"

    return _CLASS.sub(members, _ENTRY.sub(entry, page))


def _member(class_name, names, name):
    owner = max(_classes(class_name), key=lambda each: sum(_has(each, member) for member in names))
    assert _has(owner, name), f"{class_name} has no {name}"
    value = getattr(owner, name, None)
    return name + (_signature(value) if inspect.isfunction(value) or inspect.ismethod(value) else "")


@functools.cache
def _classes(name):
    """Those of that name, and then a subclass that adds its widget, as NotebookDebugger adds `stepper`."""
    for each in public_names():
        public_object(each)
    modules = [module for key, module in list(sys.modules.items()) if key.startswith("rrlab.")]
    found = {vars(module)[name] for module in modules if inspect.isclass(vars(module).get(name))}
    assert found, f"There is no class {name}"
    named = sorted(found, key=lambda each: each.__module__)
    return named + [child for each in named for child in each.__subclasses__() if child.__name__ == f"Notebook{name}"]


def _has(owner, name):
    own = [each for each in owner.__mro__ if each.__module__.startswith("rrlab.")]
    return hasattr(owner, name) or any(name in _instance_attributes(each) for each in own)


@functools.cache
def _instance_attributes(owner):
    """What the class annotates, and what its methods assign."""
    tree = ast.parse(Path(inspect.getfile(owner)).read_text(encoding="utf-8"))
    bodies = [each for each in tree.body if isinstance(each, ast.ClassDef) and each.name == owner.__name__]
    stores = [node for body in bodies for node in ast.walk(body) if isinstance(getattr(node, "ctx", None), ast.Store)]
    assigned = {node.attr for node in stores if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"}
    return assigned | set(inspect.get_annotations(owner))


def _signature(function):
    is_widget = inspect.isclass(function) and issubclass(function, traitlets.HasTraits)
    parameters = inspect.signature(function.__init__ if is_widget else function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
