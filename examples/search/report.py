"""Prints the graphs that a run recorded, and its outcome."""

from endstop import graphs


def report(agent, outcome):
    for topic, nodes in graphs(agent.runs.events(outcome.run_id)).items():
        print(topic)
        for node in nodes.values():
            score = "" if node.score is None else f"{node.score:.2f}"
            print(
                f"{node.id:>4} from {','.join(node.parents) or '-':<6} {score:>4} {node.status:<9} {node.label[:70]!r}"
            )
    print(f"{outcome.why} after {outcome.usage.steps} model calls. {outcome.detail}".strip())
    print(f"Best: {outcome.value!r}")
