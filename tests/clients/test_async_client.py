import asyncio
import inspect

import httpx
import pytest
import torch

from oprig import AsyncClient, CheckFailed, Client, NoVerdict, Unreachable
from tests.serving import serving

JOB = {"op": "neg", "inputs": [[1.0]], "target": "portable"}
X = torch.tensor([1.0, -2.0])


def test_each_coroutine_has_a_blocking_form():
    def methods(kind):
        found = inspect.getmembers(kind, inspect.isfunction)
        return {name: [*inspect.signature(f).parameters] for name, f in found if name[0] != "_"}

    assert methods(Client) == methods(AsyncClient)


def test_checks_run_side_by_side(service):
    async def main():
        async with AsyncClient(service.url) as client:
            return await asyncio.gather(
                client.check(torch.neg, X, target="portable"),
                client.check(torch.neg, X, target="portable", expect={"outputs": X}),
                return_exceptions=True,
            )

    right, wrong = asyncio.run(main())
    assert right.verdict == "pass"
    assert isinstance(wrong, CheckFailed)


def test_the_blocking_client_works_inside_an_event_loop(client):
    async def main():
        return client.health()

    assert asyncio.run(main()).status == "ok"


class Watching(httpx.AsyncHTTPTransport):
    """Tells a test which job is being waited for, and when a request went unanswered."""

    def __init__(self):
        super().__init__()
        self.awaited, self.lost = asyncio.Queue(), asyncio.Queue()

    async def handle_async_request(self, request):
        if "wait" in request.url.params:
            self.awaited.put_nowait(request.url.path.rpartition("/")[2])
        try:
            return await super().handle_async_request(request)
        except httpx.TransportError as error:
            self.lost.put_nowait(error)
            raise


def test_cancelling_a_check_cancels_its_job_and_the_reverse(idle_service):
    async def main():
        watching = Watching()
        async with AsyncClient(idle_service.url, transport=watching) as client:
            task = asyncio.create_task(client.check(torch.neg, X, target="u55"))
            job = await watching.awaited.get()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await client.get(job)).state == "cancelled"

            task = asyncio.create_task(client.check(torch.neg, X, target="u55"))
            await client.cancel(await watching.awaited.get())
            with pytest.raises(NoVerdict, match="cancelled"):
                await task

    asyncio.run(main())


def test_a_wait_rides_out_a_restart_that_other_calls_do_not(tmp_path):
    with serving(tmp_path) as first:
        record = first.client.submit(JOB)

    async def main():
        watching = Watching()
        async with AsyncClient(first.url, retry_s=0, restart_s=600, transport=watching) as client:
            waiting = asyncio.create_task(client.wait(record))
            await watching.lost.get()
            with pytest.raises(Unreachable):
                await client.get(record)
            with serving(tmp_path, port=httpx.URL(first.url).port) as second:
                second.client.cancel(record)
                return await waiting

    assert asyncio.run(main()).state == "cancelled"


def test_a_wait_gives_up_on_a_missing_service_at_its_timeout():
    gateway = httpx.MockTransport(lambda request: httpx.Response(502))
    with Client(transport=gateway, restart_s=10**6) as client, pytest.raises(Unreachable):
        client.wait("job-1", timeout_s=0.1)
