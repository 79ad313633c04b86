"""One crate's public API as text, from rustdoc's JSON. Anything that it does not know is an error."""

from collections.abc import Iterable, Iterator
from typing import Any

Node = dict[str, Any]

STANDARD = {"core", "alloc", "std"}
# Traits that the compiler implements, and that no program can name.
UNSTABLE = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}
AUTO = ["Send", "Sync", "Unpin", "UnwindSafe", "RefUnwindSafe"]


def variant(node: Node | str) -> tuple[str, Any]:
    """The name and the contents of a serialised enum."""
    return (node, None) if isinstance(node, str) else next(iter(node.items()))


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


class Listing:
    def __init__(self, crate: Node) -> None:
        self.crate = crate
        # The other crates whose types have shown so far.
        self.foreign: set[str] = set()

    def lines(self) -> list[str]:
        root = self.item(self.crate["root"])
        return list(self.module(root, root["name"]))

    def item(self, number: int) -> Node:
        return self.crate["index"][str(number)]

    def module(self, module: Node, path: str) -> Iterator[str]:
        members: list[tuple[str, Node]] = []
        for item in map(self.item, module["inner"]["module"]["items"]):
            use = item["inner"].get("use")
            if use and use["is_glob"]:
                raise ValueError(f"{path} has a glob import")
            members.append((use["name"], self.crate["index"].get(str(use["id"]), item)) if use else (item["name"], item))
        for name, item in sorted(members, key=lambda member: ("module" in member[1]["inner"], member[0])):
            yield from self.member(item, f"{path}::{name}")

    def member(self, item: Node, path: str) -> Iterator[str]:
        kind, inner = variant(item["inner"])
        grows = "#[non_exhaustive] " if "non_exhaustive" in item["attrs"] else ""
        if kind == "module":
            yield from self.module(item, path)
        elif kind == "use":
            yield f"use {path} = {inner['source']}"
        elif kind == "struct":
            yield f"{grows}struct {path}{self.parameters(inner)}{self.fields(inner['kind'])}{self.where(inner)}"
            yield from self.impls(inner["impls"])
        elif kind == "enum":
            yield f"{grows}enum {path}{self.parameters(inner)}{self.where(inner)}"
            for case in map(self.item, inner["variants"]):
                grows = "#[non_exhaustive] " if "non_exhaustive" in case["attrs"] else ""
                yield f"    {grows}{case['name']}{self.fields(case['inner']['variant']['kind'])}"
            yield from self.impls(inner["impls"])
        elif kind == "trait":
            dynamic = "" if inner["is_dyn_compatible"] else " (not dyn)"
            yield f"trait {path}{self.parameters(inner)}{self.bounded(inner['bounds'])}{self.where(inner)}{dynamic}"
            for own in sorted(map(self.item, inner["items"]), key=lambda own: own["name"]):
                provided = " { .. }" if own["inner"].get("function", {}).get("has_body") else ""
                yield f"    {self.leaf(own, own['name'])}{provided}"
            impls = (self.item(number)["inner"]["impl"] for number in inner["implementations"])
            yield from sorted({f"    {self.head(impl)}" for impl in impls if not impl["blanket_impl"]})
        else:
            yield self.leaf(item, path)

    def fields(self, shape: Node | str) -> str:
        kind, inner = variant(shape)
        if inner is None:
            return ""
        if kind == "tuple":
            types = [self.type(self.item(number)["inner"]["struct_field"]) for number in inner if number is not None]
            return f"({', '.join(types + ['..'] * (None in inner))})" if types else " { .. }"
        named = [f"{own['name']}: {self.type(own['inner']['struct_field'])}" for own in map(self.item, inner["fields"])]
        return f" {{ {', '.join(named + ['..'] * inner['has_stripped_fields'])} }}"

    def impls(self, numbers: list[int]) -> Iterator[str]:
        plain, others, methods = [], [], []
        for impl in (self.item(number)["inner"]["impl"] for number in numbers):
            items, trait = [self.item(number) for number in impl["items"]], impl["trait"]
            if trait is None:
                context = f" [{self.head(impl)}]" if self.is_conditional(impl) else ""
                methods += [(own["name"], self.leaf(own, own["name"]) + context) for own in items]
            elif impl["blanket_impl"] or impl["is_negative"] or self.name(trait) in UNSTABLE:
                continue
            elif types := [self.leaf(own, own["name"]) for own in items if "assoc_type" in own["inner"]]:
                others.append(f"{self.head(impl)} {{ {'; '.join(types)} }}")
            elif self.is_conditional(impl) or self.arguments(trait["args"]):
                others.append(self.head(impl))
            else:
                plain.append(self.name(trait))
        plain.sort(key=lambda name: (AUTO.index(name) if name in AUTO else -1, name))
        lines = [f"is {' + '.join(plain)}"] * bool(plain) + sorted(others) + [line for _, line in sorted(methods)]
        return (f"    {line}" for line in lines)

    def is_conditional(self, impl: Node) -> bool:
        """Whether it holds only for some of the type's parameters."""
        arguments = (impl["for"].get("resolved_path", {}).get("args") or {}).get("angle_bracketed", {}).get("args", [])
        is_specific = any("type" in own and "generic" not in own["type"] for own in arguments)
        return is_specific or ":" in self.parameters(impl) or bool(self.where(impl))

    def head(self, impl: Node) -> str:
        trait = f"{self.path(impl['trait'])} for " if impl["trait"] else ""
        return f"impl{self.parameters(impl)} {trait}{self.type(impl['for'])}{self.where(impl)}"

    def leaf(self, item: Node, name: str) -> str:
        match variant(item["inner"]):
            case "function", inner:
                words = "".join(f"{word} " for word in ("const", "async", "unsafe") if inner["header"][f"is_{word}"])
                return f"{words}fn {name}{self.parameters(inner)}{self.signature(inner['sig'])}{self.where(inner)}"
            case "constant" | "assoc_const" | "static", inner:
                return f"const {name}: {self.type(inner['type'])}"
            case "type_alias" | "assoc_type", inner:
                value = f" = {self.type(inner['type'])}" if inner["type"] else ""
                return f"type {name}{self.parameters(inner)}{self.bounded(inner.get('bounds', []))}{value}"
            case kind, _:
                raise ValueError(f"{name} is a {kind}")

    def signature(self, signature: Node) -> str:
        def argument(name: str, node: Node) -> str:
            text = self.type(node)
            is_short = name == "self" and text in ("Self", "&Self", "&mut Self")
            return text.replace("Self", "self") if is_short else f"{name.lstrip('_')}: {text}".removeprefix(": ")

        return f"({', '.join(argument(*pair) for pair in signature['inputs'])}){self.output(signature)}"

    def output(self, node: Node) -> str:
        return f" -> {self.type(node['output'])}" if node["output"] else ""

    def parameters(self, node: Node) -> str:
        def parameter(name: str, kind: str, inner: Node) -> str:
            if kind == "const":
                return f"const {name}: {self.type(inner['type'])}"
            default = f" = {self.type(inner['default'])}" if inner.get("default") else ""
            outlives = [{"outlives": lifetime} for lifetime in inner.get("outlives", [])]
            return name + self.bounded(inner.get("bounds", outlives)) + default

        every = ((own["name"], *variant(own["kind"])) for own in node["generics"]["params"])
        return angled(parameter(name, kind, inner) for name, kind, inner in every if not inner.get("is_synthetic"))

    def where(self, node: Node) -> str:
        predicates = (own["bound_predicate"] for own in node["generics"]["where_predicates"])
        text = ", ".join(self.type(own["type"]) + self.bounded(own["bounds"]) for own in predicates)
        return f" where {text}" if text else ""

    def bounded(self, bounds: list[Node]) -> str:
        return f": {self.bounds(bounds)}" if bounds else ""

    def bounds(self, bounds: list[Node]) -> str:
        def bound(kind: str, inner: Any) -> str:
            if kind == "trait_bound":
                return "?" * (inner["modifier"] == "maybe") + self.path(inner["trait"])
            return inner if kind == "outlives" else f"use{angled(variant(own)[1] for own in inner)}"

        return " + ".join(bound(*variant(own)) for own in bounds)

    def name(self, path: Node) -> str:
        """Private modules never show. A foreign type has its crate before it, and a namesake its module."""
        crate, *modules, name = self.crate["paths"][str(path["id"])]["path"]
        if crate in STANDARD:
            return f"io::{name}" if modules[:1] == ["io"] else name
        if crate.startswith("geminga"):
            return f"blocking::{name}" if modules[:1] == ["blocking"] else name
        self.foreign.add(crate)
        return f"{crate}::{name}"

    def path(self, path: Node) -> str:
        return self.name(path) + self.arguments(path["args"])

    def arguments(self, arguments: Node | None) -> str:
        if not arguments:
            return ""
        if call := arguments.get("parenthesized"):
            return f"({', '.join(map(self.type, call['inputs']))}){self.output(call)}"
        parts = []
        for kind, inner in map(variant, arguments["angle_bracketed"]["args"]):
            parts.append(self.type(inner) if kind == "type" else inner["expr"] if kind == "const" else inner)
        for own in arguments["angle_bracketed"]["constraints"]:
            kind, inner = variant(own["binding"])
            parts.append(own["name"] + (f" = {self.type(inner['type'])}" if kind == "equality" else self.bounded(inner)))
        return angled(parts)

    def type(self, node: Node) -> str:
        match variant(node):
            case "generic" | "primitive", name:
                return name
            case "resolved_path", path:
                return self.path(path)
            case "borrowed_ref", inner:
                lifetime = f"{inner['lifetime']} " if inner["lifetime"] else ""
                return f"&{lifetime}{'mut ' * inner['is_mutable']}{self.type(inner['type'])}"
            case "tuple", members:
                return f"({', '.join(map(self.type, members))})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", inner:
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", inner:
                traits = [self.path(own["trait"]) for own in inner["traits"]]
                return f"dyn {' + '.join(filter(None, [*traits, inner['lifetime']]))}"
            case "function_pointer", inner:
                return f"fn{self.signature(inner['sig'])}"
            case "qualified_path", inner:
                return f"{self.type(inner['self_type'])}::{inner['name']}"
            case kind, _:
                raise ValueError(f"a type is a {kind}")
