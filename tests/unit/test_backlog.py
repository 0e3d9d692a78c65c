import asyncio

from samrm_bs.transfer.backlog import MOST_JOBS_LOST, Backlog, Load, Ticket
from samrm_bs.transfer.checking import Expected
from samrm_bs.transfer.letters import Order


def test_only_the_file_that_outlasts_every_job_fails():
    async def lose_jobs():
        backlog, loop = Backlog(1), asyncio.get_running_loop()
        tickets = [Ticket(Order(Expected(name, name, 1, None), "V", 0, ""), loop.create_future()) for name in "ab"]
        for ticket in tickets:
            backlog.add(ticket)
        for _ in range(MOST_JOBS_LOST):
            assert not tickets[0].done.done()
            backlog.deal([load := Load()], 0)
            load.note_loss()
            backlog.take_back(load)
        assert "transfer jobs ended" in str(tickets[0].done.exception())
        assert not tickets[1].done.done()

    asyncio.run(lose_jobs())
