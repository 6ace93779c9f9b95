"""Builds Z3 terms, folding constants on the way. Z3's own operators fold nothing and cost ten times as much."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from threading import RLock
from typing import Any, TypeAlias

import z3

Term: TypeAlias = Any

# All terms live in Z3's main context, which only one thread may use at a time.
LOCK = RLock()
_CONTEXT = z3.main_ctx()
_REF = _CONTEXT.ref()

TRUE, FALSE = z3.BoolVal(True), z3.BoolVal(False)
TRUE.known, FALSE.known = True, False
BOOLS, INTS, REALS = z3.BoolSort(), z3.IntSort(), z3.RealSort()


def known(term: Term) -> Any:
    """The value of a constant, or `None`."""
    return term.__dict__.get("known")


def address(term: Term) -> int:
    """A term's identity. The same for equal terms, for as long as one of them is kept."""
    return int(term.ast.value)


def truth(value: bool) -> Term:
    return TRUE if value else FALSE


@lru_cache(maxsize=4096)
def number(value: int | Decimal | Fraction) -> Term:
    exact = Fraction(value)
    whole = exact.denominator == 1
    term = z3.IntVal(exact.numerator) if whole else z3.RealVal(str(exact))
    term.known = exact.numerator if whole else exact
    return term


ZERO, ONE = number(0), number(1)


def _array(terms: Sequence[Term]) -> Any:
    return (z3.Ast * len(terms))(*[term.ast for term in terms])


def _connect(make: Callable[..., Any], terms: Iterable[Term], neutral: Term, decisive: Term) -> Term:
    kept = [term for term in terms if term is not neutral]
    if any(term is decisive for term in kept):
        return decisive
    if len(kept) < 2:
        return kept[0] if kept else neutral
    return z3.BoolRef(make(_REF, len(kept), _array(kept)), _CONTEXT)


def and_(*terms: Term) -> Term:
    return _connect(z3.Z3_mk_and, terms, TRUE, FALSE)


def or_(*terms: Term) -> Term:
    return _connect(z3.Z3_mk_or, terms, FALSE, TRUE)


def not_(term: Term) -> Term:
    if term is TRUE or term is FALSE:
        return truth(term is FALSE)
    return z3.BoolRef(z3.Z3_mk_not(_REF, term.ast), _CONTEXT)


def implies(premise: Term, conclusion: Term) -> Term:
    return TRUE if conclusion is TRUE else or_(not_(premise), conclusion)


def ite(test: Term, then: Term, otherwise: Term) -> Term:
    if test is TRUE or address(then) == address(otherwise):
        return then
    if test is FALSE:
        return otherwise
    if then is TRUE or otherwise is FALSE:
        return or_(test, otherwise) if then is TRUE else and_(test, then)
    wrap = z3.BoolRef if isinstance(then, z3.BoolRef) else z3.ArithRef
    return wrap(z3.Z3_mk_ite(_REF, test.ast, then.ast, otherwise.ast), _CONTEXT)


def eq(a: Term, b: Term) -> Term:
    if address(a) == address(b):
        return TRUE
    if known(a) is not None and known(b) is not None:
        return truth(a.known == b.known)
    return z3.BoolRef(z3.Z3_mk_eq(_REF, a.ast, b.ast), _CONTEXT)


def le(a: Term, b: Term) -> Term:
    if known(a) is not None and known(b) is not None:
        return truth(a.known <= b.known)
    return z3.BoolRef(z3.Z3_mk_le(_REF, a.ast, b.ast), _CONTEXT)


def lt(a: Term, b: Term) -> Term:
    return not_(le(b, a))


def between(low: int, term: Term, high: int) -> Term:
    return and_(le(number(low), term), le(term, number(high)))


def add(*terms: Term) -> Term:
    kept = [term for term in terms if known(term) is None]
    if (constant := sum(known(term) or 0 for term in terms)) or not kept:
        kept.append(number(constant))
    return kept[0] if len(kept) == 1 else z3.ArithRef(z3.Z3_mk_add(_REF, len(kept), _array(kept)), _CONTEXT)


def mul(a: Term, b: Term) -> Term:
    if known(a) is not None and known(b) is not None:
        return number(a.known * b.known)
    return z3.ArithRef(z3.Z3_mk_mul(_REF, 2, _array((a, b))), _CONTEXT)


def neg(term: Term) -> Term:
    return mul(number(-1), term)


def sub(a: Term, b: Term) -> Term:
    return add(a, neg(b))


def smaller(a: Term, b: Term) -> Term:
    return ite(le(a, b), a, b)


def larger(a: Term, b: Term) -> Term:
    return ite(le(a, b), b, a)


def floor_div(term: Term, divisor: int) -> Term:
    """Floor division. Z3 and Python agree, since the divisor is positive."""
    return term / divisor if known(term) is None else number(term.known // divisor)


def whole(term: Term) -> tuple[Term, Term]:
    """Whether a number is an integer, and that integer."""
    if known(term) is not None:
        return truth(term.known % 1 == 0), number(term.known // 1)
    return (TRUE, term) if term.is_int() else (z3.IsInt(term), z3.ToInt(term))


def apply(name: str, sort: Any, args: Sequence[Term] = ()) -> Term:
    """An uninterpreted function of `args`. The name and the sorts identify it."""
    domain = (z3.Sort * len(args))(*[z3.Z3_get_sort(_REF, arg.ast) for arg in args])
    symbol = z3.Z3_mk_string_symbol(_REF, ascii(name))
    function = z3.FuncDeclRef(z3.Z3_mk_func_decl(_REF, symbol, len(args), domain, sort.ast), _CONTEXT)
    made = z3.Z3_mk_app(_REF, function.ast, len(args), _array(args))
    return (z3.BoolRef if sort is BOOLS else z3.ArithRef)(made, _CONTEXT)


@cache
def _another(sort_kind: int) -> Term:
    return apply("another", {z3.Z3_BOOL_SORT: BOOLS, z3.Z3_INT_SORT: INTS, z3.Z3_REAL_SORT: REALS}[sort_kind])


def mentions(term: Term, variable: Term) -> bool:
    other = _another(z3.Z3_get_sort_kind(_REF, z3.Z3_get_sort(_REF, variable.ast)))
    changed = z3.AstRef(z3.Z3_substitute(_REF, term.ast, 1, _array([variable]), _array([other])), _CONTEXT)
    return address(changed) != address(term)


def for_all(variables: Sequence[Term], body: Term) -> Term:
    used = [variable for variable in variables if mentions(body, variable)]
    if not used:
        return body
    return z3.QuantifierRef(z3.Z3_mk_forall_const(_REF, 1, len(used), _array(used), 0, None, body.ast), _CONTEXT)


def _evaluate(model: z3.ModelRef, term: Term) -> Term:
    found = (z3.Ast * 1)()
    z3.Z3_model_eval(_REF, model.model, term.ast, True, found)
    return z3.AstRef(found[0], _CONTEXT)


def is_true(model: z3.ModelRef, term: Term) -> bool:
    return address(_evaluate(model, term)) == address(TRUE)


def number_in(model: z3.ModelRef, term: Term) -> Fraction | None:
    """A term's number in a model. `None` for an irrational number, and for a term that the model leaves open."""
    found = _evaluate(model, term)
    return Fraction(z3.Z3_get_numeral_string(_REF, found.ast)) if z3.Z3_is_numeral_ast(_REF, found.ast) else None
