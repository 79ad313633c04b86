#!/usr/bin/env python3
"""Fails if modules of the core, the adapters or the broker import each other in a circle.

It looks at the children of each crate root and of each folder. A name that is imported through a parent's re-export
counts for the child that defines it. Test modules and comments do not count.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CRATES = ["core", "adapters", "broker"]
Module = tuple[str, ...]

# Each of these imports closes a circle that the public API or the data itself has.
UNAVOIDABLE = {
    "core/error -> entry": "an error can hold the message that could not be read",
    "core/entry -> schema": "a message holds its writer's schema, with the plans for reading it",
    "core/entry/received -> message": "a message points into its entry, and the entry makes its messages",
    "core/schema/avro/decode -> parts": "Avro values nest, so a value's reader and its parts' call each other",
    "core/schema/avro/encode -> slot": "the same, for writing",
    "core/schema/avro/slot -> compound": "the same, for writing",
    "core/schema/avro/fault -> definition": "a fault describes the type that a value did not fit",
    "adapters/client -> builder": "`Client::builder` and `ClientBuilder::build` name each other",
    "adapters/observe -> state_changes": "only a re-export: the stream's public path is `observe::StateChanges`",
    "broker/broker -> builder": "`Broker::builder` and `Builder::start` name each other",
}


def code_of(file: Path) -> str:
    without_tests = re.split(r"^#\[cfg\((?:all\()?test\b.*\n(?:mod \w+ \{)", file.read_text(), flags=re.MULTILINE)[0]
    return re.sub(r"//.*", "", without_tests)


def modules(source: Path, module: Module = ()) -> Iterator[tuple[Module, str]]:
    """Each module that is not only for tests, with its code."""
    path = source.joinpath(*module)
    files = [path / "mod.rs", path.with_suffix(".rs")] if module else [source / "lib.rs"]
    code = code_of(next(file for file in files if file.exists()))
    yield module, code
    for attributes, child in re.findall(r"^((?:#\[.*\n)*)(?:pub\S* )?mod (\w+);", code, re.MULTILINE):
        if not re.search(r"cfg\((all\()?test\b|path =", attributes):
            yield from modules(source, (*module, child))


def paths(code: str) -> Iterator[Module]:
    """Each path that starts with `crate`, `super` or `self`, and each name of a `{...}` list at its end."""
    for stem, names in re.findall(r"(?<![\w:$])((?:crate|super|self)(?:::\w+)*)(?:::\{([^}]*)\})?", code):
        if names:
            yield from ((*stem.split("::"), *name.split()[0].split("::")) for name in names.split(",") if name.strip())
        elif "::" in stem:
            yield tuple(stem.split("::"))


def absolute(path: Module, module: Module) -> Module:
    if path[0] == "crate":
        return path[1:]
    if path[0] == "super":
        return absolute(path[1:], module[:-1]) if path[1:] else module[:-1]
    return (*module, *path[1:]) if path[0] == "self" else (*module, *path)


def circles(crate: str) -> Iterator[str]:
    code = dict(modules(ROOT / crate / "src"))
    re_exports = {
        (*module, path[-1]): absolute(path, module)
        for module, text in code.items()
        for statement in re.findall(r"^(?:pub\S* )?use self::[^;]*;", text, re.MULTILINE)
        for path in paths(statement)
    }
    # For each parent, which of its children import which.
    graphs: dict[Module, dict[str, set[str]]] = {}
    for module, text in code.items():
        for path in paths(text):
            target = absolute(path, module)
            for depth, own in enumerate(module):
                if target[:depth] != module[:depth] or len(target) <= depth:
                    break
                if target[: depth + 1] not in code:
                    target = re_exports.get(target[: depth + 1], target)
                edge = f"{'/'.join((crate, *module[: depth + 1]))} -> {target[depth]}"
                if target[: depth + 1] in code and target[depth] != own and edge not in UNAVOIDABLE:
                    graphs.setdefault(module[:depth], {}).setdefault(own, set()).add(target[depth])
    for parent, graph in graphs.items():
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            yield f"{'/'.join((crate, 'src', *parent))}: {' imports '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    sys.exit("\n".join(circle for crate in CRATES for circle in circles(crate)) or None)
