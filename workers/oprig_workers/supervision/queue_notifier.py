"""Waits on lists in Redis for word that there is a job."""

import logging
from collections.abc import Sequence

from redis import RedisError

from oprig.hosting.redis_url import connect_redis
from oprig.protocol.assignment import CLAIM_WAIT_S
from oprig.protocol.records import Offer
from oprig.rules.need import queue_name

log = logging.getLogger("oprig")


class QueueNotifier:
    """A message is never read, as it only says that there may be a job."""

    def __init__(self, redis_url: str) -> None:
        self._redis = connect_redis(redis_url, timeout_s=CLAIM_WAIT_S + 2)
        self._works = True

    def wait(self, offers: Sequence[Offer]) -> bool:
        """Returns at a message, or after a few seconds. False means that it could not wait."""
        queues = [queue_name(o.family, o.runner, o.toolchain) for o in offers if o.reason is None]
        if not queues:
            return False
        try:
            self._redis.blpop(queues, timeout=int(CLAIM_WAIT_S))
        except RedisError as error:
            if self._works:
                log.warning("Redis is away, so waiting on the service for now: %s", error)
            self._works = False
        else:
            if not self._works:
                log.warning("Redis is back")
            self._works = True
        return self._works
