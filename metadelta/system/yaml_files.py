"""Reading and writing YAML, without the surprises of version 1.1 and within stated limits.

Keys are always text, and may not repeat. `010` is ten and `1e-4` is a number, while `1:30` and
`2021-02-01` are text. `yes`, `no`, `on` and `off` are still true and false as values.
"""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ..errors import MetaDeltaError
from .files import read_text, write_text

MAX_DEPTH = 32
MAX_CHARACTERS = 200_000  # Of the file, and of its content with every alias written out.

_TAG = "tag:yaml.org,2002:"
_DIGITS = r"[0-9]+(_[0-9]+)*"
_PATTERNS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": rf"[-+]?({_DIGITS}|0x[0-9a-fA-F]+|0o[0-7]+)",
    "float": rf"[-+]?(({_DIGITS}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))"
    r"|\.(nan|NaN|NAN)",
    "merge": "<<",
}
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep, which is the limit"


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping that a YAML file holds."""
    if path.is_file() and path.stat().st_size > MAX_CHARACTERS:
        raise MetaDeltaError(f"{path} is over the limit of {MAX_CHARACTERS:,} bytes for YAML.")
    text = read_text(path)
    try:
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise MetaDeltaError(f"{path} is not valid YAML{line}: {problem}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise MetaDeltaError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise MetaDeltaError(f"{path} must hold 'key: value' lines.")
    return content


def write_yaml(path: Path, content: dict[str, Any], compact: bool = False) -> None:
    """With `compact`, the innermost lists and mappings take one line each."""
    style = None if compact else False
    write_text(path, yaml.dump(content, Dumper=_Dumper, sort_keys=False, default_flow_style=style))


class _Dumper(yaml.SafeDumper):
    """Quotes the text that either YAML 1.1 or `read_yaml` would take for something else."""


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._open_nodes = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # Each node's size and depth.

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        """The scanner reads ahead of `compose_node`, in time quadratic in the depth."""
        _require(self.flow_level < MAX_DEPTH, _TOO_DEEP, self.get_mark())
        super().fetch_flow_collection_start(token_class)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        self._open_nodes += 1
        _require(self._open_nodes <= MAX_DEPTH, _TOO_DEEP, event.start_mark)
        node: Any = super().compose_node(parent, index)
        self._open_nodes -= 1
        if isinstance(event, yaml.AliasEvent):
            _require(node in self._extents, "an alias lies inside its own anchor", event.start_mark)
            return node
        _require(event.tag in (None, f"{_TAG}str"), "remove the !tag", event.start_mark)
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
        self._measure(node)
        return node

    def _measure(self, node: yaml.Node) -> None:
        if isinstance(node, yaml.ScalarNode):
            self._extents[node] = (max(1, len(node.value)), 1)
            return
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [child for pair in node.value for child in pair] if is_mapping else node.value
        size = 1 + sum(self._extents[child][0] for child in children)
        depth = 1 + max((self._extents[child][1] for child in children), default=0)
        too_large = f"its aliases make over {MAX_CHARACTERS:,} characters, which is the limit"
        _require(size <= MAX_CHARACTERS, too_large, node.start_mark)
        _require(depth <= MAX_DEPTH, _TOO_DEEP, node.start_mark)
        self._extents[node] = (size, depth)


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        _require(isinstance(key, yaml.ScalarNode), "a key must be a name", key.start_mark)
        repeated = f"the key {key.value} is given twice. Keep one"
        _require(key.value not in seen, repeated, key.start_mark)
        seen.add(key.value)
        if key.tag != f"{_TAG}merge":
            key.tag = f"{_TAG}str"


def _require(holds: bool, problem: str, mark: Any) -> None:
    if not holds:
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _whole_number(_: _Loader, node: yaml.Node) -> int:
    return int(node.value, 0 if re.search("[xo]", node.value) else 10)


_Loader.add_constructor(f"{_TAG}int", _whole_number)
for _kind, _pattern in _PATTERNS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _kind, re.compile(f"(?:{_pattern})$"), None)
