import asyncio

import pytest

from endstop.runtime.engine.locks import Deadline


@pytest.mark.parametrize(("expires", "cancelled"), [(True, False), (True, True), (False, True)])
def test_a_deadline_claims_no_cancellation_but_its_own(expires, cancelled):
    async def work():
        task, deadline = asyncio.current_task(), Deadline(0 if expires else 5)
        if cancelled:
            asyncio.get_running_loop().call_soon(task.cancel)
        with pytest.raises(asyncio.CancelledError):
            await asyncio.Event().wait()
        return deadline.disarm(), deadline.disarm(), task.cancelling()

    assert asyncio.run(work()) == (not cancelled, False, int(cancelled))
