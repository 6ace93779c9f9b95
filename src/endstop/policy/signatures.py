"""The tools that one file can name, and the types that it sees them with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from endstop.policy.merging import merge_signatures
from endstop.policy.names import Signature
from endstop.policy.types import NEVER, Type, join
from endstop.policy.wildcards import covers, is_pattern, overlap


class Declared:
    """Some entries' signatures, under the names and patterns that they were written for."""

    def __init__(self, entries: Sequence[tuple[str, Signature]]) -> None:
        self.by_name: dict[str, list[Signature]] = {}
        for name, signature in entries:
            self.by_name.setdefault(name, []).append(signature)
        self.patterns = [name for name in self.by_name if is_pattern(name)]

    def covering(self, tool: str) -> list[str]:
        own = [tool] if tool in self.by_name and not is_pattern(tool) else []
        return [*(pattern for pattern in self.patterns if covers(pattern, tool)), *own]

    def signature(self, tool: str) -> Signature:
        return merge_signatures(each for name in self.covering(tool) for each in self.by_name[name])


class Signatures(Mapping[str, Signature]):
    """The tools that one file can name.

    `visible` holds a file's entries and those of the files that it includes, and `everything` all the policy's. A tool
    that only a pattern lists is added to `named` when a rule names it. `is_closed` says that no other can run.
    """

    def __init__(self, visible: Declared, everything: Declared, named: dict[str, None], *, is_closed: bool) -> None:
        self._visible, self._everything, self._named, self._is_closed = visible, everything, named, is_closed
        self.covering = visible.covering
        self._known: dict[str, Signature] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._visible.by_name)

    def __len__(self) -> int:
        return len(self._visible.by_name)

    def __contains__(self, tool: object) -> bool:
        if not isinstance(tool, str) or tool in self._visible.by_name or is_pattern(tool):
            return tool in self._visible.by_name
        covering = self._visible.covering(tool)
        # `*` lists every name, and so would hide a typo.
        return not get_close_matches(tool, list(self), cutoff=0.85) if covering == ["*"] else bool(covering)

    def __getitem__(self, tool: str) -> Signature:
        if tool not in self._known:
            if tool not in self:
                raise KeyError(tool)
            if not is_pattern(tool):
                self._named[tool] = None
            self._known[tool] = replace(self._visible.signature(tool), whole=self._everything.signature(tool))
        return self._known[tool]

    def may_match(self, tool: str) -> bool:
        """Whether a name is listed, or a pattern could cover a tool that runs."""
        return not self._is_closed or any(overlap(tool, name) for name in self) if is_pattern(tool) else tool in self

    def common(self, tool: str) -> Signature:
        """A tool's signature or, for a pattern, the arguments that all the tools which it covers declare."""
        if not is_pattern(tool):
            return self[tool]
        covered = [self[name].args for name in self if covers(tool, name)]
        args: dict[str, Type] = {}
        for name in covered[0] if covered else ():
            kind: Type | None = NEVER
            for declared in covered:
                kind = join(kind, declared[name]) if kind and name in declared else None
            args |= {name: kind} if kind else {}
        return Signature(args | dict(self._visible.signature(tool).args))
