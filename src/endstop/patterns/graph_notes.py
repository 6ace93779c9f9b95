"""Records the shape of one use of a pattern, as nodes of a graph in the journal."""

from collections.abc import Iterable
from dataclasses import dataclass

from endstop.kernel.run import Run


@dataclass(frozen=True)
class GraphNotes:
    """One graph in the journal.

    Ids begin with `mark`, which keeps apart the uses of a pattern in one run: in other turns, or nested.
    """

    run: Run
    topic: str
    mark: str

    async def add(self, id: object, parents: Iterable[object], label: str, **data: object) -> None:
        await self.update(id, parents=[f"{self.mark}.{parent}" for parent in parents], label=label, **data)

    async def update(self, id: object, /, **data: object) -> None:
        await self.run.note(self.topic, {"id": f"{self.mark}.{id}", **data})


async def new_graph(run: Run, topic: str) -> GraphNotes:
    return GraphNotes(run, topic, await unique_id(run))


async def unique_id(run: Run) -> str:
    """A name that nothing else in the run has, in parallel branches too."""
    return f"{int(await run.random() * 2**32):08x}"
