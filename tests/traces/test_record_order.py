"""A run is the same however its records are ordered, and however they are split into files."""

import json
from itertools import permutations

import pytest

from endstop.traces import read_traces
from tests.support import endstop, policy

AMOUNTS = [10, 20, 30]


def chat_log(run="a", step=0, id_length=20):
    messages, log = [{"role": "user", "content": "Pay them."}], []
    for at, amount in enumerate(AMOUNTS):
        id = f"{at}{run * id_length}"[:id_length]
        function = {"name": "pay", "arguments": json.dumps({"amount": amount})}
        reply = {"role": "assistant", "tool_calls": [{"id": id, "function": function}]}
        created = 1_700_000_000 + 100 * ord(run) + step * at
        response = {"id": f"chatcmpl-{at}{run * 20}", "created": created, "choices": [{"message": reply}]}
        log.append({"request": {"messages": messages}, "response": response})
        messages = [*messages, reply, {"role": "tool", "tool_call_id": id, "content": "paid"}]
    return log


def responses_log():
    given, log = "Pay them.", []
    for at, amount in enumerate(AMOUNTS):
        made = {"type": "function_call", "call_id": f"c{at}", "name": "pay", "arguments": {"amount": amount}}
        request = {"model": "m", "input": given, "previous_response_id": f"resp_{at - 1}" if at else None}
        log.append({"request": request, "response": {"id": f"resp_{at}", "output": [made]}})
        given = [{"type": "function_call_output", "call_id": f"c{at}", "output": "paid"}]
    return log


def span_log(trace="4bf92f3577b34da6a3ce929d0e0e4736"):
    return [
        {
            "trace_id": trace,
            "span_id": str(amount),
            "name": "execute_tool pay",
            "start_time": 1.7e9 + amount,
            "attributes": {"gen_ai.tool.name": "pay", "gen_ai.tool.call.arguments": json.dumps({"amount": amount})},
        }
        for amount in AMOUNTS
    ]


def amounts(folder, *files):
    paths = [folder / f"{at}.jsonl" for at in range(len(files))]
    for path, records in zip(paths, files, strict=True):
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return [[made.args.get("amount") for made in trace.calls] for trace in read_traces(*paths)]


@pytest.mark.parametrize("log", [chat_log(), chat_log(step=1), chat_log(id_length=1), responses_log(), span_log()])
def test_any_order_in_one_file_or_in_a_file_each(log, tmp_path):
    for records in permutations(log):
        assert amounts(tmp_path, records) == [AMOUNTS]
        assert amounts(tmp_path, *([record] for record in records)) == [AMOUNTS]


@pytest.mark.parametrize("direction", [1, -1])
def test_trials_of_one_task_with_the_same_short_ids_stay_apart(direction, tmp_path):
    log = [record for run in "abc" for record in chat_log(run, step=1, id_length=1)]
    assert amounts(tmp_path, log[::direction]) == [AMOUNTS] * 3


def changed(log, **fields):
    return [{**record, "response": record["response"] | fields} for record in log]


@pytest.mark.parametrize(
    "log",
    [
        chat_log(step=1),
        span_log(),
        *(changed(chat_log(), **each) for each in ({"id": "c-1"}, {"id": None}, {"created": None})),
    ],
)
def test_exports_that_overlap_count_each_call_once(log, tmp_path):
    assert amounts(tmp_path, log[:2], log, log[1:]) == [AMOUNTS]


def test_equal_exchanges_with_a_short_id_are_apart_if_their_runs_are(tmp_path):
    (record,) = changed(chat_log()[:1], id="c-1")
    assert amounts(tmp_path, [{**record, "id": run} for run in "aba"]) == [[10], [10]]


@pytest.mark.parametrize("trace", ["1", "0" * 32])
def test_an_id_that_is_not_unique_joins_nothing_across_files(trace, tmp_path):
    assert amounts(tmp_path, span_log(trace), span_log(trace)) == [AMOUNTS] * 2


def test_a_request_that_failed_and_so_has_no_time_doubles_no_call(tmp_path):
    *earlier, last = chat_log(step=1)
    failed = {"request": last["request"], "response": {"error": {"type": "rate_limit_error"}}}
    assert amounts(tmp_path, [*earlier, failed, last]) == [AMOUNTS]


def test_a_file_with_only_a_services_spans_is_a_problem_unless_they_are_part_of_a_run(tmp_path):
    log = span_log()
    root = {**log[0], "span_id": "root", "name": "GET /", "attributes": {}}
    assert amounts(tmp_path, log, [root]) == [AMOUNTS]
    with pytest.raises(Exception, match=r"1\.jsonl: there is no run in it"):
        amounts(tmp_path, log, [{**root, "trace_id": "f" * 32}])


def test_a_logged_request_does_not_continue_a_tracers_spans(tmp_path):
    first, second, _ = chat_log()
    common = {"trace_id": "e" * 32, "name": "step"}
    reply = json.dumps([first["response"]["choices"][0]["message"]])
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": reply}
    spans = [
        {**common, "span_id": "1", "start_time": 1.7e9, "attributes": {}},
        {**common, "span_id": "2", "start_time": 1.7e9 + 1, "attributes": attributes},
    ]
    assert amounts(tmp_path, [{"request": second["request"]}], spans) == [[10], [10]]


def test_an_audit_says_when_spans_lack_their_arguments(tmp_path):
    first, *others = span_log()
    amounts(tmp_path, [{**first, "attributes": {"gen_ai.tool.name": "pay"}}, *others])
    (tmp_path / "p.yaml").write_text(policy("tools: {pay: {args: {amount: int}}}").source)
    assert "no arguments for 1 call " in endstop("audit", tmp_path / "p.yaml", tmp_path / "0.jsonl").stderr
