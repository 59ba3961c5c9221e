"""Keeps the first jobs of the queue in Redis, where idle workers wait for them.

A message only tells a worker to ask. Which job it gets is decided in SQL, so a message that is
lost, late or doubled costs nothing.
"""

from redis import RedisError

from oprig.errors import Unreachable
from oprig.hosting.redis_url import connect_redis
from oprig.rules.need import Need, queue_name
from oprig_service.store import queue_order
from oprig_service.store.database import Database

REFILL_S = 1.0
WINDOW = 32
MESSAGE_LIFE_S = 3600


class QueueFeeder:
    def __init__(self, database: Database, redis_url: str) -> None:
        self._database = database
        self._redis = connect_redis(redis_url, timeout_s=2)

    def refill(self) -> None:
        with self._database.read() as sql:
            firsts = {
                head.need: queue_order.first_with(sql, head.need, WINDOW)
                for head in queue_order.heads(sql)
            }
        try:
            for text, job_ids in firsts.items():
                need = Need.parse(text)
                for runner in need.runners:
                    self._top_up(queue_name(need.family, runner, need.toolchain), job_ids)
        except RedisError as error:
            raise Unreachable(f"{error} Workers ask by themselves meanwhile.") from None

    def _top_up(self, name: str, job_ids: list[str]) -> None:
        if missing := job_ids[self._redis.llen(name) :]:
            self._redis.rpush(name, *missing)
            self._redis.expire(name, MESSAGE_LIFE_S)
