# echo "REDIS_PASSWORD=$(openssl rand -hex 24)" >> .env
# docker compose up --build --detach --scale worker=3
# docker compose logs --follow submit
# docker compose logs dashboard
name: workmem

x-crew: &crew
  build: .
  init: true
  environment: &settings
    WORKMEM_URL: redis://:${REDIS_PASSWORD:?put REDIS_PASSWORD=a-long-secret-of-letters-and-digits in a file named .env}@redis:6379
    WORKMEM_NAMESPACE: example
    WORKMEM_LONG_TERM: ${WORKMEM_LONG_TERM:-redis}
  depends_on:
    redis:
      condition: service_healthy
    postgres:
      condition: service_healthy
      required: false

services:
  redis:
    image: redis:7-alpine
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --appendfsync
      - everysec
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?put REDIS_PASSWORD=a-long-secret-of-letters-and-digits in a file named .env}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?put REDIS_PASSWORD=a-long-secret-of-letters-and-digits in a file named .env}
    healthcheck:
      # redis-cli exits with 0 on an error reply, such as LOADING.
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      timeout: 3s
      retries: 30
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    volumes:
      - redis-data:/data
    restart: unless-stopped

  postgres:
    profiles: [postgres]
    image: pgvector/pgvector:pg17
    environment:
      POSTGRES_USER: workmem
      # The image refuses an empty one. Demanding it here would demand it without the profile too.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    healthcheck:
      # Over TCP, because the image first runs a temporary server on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, workmem]
      interval: 2s
      timeout: 3s
      retries: 30
    volumes:
      - postgres-data:/var/lib/postgresql/data
    restart: unless-stopped

  coordinator:
    <<: *crew
    command: [workmem, coordinator]
    restart: unless-stopped

  worker:
    <<: *crew
    command: [workmem, worker, "examples.crew.invoices:crew", --no-coordinator]
    # The worker's --grace of 25 s, and time to hand back what is left.
    stop_grace_period: 35s
    restart: unless-stopped

  dashboard:
    <<: *crew
    # Every address of the container, so that the published port reaches it.
    command: [workmem, dashboard, --host, 0.0.0.0]
    environment:
      <<: *settings
      WORKMEM_DASHBOARD_TOKEN: ${WORKMEM_DASHBOARD_TOKEN:-}
    ports:
      - 127.0.0.1:${DASHBOARD_PORT:-8377}:8377
    restart: unless-stopped

  submit:
    <<: *crew
    command: [python, -m, examples.crew.submit]

volumes:
  postgres-data:
  redis-data:
