"""Every command, with its module in `commands`. So `endstop --help` loads none of them, and a command only its own."""

GROUPS = {
    "Run an agent": {
        "init": ("init", "Write a working agent, its policy and its tests"),
        "demo": ("demo", "Watch a proof, a crash and a small real model; no API key"),
        "run": ("run", "Give an agent a task"),
        "chat": ("run", "Talk to an agent"),
        "resume": ("run", "Carry a run on after a wait, a crash or a budget stop"),
        "replay": ("run", "Run again from the journal, with no model and no tool"),
        "fork": ("run", "Copy the start of a run, and go on from there"),
        "eval": ("eval", "Compare patterns or models on a file of tasks"),
        "memory": ("memory", "Add to, search, review and erase an agent's memory"),
    },
    "Decide": {
        "approve": ("decide", "Let one waiting call run, or reject it"),
        "answer": ("decide", "Answer a question that a run has asked"),
        "resolve": ("decide", "Say whether a write in doubt happened"),
        "cancel": ("decide", "End a run's current turn"),
    },
    "Prove": {
        "check": ("check", "Prove a policy's properties, or show the calls that break them"),
        "test": ("test", "Run the scenarios under a policy's `tests`"),
        "schema": ("test", "Print the JSON Schema of a policy file, for editors"),
        "diff": ("diff", "Show a run that one policy admits and another denies"),
        "graph": ("graph", "Draw a policy's control states"),
        "claim": ("claim", "Say whether a claim follows from a rulebook"),
        "draft": ("draft", "Have a model draft a policy from a document"),
        "classify": ("classify", "Say what class an agent is in, and what can be decided of it"),
        "recommend": ("classify", "Name the weakest class for a task, and write a starter policy"),
        "solve": ("solve", "Bound probabilities and expected rewards in a Markov model"),
    },
    "Learn from recorded runs": {
        "traces": ("traces", "List the runs and tool calls in trace files"),
        "audit": ("audit", "Say what a policy would have decided about each call"),
        "diagnose": ("diagnose", "Find why runs failed"),
        "risk": ("risk", "Bound how often runs are unsafe, and show where"),
        "guard": ("guard", "Learn checks from incidents; list, test and retire them"),
    },
    "Be on call": {
        "halt": ("halt", "Stop writes in every process"),
        "unhalt": ("halt", "Let writes start again"),
        "search": ("explain", "Find turns and calls by word, tool, argument, rule, decision or time"),
        "explain": ("explain", "Show each rule of a call, with the values that it saw"),
        "state": ("state", "Show and change the totals of limits, and shared state"),
        "shadow": ("shadow", "Try a policy beside the one that enforces"),
    },
    "Operate": {
        "runs": ("runs", "List, show, verify, move and remove the runs in a journal"),
        "serve": ("serve", "Serve the console and its HTTP API"),
        "tokens": ("tokens", "Add, list and revoke the console's tokens"),
        "worker": ("worker", "Work on the runs that Temporal hands out"),
        "hook": ("hook", "Guard a coding agent: answer one event of its hook"),
        "proxy": ("proxy", "Guard MCP servers with a policy"),
        "login": ("login", "Sign in to an MCP server"),
    },
}
MODULES = {name: module for commands in GROUPS.values() for name, (module, _) in commands.items()}


def overview() -> str:
    lines = ["Usage: endstop COMMAND [ARGS]...", "", "Run LLM agents behind rules they cannot break."]
    for group, commands in GROUPS.items():
        lines += ["", f"{group}:", *(f"  {name:11}{summary}" for name, (_, summary) in commands.items())]
    return "\n".join([*lines, "", "`endstop COMMAND --help` gives its options, and `endstop --version` the version.\n"])
