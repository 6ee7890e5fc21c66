# One server: REPRISE_MODEL=owner/name REPRISE_API_KEY=secret docker compose -f docker/compose.yaml up reprise
# Two behind a router: the same, ending in `up gate`. See docs/deployment.md.
name: reprise

x-server: &server
  build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
  environment:
    REPRISE_MODEL: ${REPRISE_MODEL:?name the model to serve}
    REPRISE_API_KEY: ${REPRISE_API_KEY:?choose the key that clients must send}
    REPRISE_THREADS: ${REPRISE_THREADS:-}
    HF_TOKEN: ${HF_TOKEN:-}
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 30s # longer than --drain-timeout

services:
  reprise:
    <<: *server
    ports: ["${PUBLISH:-8080}:8080"]
    volumes: [models:/models, cache:/cache]

  replica-1:
    <<: *server
    profiles: [replicas]
    volumes: [models:/models, cache-1:/cache]

  replica-2:
    <<: *server
    profiles: [replicas]
    volumes: [models:/models, cache-2:/cache]

  # Never publish this one: anyone who reaches it can add a worker, and so receive other people's prompts and keys.
  router:
    profiles: [replicas]
    build: {context: .., dockerfile: docker/Dockerfile, target: router}
    command: >-
      --host 0.0.0.0 --port 30000 --worker-urls http://replica-1:8080 http://replica-2:8080
      --policy consistent_hash --log-level error --max-payload-size 33554432 --worker-startup-check-interval 1
      --health-check-interval-secs 1 --health-failure-threshold 2 --cb-failure-threshold 2 --cb-timeout-duration-secs 5
    depends_on:
      replica-1: {condition: service_healthy}
      replica-2: {condition: service_healthy}
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 30s

  gate:
    profiles: [replicas]
    image: docker.io/library/haproxy:3.2-alpine
    environment:
      LISTEN: 0.0.0.0:8080
      ROUTER: router:30000
      REPLICA_1: replica-1:8080
      REPLICA_2: replica-2:8080
    ports: ["${PUBLISH:-8080}:8080"]
    volumes: [./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro]
    depends_on: [router]
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 30s

volumes:
  models:
  cache:
  cache-1:
  cache-2:
