"""`endstop risk`."""

import os
from dataclasses import asdict
from functools import partial
from textwrap import fill
from typing import TYPE_CHECKING, Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.commands.traces import Files, Reading, SkipBad, one_line
from endstop.cli.options import parse_object, parse_time
from endstop.cli.reports import check_outputs, save_report
from endstop.cli.terminal import out, plain, plain_warnings, print_json
from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.core.formatting import counted

if TYPE_CHECKING:
    from endstop.risk import Assessment
    from endstop.risk.analysis import Analysis
    from endstop.risk.bounds import Bound, Comparison
    from endstop.risk.report import Section

_SHOWN_STATES = 10
_SHOWN_BOUNDS = 20
_EXPORTS = (".drn", ".prism", ".pm", ".nm")
_SEVERAL = (
    "These runs come from {} different models, prompts, policies or set-ups. "
    "Choose one with --only, or mix them with --pool."
)

_trials, _steps, _files = (partial(typer.Option, rich_help_panel=name) for name in ("Trials", "Step by step", "Files"))
Unsafe = Annotated[str, typer.Option(metavar="EXPR", help="Such as `denied`, or `ended and not called(book)`.")]
Most = Annotated[
    float | None, typer.Option("--max", metavar="SHARE", help="Exit with 1 if a bound is above it, as 0.01.")
]
Against = Annotated[list[str] | None, typer.Option(metavar="FILE", help="Compare with these runs. May be repeated.")]
States = Annotated[list[str] | None, _steps("--state", metavar="EXPR", help="Part of a state. May be repeated.")]
WhatIf = Annotated[list[str] | None, _steps(metavar="'TOOL: EXPR'", help="A rule to try. May be repeated.")]


@app.command(rich_help_panel="Recorded runs")
@plain_warnings()
def risk(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="The policy file.")],
    files: Files,
    unsafe: Unsafe,
    most: Most = None,
    against: Against = None,
    confidence: Annotated[float, typer.Option(metavar="SHARE", help="How sure each bound is.")] = 0.95,
    task_key: Annotated[str | None, _trials(metavar="KEY", help="The metadata that names a run's task.")] = None,
    each_run: Annotated[bool, _trials("--each-run", help="Count repeats of a task as separate trials.")] = False,
    assume_ended: Annotated[bool, _trials("--assume-ended", help="Take runs that record no ending as over.")] = False,
    only: Annotated[str | None, _trials(metavar="NAME", help="Only the runs of this model, prompt or policy.")] = None,
    pool: Annotated[bool, _trials("--pool", help="One bound for all models, prompts and policies.")] = False,
    brief: Annotated[bool, _steps("--brief", help="Give the bound alone.")] = False,
    states: States = None,
    what_if: WhatIf = None,
    refine: Annotated[int, _steps(metavar="N", help="Split up to N states that make spurious paths.")] = 0,
    html: Annotated[str | None, _files(metavar="FILE", help="Write a self-contained HTML report.")] = None,
    save: Annotated[str | None, _files(metavar="FILE", help="Write the model for a live RiskMonitor.")] = None,
    export: Annotated[str | None, _files(metavar="FILE", help="Write the model as .drn or .prism.")] = None,
    export_model: Annotated[str, _files(metavar="KIND", help="chain, mdp, interval or team.")] = "chain",
    context: Annotated[str, typer.Option(metavar="JSON", help="Context for every run, over its metadata.")] = "{}",
    now: Annotated[str | None, typer.Option(metavar="TIME", help="`now` for every call, over the record's.")] = None,
    skip_bad: SkipBad = False,
    as_json: AsJson = False,
) -> None:
    """Bound how often runs are unsafe, and show where the risk arises. Exits with 1 if a bound is above --max."""
    import endstop.risk.markov  # noqa: F401 - says which extra is missing
    from endstop.risk import assess
    from endstop.risk.html_report import page
    from endstop.risk.report import Section, comparison_section

    if skip_bad and most is not None:
        raise UsageError("A record that cannot be read may be of an unsafe run, so --max takes no --skip-bad.")
    reading, earlier = Reading(files, skip_bad), Reading(against, skip_bad) if against else None
    check_outputs([html, save, export], [policy, *reading.files, *(earlier.files if earlier else ())])
    if export and not export.lower().endswith(_EXPORTS):
        raise UsageError(f"--export takes a file that ends in .drn or .prism, which gives its format, not {export!r}.")
    target, given, time = 0.01 if most is None else most, parse_object(context, "--context"), parse_time(now)
    judged = partial(assess, policy, unsafe=unsafe, confidence=confidence, target=target, context=given, now=time)
    judged = partial(judged, task_key=task_key, each_run=each_run, assume_ended=assume_ended, pool=pool)
    found = _assessed(reading, partial(judged, states=states or (), what_if=what_if or (), refine=refine), only)
    comparison = _single(found).compare(_baseline(_assessed(earlier, judged, None), only)) if earlier else None
    if (save or export) and (skip_bad or not reading.unread):
        _write_models(_single(found), save, export, export_model)
    analysis, reason = (None, "") if brief else _analysed(found)
    others = [comparison_section(comparison)] if comparison else []
    others += [Section("No step-by-step model", [reason])] if reason else []
    if html:
        unread = sum(each.unread for each in filter(None, (reading, earlier)))
        note = f"{counted(unread, 'record')} could not be read, and no figure here counts what was in them."
        text = page(found, analysis, [Section("Records left out", [note], warning=True)] * bool(unread) + others)
        save_report(html, lambda file: file.write(text))
    failed = most is not None and (reading.unread > 0 or not all(each.bound.meets_target for each in found))
    if as_json:
        print_json(_json(found, analysis, comparison) | {"no_model": reason, "failed": failed, **reading.as_json()})
    else:
        _print(found, analysis, others)
    for each in filter(None, (reading, earlier)):
        each.finish()
    if most is not None and not as_json:
        _print_verdict(max(each.bound.upper for each in found), most, failed)
    raise typer.Exit(int(failed))


def _assessed(reading: Reading, judged: "partial[list[Assessment]]", only: str | None) -> "list[Assessment]":
    from endstop.risk.records import origin_of

    with reading:
        found = judged(trace for trace in reading if not only or only in origin_of(trace))
    reading.refuse_if_nothing_was_read(len(found))
    if not found:
        which = f" whose model, prompt or policy is {only!r}. Leave out --only to list them" if only else ""
        raise UsageError(f"{', '.join(reading.files[:3])}: there is no run{which}.")
    return found


def _single(found: "list[Assessment]") -> "Assessment":
    if len(found) > 1:
        raise UsageError(_SEVERAL.format(len(found)))
    return found[0]


def _baseline(found: "list[Assessment]", only: str | None) -> "Assessment":
    """The baseline's assessment.

    `--only` may name what is new in the runs that are compared with it, so it is used only where it must choose.
    """
    return _single([each for each in found if only in each.bound.origins[0]] or found)


def _analysed(found: "list[Assessment]") -> "tuple[Analysis | None, str]":
    """The analysis of an assessment. The bound stands even where there can be no model."""
    try:
        analysis = _single(found).analysis
        analysis.as_json()  # which solves every part
    except UsageError as error:
        return None, str(error)
    return analysis, ""


def _write_models(assessment: "Assessment", save: str | None, export: str | None, kind: str) -> None:
    from endstop.risk.markov import to_drn, to_prism
    from endstop.risk.monitor import saved_form

    if export:
        text = (to_drn if os.path.splitext(export)[1].lower() == ".drn" else to_prism)(assessment.analysis.model(kind))
        save_report(export, lambda file: file.write(text))
    if save:
        saved = saved_form(assessment.analysis, assessment.bound)
        save_report(save, lambda file: file.write(saved))


def _json(found: "list[Assessment]", analysis: "Analysis | None", comparison: "Comparison | None") -> dict[str, Json]:
    def bound(each: "Bound") -> dict[str, Json]:
        return asdict(each) | {"origins": [origin._asdict() for origin in each.origins]}

    return {
        "unsafe": found[0].unsafe,
        "policy": {"name": found[0].policy.name, "digest": found[0].policy.digest},
        "bounds": [bound(each.bound) | {"cautions": each.cautions} for each in found],
        "comparison": comparison and asdict(comparison) | {"baseline": bound(comparison.baseline)},
        "model": analysis and analysis.as_json(),
    }


def _print(found: "list[Assessment]", analysis: "Analysis | None", others: "list[Section]") -> None:
    from endstop.risk import report

    out.print(plain("A run is unsafe if this is ever true: ") + plain(found[0].unsafe, "cyan"), soft_wrap=True)
    for each in found[:_SHOWN_BOUNDS]:
        name = f"{one_line(each.bound.origins[0].model or 'Unrecorded model')}: " * (len(found) > 1)
        _print_section(report.Section(name + report.headline(each.bound), list(report.bound_lines(each))))
    if len(found) > _SHOWN_BOUNDS:
        out.print(plain(f"\n… and {len(found) - _SHOWN_BOUNDS:,} more; --json lists every bound.", "dim"))
    for section in [*others, *(report.sections(analysis, _SHOWN_STATES) if analysis else ())]:
        _print_section(section)


def _print_verdict(bound: float, most: float, failed: bool) -> None:
    from endstop.risk.report import at_most, exactly

    verdict, relation, colour = ("Failed", "above", "red") if failed else ("Passed", "within", "green")
    what = "the share of unsafe runs" if failed and bound <= most else f"the bound of {at_most(bound)}"
    said = f"\n{verdict}: {what} is {relation} --max, {exactly(most)}."
    out.print(plain(said, f"bold {colour}"), soft_wrap=True)


def _print_section(section: "Section") -> None:
    out.print(plain(f"\n{section.title}", "bold yellow" if section.warning else "bold"), soft_wrap=True)
    width = min(out.width, 120)
    for line in section.lines:
        text = fill(
            line, width, initial_indent="  ", subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        out.print(plain(text), soft_wrap=True)
    rows = section.table or []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    for at, row in enumerate(rows):
        cells = [*(cell.rjust(size) for cell, size in zip(row, widths, strict=False)), one_line(row[-1], 400)]
        out.print(plain("    " + "  ".join(cells), "" if at else "dim"), soft_wrap=True)
