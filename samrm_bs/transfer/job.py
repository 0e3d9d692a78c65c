"""The program of a transfer job. It ends when its folder is taken away, or the station falls silent."""

import asyncio
import errno
import logging
import os
import resource
import signal
import sys
import time

from samrm_bs import plugins, wire
from samrm_bs.errors import SamError, cause
from samrm_bs.stores.base import Store
from samrm_bs.transfer.letters import BRIEF, FROM_JOB, TO_JOB, Brief, Mailbox, News, Orders, gap_after
from samrm_bs.transfer.mover import Mover


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        asyncio.run(_serve(sys.argv[1]))
    except asyncio.CancelledError:
        sys.exit(128 + signal.SIGTERM)
    except (OSError, SamError) as error:
        sys.exit(cause(error) if isinstance(error, OSError) else str(error))


async def _serve(folder: str) -> None:
    # Only one run can claim the brief, should the batch system start the job again.
    os.rename(f"{folder}/{BRIEF}", claimed := f"{folder}/{BRIEF}.claimed")
    with open(claimed) as file:
        brief = wire.decode(file.read(), Brief)
    kind = plugins.load(plugins.STORES, brief.settings["kind"])
    store: Store = kind(wire.typed(brief.settings, kind.Settings))
    mover = Mover(store, folder)
    following = asyncio.create_task(_follow_orders(store, mover, folder, brief.lease))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, following.cancel)
    try:
        await following
    except FileNotFoundError:
        logging.info("the station has let this job go")
    finally:
        await mover.close()
        await store.close()


async def _follow_orders(store: Store, mover: Mover, folder: str, lease: float) -> None:
    mailbox: Mailbox[News, Orders] = Mailbox(f"{folder}/{FROM_JOB}", f"{folder}/{TO_JOB}", Orders, lease)
    heard = active = time.monotonic()
    told_outage = ""
    while time.monotonic() - heard < lease:
        for orders in await asyncio.to_thread(mailbox.receive):
            mover.take(orders)
            heard = time.monotonic()
            active = heard if orders.new else active
        news = News(dict(mover.ended), store.outage.cause)
        if (news.ended or news.outage != told_outage or mailbox.is_due) and await _sent(mailbox, news):
            told_outage = news.outage
            for name in news.ended:
                del mover.ended[name]
                active = time.monotonic()
        await asyncio.sleep(gap_after(active, lease))
    raise SamError("the station has fallen silent")


async def _sent(mailbox: Mailbox[News, Orders], news: News) -> bool:
    try:
        await asyncio.to_thread(mailbox.send, news)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # which the station meets too, at its next letter
            raise
        return False
    return True
