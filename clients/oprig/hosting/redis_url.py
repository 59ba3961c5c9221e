"""Reads `--redis`, which the service and its workers share. The bare client never uses it."""

from urllib.parse import urlsplit

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from oprig.errors import InvalidRequest


def connect_redis(url: str, *, timeout_s: float) -> Redis:
    # The URL may hold a password, so neither it nor what the library says of it is repeated.
    url = url.strip()
    try:
        if url.count("@") > urlsplit(url).netloc.count("@") and not url.startswith("unix:"):
            # The start of the password would be taken for the port, which errors name.
            raise ValueError
        # Both users have something better to do than to retry.
        redis = Redis.from_url(
            url, socket_timeout=timeout_s, socket_connect_timeout=2, retry=Retry(NoBackoff(), 0)
        )
        pool = redis.connection_pool
        # An unknown option would otherwise fail each use.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, RedisError):
        example = "redis://:PASSWORD@host:6379/0, with any / ? # in the password percent-encoded"
        raise InvalidRequest.at(("--redis",), f"expected a URL like {example}") from None
    return redis
