# A shared lab on one machine. docs/lab.md has the steps; the secrets go in `.env`.
name: oprig

x-redis: &redis redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

services:
  api:
    build: {context: ., target: api}
    command: [oprig, serve]
    environment:
      OPRIG_HOST: 0.0.0.0
      OPRIG_PORT: "8000"
      OPRIG_WORKERS: "0"
      OPRIG_DATA_DIR: /data
      OPRIG_DATABASE: postgresql://oprig:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/oprig
      OPRIG_REDIS: *redis
      OPRIG_KEEP_DAYS: ${OPRIG_KEEP_DAYS:-}
    # Plain HTTP, so it stays on loopback for a TLS proxy to take up.
    ports: ["${OPRIG_PUBLISH:-127.0.0.1:8000}:8000"]
    volumes: ["blobs:/data"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("http://127.0.0.1:8000/healthz", trust_env=False).raise_for_status()
      interval: 10s
      start_period: 30s
    networks: [front, back]
    restart: unless-stopped

  worker:
    build: {context: ., target: worker}
    command: [oprig, worker]
    environment:
      OPRIG_SERVER: http://api:8000
      OPRIG_REDIS: *redis
      # It may be empty at first, as this file is also how the token is made.
      OPRIG_TOKEN: ${OPRIG_WORKER_TOKEN:-}
      OPRIG_ALIVE_FILE: /tmp/oprig-alive
      OPRIG_FVP_PATH: /opt/fvp
      EXECUTORCH_ROOT: /opt/executorch
      OPRIG_TOOLCHAIN_DIR: /toolchains
      OPRIG_CACHE_DIR: /cache
    volumes:
      - toolchains:/toolchains
      - cache:/cache
      - ${FVP_DIR:-nothing}:/opt/fvp:ro
      - ${EXECUTORCH_DIR:-nothing}:/opt/executorch:ro
    depends_on:
      api: {condition: service_healthy}
    healthcheck:
      test: [CMD-SHELL, "find /tmp/oprig-alive -mmin -1 | grep -q ."]
      interval: 30s
      start_period: 2m
    deploy: {replicas: "${OPRIG_WORKER_COUNT:-2}"}
    # Time to finish the job in hand.
    stop_grace_period: 11m
    init: true
    networks: [front]
    restart: unless-stopped

  redis:
    image: redis:7-alpine
    # Nothing in it needs keeping.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s
    networks: [front]
    restart: unless-stopped

  postgres:
    image: postgres:15-alpine
    user: postgres
    environment:
      POSTGRES_USER: oprig
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, oprig]
      interval: 5s
    # Workers run users' programs, and have no route to it.
    networks: [back]
    restart: unless-stopped

networks:
  front:
  back: {internal: true}

volumes:
  blobs:
  cache:
  database:
  toolchains:
  nothing:
