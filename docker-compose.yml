# The team's manager and its Redis. Tokens go in .env: see docs/service.md.
name: cachemgr

services:
  manager:
    build: .
    command: [cachemgr, serve, --host, 0.0.0.0, --redis, "redis://redis:6379/0", --store, /data]
    environment:
      CACHEMGR_ADMIN_TOKENS: "${CACHEMGR_ADMIN_TOKENS:?set it to name:secret, for instance in .env}"
      CACHEMGR_WRITE_TOKENS: "${CACHEMGR_WRITE_TOKENS:-}"
      CACHEMGR_READ_TOKENS: "${CACHEMGR_READ_TOKENS:-}"
      CACHEMGR_MAX_SIZE: "${CACHEMGR_MAX_SIZE:-20GB}"
    ports:
      - "${CACHEMGR_BIND:-127.0.0.1}:8765:8765"
    volumes:
      - items:/data
    healthcheck:
      test: [CMD, python, -c, "import urllib3, sys; sys.exit(urllib3.request('GET', 'http://127.0.0.1:8765/readyz').status != 200)"]
      interval: 10s
      timeout: 5s
      start_period: 60s
    depends_on:
      redis:
        condition: service_healthy
    restart: unless-stopped

  # It has no password, so it publishes no port.
  redis:
    image: redis:7-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes:
      - index:/data
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      start_period: 60s
    restart: unless-stopped

volumes:
  items:
  index:
