# The service:                            SENTINODE_TOKEN=... docker compose up cpu      (or gpu)
# A scanner's inbox and the workstation:  SENTINODE_TOKEN=... docker compose up scan review      (or scan-gpu review)
# A PACS and the workstation:             SENTINODE_TOKEN=... SENTINODE_PACS=... docker compose up scan-pacs review
x-confined: &confined
  pull_policy: never
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 60s
  restart: unless-stopped

x-cpu-image: &cpu-image
  image: sentinode:cpu
  build: { context: ., target: cpu }

x-gpu-image: &gpu-image
  image: sentinode:gpu
  build: { context: ., target: gpu }
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

x-token: &token
  SENTINODE_TOKEN: ${SENTINODE_TOKEN:?Set SENTINODE_TOKEN}

x-service: &service
  environment: *token
  # For other machines, set TLS up first (docs/hospital/setting-up.md), then drop the address.
  ports: ["127.0.0.1:8000:8000"]
  volumes: ["cache:/cache"]

# Both see the slides at one path, since the results name them by it.
x-inbox: &inbox
  type: bind
  source: ${SENTINODE_INBOX:-./inbox}
  target: /inbox
  read_only: true
  bind: { create_host_path: false }

# A folder and not a volume, so that `docker compose down --volumes` cannot delete the decisions.
x-results: &results
  type: bind
  source: ${SENTINODE_RESULTS:-./results}
  target: /results
  bind: { create_host_path: false }

x-scan: &scan
  command: slide pcam-small /inbox --watch --out /results ${SENTINODE_SCAN_OPTIONS:-}
  user: ${SENTINODE_USER:-10001}
  volumes: [*inbox, *results, "scan-cache:/cache"]
  network_mode: none
  healthcheck:
    test: [CMD, python3, -I, /opt/healthcheck.py, /results]
  # When the cores are all busy, the reviewer goes first.
  cpu_shares: 128

services:
  cpu:
    <<: [*confined, *cpu-image, *service]
    profiles: [cpu]
  gpu:
    <<: [*confined, *gpu-image, *service]
    profiles: [gpu]

  scan:
    <<: [*confined, *cpu-image, *scan]
    profiles: [workstation]
  scan-gpu:
    <<: [*confined, *gpu-image, *scan]
    profiles: [workstation-gpu]
  scan-pacs:
    <<: [*confined, *cpu-image, *scan]
    profiles: [pacs]
    command: slide pcam-small --pacs "${SENTINODE_PACS:-}" --watch --out /results ${SENTINODE_SCAN_OPTIONS:-}
    network_mode: bridge
    environment:
      SENTINODE_PACS_LOGIN:
  review:
    <<: [*confined, *cpu-image]
    profiles: [workstation, workstation-gpu, pacs]
    command: review /results
    user: ${SENTINODE_USER:-10001}
    # Each is passed on only if it is set.
    environment:
      <<: *token
      SENTINODE_OIDC_ISSUER:
      SENTINODE_OIDC_CLIENT:
      SENTINODE_OIDC_SECRET:
      SENTINODE_OIDC_SCOPE:
      SENTINODE_OIDC_CLAIM:
      SENTINODE_OIDC_READER:
      SENTINODE_OIDC_SIGNER:
      SENTINODE_PACS:
      SENTINODE_PACS_LOGIN:
      SENTINODE_LIS:
      SENTINODE_LIS_LOGIN:
    # For other machines, set TLS up first (docs/hospital/setting-up.md), then drop the address.
    ports: ["127.0.0.1:8001:8000"]
    volumes: [*inbox, *results]
    tmpfs: ["/cache:mode=1777"]

volumes:
  cache:
  scan-cache:
