"""Waits on RQ's queues for word that there is a job."""

import logging
from collections.abc import Sequence

from redis import RedisError
from rq import Queue
from rq.exceptions import DequeueTimeout
from rq.serializers import JSONSerializer

from oprig.hosting.redis_url import connect_redis
from oprig.protocol.assignment import CLAIM_WAIT_S
from oprig.protocol.records import Offer
from oprig.rules.need import queue_name

log = logging.getLogger("oprig")


class Doorbell:
    """No RQ worker runs here, so whatever function or callback a message names, none is called."""

    def __init__(self, redis_url: str) -> None:
        self._redis = connect_redis(redis_url, timeout_s=CLAIM_WAIT_S + 2)
        self._works = True

    def wait(self, offers: Sequence[Offer]) -> bool:
        """Return at a message, or after a few seconds. False if there was no way to wait."""
        queues = [
            Queue(queue_name(o.family, o.runner), connection=self._redis, serializer=JSONSerializer)
            for o in offers
            if o.reason is None
        ]
        if not queues:
            return False
        try:
            self._take_message(queues)
        except RedisError as error:
            if self._works:
                log.warning("Redis is away, so waiting on the service for now: %s", error)
            self._works = False
        else:
            if not self._works:
                log.warning("Redis is back")
            self._works = True
        return self._works

    def _take_message(self, queues: list[Queue]) -> None:
        try:
            seconds = int(CLAIM_WAIT_S)
            if taken := Queue.dequeue_any(queues, seconds, self._redis, serializer=JSONSerializer):
                self._redis.delete(taken[0].key)
        except DequeueTimeout:
            return
        except RedisError:
            raise
        except Exception as error:
            log.warning("dropped a message that is not oprig's: %r", type(error))
