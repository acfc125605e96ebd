# SENTINODE_TOKEN=... docker compose up cpu      (or gpu)
x-service: &service
  environment:
    SENTINODE_TOKEN: ${SENTINODE_TOKEN:?Set SENTINODE_TOKEN}
  # For other machines, set TLS up first (docs/deployment.md), then drop the address.
  ports: ["127.0.0.1:8000:8000"]
  volumes: ["cache:/cache"]
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 60s
  restart: unless-stopped

services:
  cpu:
    <<: *service
    profiles: [cpu]
    image: sentinode:cpu
    build: { context: ., target: cpu }
    pull_policy: never
  gpu:
    <<: *service
    profiles: [gpu]
    image: sentinode:gpu
    build: { context: ., target: gpu }
    pull_policy: never
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

volumes:
  cache:
