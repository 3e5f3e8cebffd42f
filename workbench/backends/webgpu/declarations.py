"""What WGSL text declares: enough to send a kernel the types that it takes."""

import re
from typing import NamedTuple

from workbench.backends.webgpu.device import Slot
from workbench.formats import FORMATS, Format

SCALARS = {
    f"{name[0]}{FORMATS[name].bits}": FORMATS[name]
    for name in ("float16", "float32", "float64", "int32", "uint32", "int64", "uint64")
}
_VECTOR_SUFFIXES = {"h": "f16", "f": "f32", "i": "i32", "u": "u32"}
_COMMENT_MARKS = re.compile(r"/\*|\*/|//|\n")
_ATTRIBUTES = r"(?:@\w+\s*(?:\([^)]*\))?\s*)*"


class Signature(NamedTuple):
    parameters: dict[str, str]  # types by name
    returns: str


class Declarations:
    def __init__(self, source: str) -> None:
        self.code = _without_comments(source)

    @property
    def functions(self) -> list[str]:
        return re.findall(r"\bfn\s+(\w+)", self.code)

    @property
    def entry_points(self) -> list[str]:
        return re.findall(r"@compute\b[^{};]*?\bfn\s+(\w+)", self.code)

    def signature(self, function: str) -> Signature | None:
        """None if the function returns nothing, or does not parse."""
        found = re.search(rf"\bfn\s+{function}\s*\(([^(){{}}]*)\)\s*->([^{{]+)\{{", self.code)
        if found is None:
            return None
        parameters = re.findall(r"(\w+)\s*:\s*(\w+(?:\s*<[^>]*>)?)", found[1])
        return Signature(dict(parameters), found[2].strip())

    @property
    def bindings(self) -> dict[str, tuple[Slot, str]]:
        """The slot and the type of each bound variable, by name."""
        bound = {}
        variable = rf"({_ATTRIBUTES})\bvar\s*<[^>]*>\s*(\w+)\s*:([^;]+);"
        for attributes, name, type_text in re.findall(variable, self.code):
            numbers = dict(re.findall(r"@(group|binding)\s*\(\s*(\d+)[iu]?\s*\)", attributes))
            if len(numbers) == 2:
                bound[name] = (int(numbers["group"]), int(numbers["binding"])), type_text.strip()
        return bound

    def innermost(self, type_text: str) -> tuple[Format | None, bool]:
        """The scalar inside aliases, arrays and one-member structs, and whether in a vector."""
        is_vector, seen = False, set()
        while type_text not in SCALARS and type_text not in seen:
            seen.add(type_text)
            name = re.escape(type_text)
            is_vector |= bool(re.match(r"vec[234]", type_text))
            if short := re.fullmatch(r"vec[234]([hfiu])", type_text):
                type_text = _VECTOR_SUFFIXES[short[1]]
            elif inner := (
                re.fullmatch(r"(?:array|atomic|vec[234])\s*<(.+?)(?:,[^<>]*)?>", type_text, re.S)
                or re.search(rf"\balias\s+{name}\s*=([^;]+);", self.code)
                or re.search(rf"\bstruct\s+{name}\s*\{{[^:}}]*:([^:}}]+?),?\s*\}}", self.code)
            ):
                type_text = inner[1].strip()
        return SCALARS.get(type_text), is_vector


def _without_comments(source: str) -> str:
    """Block comments nest in WGSL, so no single pattern matches them."""
    kept, start, depth, in_line_comment = [], 0, 0, False
    for mark in _COMMENT_MARKS.finditer(source + "\n"):
        was_code = not (depth or in_line_comment)
        if in_line_comment:
            in_line_comment = mark[0] != "\n"
        elif mark[0] == "/*":
            depth += 1
        elif depth:
            depth -= mark[0] == "*/"
        else:
            in_line_comment = mark[0] == "//"
        is_code = not (depth or in_line_comment)
        if was_code and not is_code:
            kept.append(source[start : mark.start()])
        elif is_code and not was_code:
            start = mark.end()
    return " ".join([*kept, "" if depth else source[start:]])
