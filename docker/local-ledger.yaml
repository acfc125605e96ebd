# For results on a network share: keeps their ledger in a folder of this machine.
x-local-ledger: &local-ledger
  environment:
    SENTINODE_LEDGER: /ledger/review.sqlite
  volumes:
    - type: bind
      source: ${SENTINODE_LEDGER_FOLDER:?Set SENTINODE_LEDGER_FOLDER}
      target: /ledger
      bind: { create_host_path: false }

services:
  scan: *local-ledger
  scan-gpu: *local-ledger
  scan-pacs: *local-ledger
  review: *local-ledger
