"""A rulebook: typed variables and rules over them, in the policy's expression language."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from endstop.core.errors import PolicyError, UsageError
from endstop.policy import operators as ops
from endstop.policy.checker import Checker
from endstop.policy.declarations import Declarations
from endstop.policy.document import Document, Node, read_text
from endstop.policy.ir import Definition, Expr, Rule
from endstop.policy.names import Names
from endstop.policy.syntax import Invalid, parse_expression
from endstop.policy.types import BOOL, Type

FORMAT = "1"
MAX_VARIABLES = 200
MAX_RULES = 500
MAX_EXPRESSION_CHARS = 10_000


@dataclass(frozen=True)
class Variable:
    """A fact or a conclusion.

    `means` tells a translator what it stands for. A conclusion is for the rules to settle.
    """

    type: Type
    means: str
    is_conclusion: bool


@dataclass(frozen=True, eq=False)
class Rulebook:
    """Typed variables, and the rules that relate them."""

    name: str
    path: str
    variables: Mapping[str, Variable]
    defines: Mapping[str, Definition]
    rules: tuple[Rule, ...]

    def condition(self, text: str) -> Rule:
        """A premise or a claim, type-checked. It is named by its own text."""
        if not isinstance(text, str) or len(text) > MAX_EXPRESSION_CHARS:
            raise UsageError(f"A premise or a claim is text of up to {MAX_EXPRESSION_CHARS} characters.")
        try:
            check = Checker().expect(parse_expression(text), _names(self.variables, self.defines), BOOL)
        except Invalid as error:
            reason = str(error) if str(error).endswith((".", "?")) else f"{error}."
            raise UsageError(f"`{text[:200]}` is not a condition of {self.name}: {reason}") from None
        return Rule(text.strip(), check, text.strip())

    def concludes(self, claim: str) -> bool:
        """Whether a claim mentions a conclusion, if there are any. One that only restates the facts decides nothing."""
        conclusions = {name for name, variable in self.variables.items() if variable.is_conclusion}
        return not conclusions or bool(mentioned(self.condition(claim)) & conclusions)

    def __repr__(self) -> str:
        return f"<Rulebook {self.name} from {self.path}>"


RulebookSource = Rulebook | str | os.PathLike[str]


def mentioned(rule: Rule) -> set[str]:
    return {part.value for part in rule.check.walk() if part.op == "var"}


def load_rulebook(path: RulebookSource) -> Rulebook:
    """Read a rulebook from a file."""
    return path if isinstance(path, Rulebook) else parse_rulebook(read_text(Path(path)), path=os.fspath(path))


def parse_rulebook(source: str, *, path: str = "<rulebook>") -> Rulebook:
    """Read a rulebook from its text. `path` is only for error messages."""
    lines = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not lines.strip():
        raise PolicyError(f"{path}: the file is empty. Begin it with `rulebook: {FORMAT}` and `name: ...`.")
    try:
        return _RulebookLoader(Document(lines, path)).rulebook()
    except RecursionError:
        raise PolicyError(f"{path}: its rules are nested too deeply. Simplify them.") from None


def _names(variables: Mapping[str, Variable], defines: Mapping[str, Definition]) -> Names:
    return Names({name: variable.type for name, variable in variables.items()}, defines, has_time=False)


class _RulebookLoader(Declarations):
    """Names, types, definitions and conditions are read exactly as in a policy."""

    def __init__(self, document: Document) -> None:
        version = (found := document.root.entries()).get("rulebook")
        if version is None:
            hint = ". This is a policy, for `endstop check`" if "endstop" in found else ""
            raise document.root.error(f"a rulebook begins with `rulebook: {FORMAT}`, its format version{hint}")
        if version.text() != FORMAT:
            raise version.error(f"this Endstop reads rulebook format {FORMAT}, not {version.text()!r}")
        sections = ("rulebook", "name", "facts", "conclusions", "define", "rules")
        super().__init__(document, document.root.entries(sections))

    def rulebook(self) -> Rulebook:
        top = self.top
        if "name" not in top or not top["name"].text().strip():
            raise top.get("name", top["rulebook"]).error("a rulebook needs a name, as in `name: leave`")
        variables = {
            name: self.variable(node, is_conclusion=section == "conclusions")
            for section in ("facts", "conclusions")
            for name, node in (top[section].entries() if section in top else {}).items()
        }
        rules = top["rules"].entries() if "rules" in top else {}
        if not (0 < len(variables) <= MAX_VARIABLES and 0 < len(rules) <= MAX_RULES):
            raise top["rulebook"].error(
                f"a rulebook has 1 to {MAX_VARIABLES} `facts` and `conclusions`, and 1 to {MAX_RULES} `rules`; "
                f"this has {len(variables)} and {len(rules)}"
            )
        names = _names(variables, self.defines())
        self.check_defines(names)
        checked = tuple(self.rule(node, names) for node in rules.values())
        return Rulebook(top["name"].text(), self.document.path, variables, names.defines, checked)

    def variable(self, node: Node, *, is_conclusion: bool) -> Variable:
        self.claim_name(node.key, node)
        parts = node.entries(("type", "means")) if node.is_mapping else {"type": node}
        if "type" not in parts:
            raise node.error(f"{node.key} needs a `type`, such as bool, int or decimal")
        return Variable(self.type(parts["type"]), _prose(parts.get("means")), is_conclusion)

    def rule(self, node: Node, names: Names) -> Rule:
        parts = node.entries(("when", "check", "say")) if node.is_mapping else {"check": node}
        if "check" not in parts:
            raise node.error(f"the rule {node.key!r} needs a `check`")
        rule = Rule(node.key, *self.condition(parts["check"], names), _prose(parts.get("say")), node.line)
        if "when" not in parts:
            return rule
        when, text = self.condition(parts["when"], names)
        return replace(rule, check=Expr("or", BOOL, (ops.negated(when), rule.check)), text=f"when {text}: {rule.text}")


def _prose(node: Node | None) -> str:
    return " ".join(node.text().split()) if node else ""
