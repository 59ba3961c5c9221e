"""The setting `--redis`, which the service and its workers share. The bare client never uses it."""

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from oprig.errors import InvalidRequest


def connect_redis(url: str, *, timeout_s: float) -> Redis:
    try:
        # Both users have something better to do than to retry.
        return Redis.from_url(
            url, socket_timeout=timeout_s, socket_connect_timeout=2, retry=Retry(NoBackoff(), 0)
        )
    except ValueError:
        # The URL may hold a password, so it is not repeated.
        raise InvalidRequest.at(("--redis",), "expected a URL like redis://host:6379/0") from None
