"""Reads a policy into the intermediate form, or refuses it with file, line and a suggestion.

Including only tightens: the rules of every file apply, and where files disagree on a setting, the strictest holds or
the policy is refused.
"""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from endstop.core.codec import digest
from endstop.core.errors import PolicyError
from endstop.policy import sources
from endstop.policy.document import Node
from endstop.policy.frames import enforced
from endstop.policy.ir import Expr, Limit, Policy, Property, ToolRules, Tracker, Variable, fitted
from endstop.policy.lints import name_warnings
from endstop.policy.merging import Entries
from endstop.policy.names import NodeCount
from endstop.policy.policy_file import PolicyFile
from endstop.policy.signatures import Declared, Signatures
from endstop.policy.syntax import Invalid
from endstop.policy.types import join
from endstop.policy.wildcards import is_pattern, overlap

MAX_PATTERNS = 200

T = TypeVar("T")


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """A policy from a file, or one that Endstop ships, as `builtin:NAME`."""
    return parse_policy(sources.read_source(os.fspath(path)), path=os.fspath(path))


def parse_policy(source: str, *, path: str = "<policy>") -> Policy:
    """A policy from its text. `path` is for error messages, and its folder is where `include` looks."""
    policy, doubts = _load(sources.from_disk(source, path))
    for doubt in dict.fromkeys(map(str, doubts)):
        warnings.warn(doubt, stacklevel=2)
    return policy


def restore_policy(whole_text: str, *, path: str = "<policy>") -> Policy:
    """A policy from its `whole_text`. It reads no file."""
    return _load(sources.from_whole_text(whole_text, path))[0]


def _load(found: list[sources.Source]) -> tuple[Policy, list[PolicyError]]:
    """The policy, and what is likely to be a mistake in it."""
    try:
        loader = _Loader(found)
        return (policy := loader.policy()), loader.doubts(policy)
    except RecursionError:  # several kinds of nesting together, each within its own limit
        raise PolicyError(
            f"{found[-1].document.path}: its types or rules are nested too deeply. Simplify them."
        ) from None


class _Loader:
    def __init__(self, found: list[sources.Source]) -> None:
        self.sources = found
        read: dict[sources.Source, PolicyFile] = {}
        for source in found:
            includes = [read[each] for each in source.includes]
            read[source] = PolicyFile(source.document, includes, list(read.values()), is_top=source is found[-1])
        self.files = list(read.values())
        self.top = self.files[-1]
        self.nodes = {name: node for file in self.files for name, node in file.tool_nodes.items()}
        self.declared = Declared([each for file in self.files for each in file.signatures.items()])
        for name in self.declared.patterns[MAX_PATTERNS:]:
            raise self.nodes[name].error(f"a policy has at most {MAX_PATTERNS} tool patterns. Join some")

    def policy(self) -> Policy:
        files, top = self.files, self.top
        named = dict.fromkeys(name for name in self.nodes if not is_pattern(name))
        stated = {file.document.path: file.others for file in files if file.others}
        trackers: dict[Tracker, None] = {}
        tally = NodeCount()
        for name in self.nodes:
            self._about(name, self.declared.signature)
        for file in files:
            visible = Declared([each for seen in file.visible for each in seen.signatures.items()])
            is_closed = file is top and (not stated or "deny" in stated.values())
            file.check(Signatures(visible, self.declared, named, is_closed=is_closed), trackers, tally)
        entries = Entries([entry for file in files for entry in file.entries], stated)
        tools = {name: self._about(name, entries.merged) for name in named}
        self._check_pattern_trackers(trackers)
        whole_text = sources.whole_text(self.sources)
        policy = Policy(
            name=top.name,
            path=top.document.path,
            source=top.document.source,
            whole_text=whole_text,
            digest=digest(whole_text),
            context=self._context(),
            state={name: variable for file in files for name, variable in file.state.items()},
            shared={name: variable for file in files for name, variable in file.shared.items()},
            shared_key=self._shared_key(),
            shared_key_text=next((file.shared_key_text for file in files if file.shared_key), ""),
            tools=tools,
            unnamed=entries.unnamed,
            patterns=self._patterns(),
            trackers=tuple(trackers),
            others=entries.others,
            error_prefix=self._error_prefix(),
            finish=tuple(rule for file in files for rule in file.finish),
            properties=self._properties(tools),
            defines=top.names.defines,
            guards=tuple(guard for file in files for guard in file.guards),
            facts=self._alike("facts", lambda file: file.facts),
            limits=self._limits(),
        )
        if top.frames is None:
            return policy
        top.frames.check_reach(policy := replace(policy, frames=top.frames.frames))
        return enforced(policy)

    def doubts(self, policy: Policy) -> list[PolicyError]:
        found = [doubt for file in self.files for doubt in file.doubts]
        if policy.others != "deny" or policy.patterns or len(self.files) > 1:  # else the tool that was meant is denied
            found += [node.error(doubt) for name, node in self.nodes.items() for doubt in name_warnings(name)]
        return found

    def _about(self, tool: str, merge: Callable[[str], T]) -> T:
        try:
            return merge(tool)
        except Invalid as error:
            raise self.nodes.get(tool, self.top.document.root).error(f"{tool}: {error}") from None

    def _patterns(self) -> tuple[str, ...]:
        """The tool patterns of all the files.

        `every` stands under `*`, but lists no tool and tells none from another.
        """
        limited = (tool for file in self.files for limit in file.limits for tool, _ in limit.sources)
        return tuple(filter(is_pattern, dict.fromkeys([*self.nodes, *limited])))

    def _check_pattern_trackers(self, trackers: Mapping[Tracker, None]) -> None:
        """Refuse history under a pattern whose tools' records differ.

        History under a pattern holds values from many tools, so their records must have the same fields.
        """
        for tracker in (tracker for tracker in trackers if is_pattern(tracker.tool)):
            own = self.declared.signature(tracker.tool)
            for name in (name for name in self.nodes if overlap(name, tracker.tool)):
                other = self.declared.signature(name)
                pairs = [(own.args.get(key), other.args.get(key)) for key in tracker.keys]
                pairs += [(own.returns, other.returns)] if tracker.kind == "last" else []
                for a, b in ((a, b) for a, b in pairs if a and b and not join(a, b)):
                    raise self.nodes[name].error(
                        f"a rule reads the history of {tracker.tool} as {a}, but {name} declares {b}. Declare it alike"
                    )

    def _alike(self, section: str, declared: Callable[[PolicyFile], Mapping[str, T]]) -> dict[str, T]:
        found: dict[str, T] = {}
        for file in self.files:
            for name, each in declared(file).items():
                if found.setdefault(name, each) != each:
                    node = file.top[section].entries()[name]
                    raise node.error(f"another file of this policy declares {name} otherwise. Declare it alike")
        return found

    def _context(self) -> dict[str, Variable]:
        """Merge the files' contexts.

        A file may give a default that an included one lacks. It cannot change one, which might loosen a rule.
        """
        self._alike("context", lambda file: {name: each.type for name, each in file.context.items()})
        self._alike("context", lambda file: {name: each.start for name, each in file.context.items() if each.start})
        return {name: variable for file in self.files for name, variable in file.context.items()}

    def _shared_key(self) -> Expr | None:
        keys = [(file, file.shared_key) for file in self.files if file.shared_key]
        for file in (file for file, key in keys if key != keys[0][1]):
            where = keys[0][0].document.path
            raise file.top["shared"].error(f"a policy has one shared key, and {where} has another. Use `limits`")
        return keys[0][1] if keys else None

    def _error_prefix(self) -> str:
        """The one `error_prefix` of all the files.

        A call that counts as failed is not counted, so no file can impose a prefix on one that counts calls.
        """
        stating: list[Node] = [file.top["error_prefix"] for file in self.files if file.error_prefix]
        prefix = stating[0].text() if stating else ""
        for file in self.files:
            seen = {each.error_prefix for each in file.visible} - {""}
            if seen - {prefix} or (prefix and not seen and file.counts_calls):
                raise stating[-1].error(
                    f"{file.document.path} would count calls otherwise. Give both one `error_prefix`"
                )
        return prefix

    def _limits(self) -> dict[str, Limit]:
        found: dict[str, Limit] = {}
        limits = [(file, limit) for file in self.files for limit in file.limits]
        for file, limit in limits:
            if found.setdefault(limit.name, limit) is not limit:
                raise file.document.error(limit.line, f"an included limit is kept as {limit.name!r}. Rename this one")
        taken = set(found)
        for file, limit in limits:
            if limit.was and limit.was in taken:
                raise file.document.error(limit.line, f"the total of {limit.was!r} is another limit's. Remove `was`")
            taken.add(limit.was)
        return found

    def _properties(self, tools: Mapping[str, ToolRules]) -> tuple[Property, ...]:
        """The properties of all the files.

        Verdicts are given by name, so an included property whose name is taken gets its file's before it.
        """
        found: dict[str, Property] = {}
        for file in (self.top, *self.files[:-1]):
            for claim in file.properties:
                name = claim.name
                while name in found:
                    name = file.prefix + name
                check = fitted(claim.check, tools[claim.whenever]) if claim.whenever in tools else claim.check
                found[name] = replace(claim, name=name, check=check)
        return tuple(found.values())
