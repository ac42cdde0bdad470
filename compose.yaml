# `docker compose up` starts a bench. docs/compose.md has the profiles and the variables.
name: diffbench

x-build: &build
  context: .
x-base: &base
  BASE_IMAGE: ${DIFFBENCH_BASE_IMAGE:-python:3.11-slim}

x-confined: &confined
  init: true
  read_only: true
  tmpfs: ["/tmp:size=16m"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Only the stack's own names resolve. That of a stopped tool must not lead to some outside host,
  # and older engines would pass on the queries of an internal network.
  dns: 127.0.0.1
  dns_search: .
  # With this the engine denies an unknown name at once. Version 20.10 would stay silent.
  dns_opt: ["ndots:1"]
  logging: {driver: json-file, options: {max-size: 10m, max-file: "2"}}

# An eval or a tool. Uploads can be larger than memory, so /scratch is a volume.
x-peer: &peer
  <<: *confined
  mem_limit: ${DIFFBENCH_MEMORY:-16g}
  networks: [tools]
  volumes: [/scratch, "peer-token:/secrets/peer:ro"]
  environment: &peer-environment
    DIFFBENCH_TOKEN_FILE: /secrets/peer/token
    DIFFBENCH_BLOB_GIB:
  depends_on:
    secrets: {condition: service_completed_successfully}

x-on-gpu: &on-gpu
  <<: *peer
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

# Services that are built alike share their layers.
x-intermediary: &intermediary
  <<: *build
  args:
    <<: *base
    PACKAGES: >-
      alembic jinja2 jiter orjson platformdirs psycopg[binary] rich ruptures scipy sqlalchemy
      starlette uvicorn uvloop
x-scipy: &scipy
  <<: *build
  args: {<<: *base, PACKAGES: scipy}
x-tvm: &tvm
  <<: *build
  args: {<<: *base, PACKAGES: apache-tvm, VERSION: "${TVM_VERSION:-}"}
x-pytorch: &pytorch
  <<: *build
  args: {<<: *base, PACKAGES: torch, VERSION: "${PYTORCH_VERSION:-}"}

services:
  intermediary:
    <<: *confined
    build: *intermediary
    command: >-
      diffbench serve intermediary --listen 0.0.0.0:50051
      --dashboard 0.0.0.0:${DIFFBENCH_DASHBOARD_PORT:-8470}
      --db postgresql://diffbench@postgres/diffbench
      --evals evals:50051 --jobs ${DIFFBENCH_JOBS:-2}
      --tool tvm=tvm:50051
      --tool onnxruntime=onnxruntime:50051
      --tool onnx-reference=onnx-reference:50051
      --tool manual=manual:50051
      --optional-tool jax=jax:50051 "docker compose --profile jax up -d"
      --optional-tool pytorch=pytorch:50051 "docker compose --profile pytorch up -d"
      --optional-tool openvino=openvino:50051 "docker compose --profile openvino up -d"
      --optional-tool tvm:device=cpu-native=tvm-native:50051 "docker compose --profile native up -d"
      --optional-tool tvm:device=cuda=tvm-cuda:50051 "docker compose --profile cuda up -d"
      --optional-tool onnxruntime:device=cuda=onnxruntime-cuda:50051
        "docker compose --profile cuda up -d"
      --optional-tool jax:device=cuda=jax-cuda:50051 "docker compose --profile jax-cuda up -d"
      --optional-tool pytorch:device=cuda=pytorch-cuda:50051
        "docker compose --profile pytorch-cuda up -d"
      --optional-tool tvm-other=tvm-other:50051 "docker compose --profile tvm-other up -d"
      --optional-tool onnxruntime-other=onnxruntime-other:50051
        "docker compose --profile onnxruntime-other up -d"
    mem_limit: 6g
    ports:
      - 127.0.0.1:${DIFFBENCH_PORT:-50051}:50051
      - 127.0.0.1:${DIFFBENCH_DASHBOARD_PORT:-8470}:${DIFFBENCH_DASHBOARD_PORT:-8470}
    networks: [clients, database, evals, tools]
    volumes:
      - /scratch
      - client-token:/secrets/client:ro
      - peer-token:/secrets/peer:ro
      - database-password:/secrets/database:ro
    environment:
      DIFFBENCH_TOKEN_FILE: /secrets/client/token
      DIFFBENCH_PEER_TOKEN_FILE: /secrets/peer/token
      DIFFBENCH_TLS_CA: none
      DIFFBENCH_MACHINE:
      DIFFBENCH_OUTAGE_SECONDS:
      DIFFBENCH_BLOB_GIB:
      PGPASSFILE: /secrets/database/pgpass
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    <<: *confined
    image: ${DIFFBENCH_POSTGRES_IMAGE:-postgres:17}
    # Unless the server says so, the store does not wait for the disk, and a kill loses commits.
    command: postgres -c synchronous_commit=on
    user: postgres
    mem_limit: 1g
    shm_size: 256m
    stop_signal: SIGINT
    stop_grace_period: 1m
    networks: [database]
    volumes: ["store:/var/lib/postgresql/data", "database-password:/secrets/database:ro"]
    tmpfs: ["/tmp:size=16m", "/var/run/postgresql:mode=1777"]
    environment:
      POSTGRES_USER: diffbench
      POSTGRES_PASSWORD_FILE: /secrets/database/password
    # Over TCP: while the image sets a new database up, a server answers on the Unix socket.
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=diffbench]
      interval: 15s
      start_period: 5m
    depends_on:
      secrets: {condition: service_completed_successfully}

  secrets:
    <<: *confined
    build: *intermediary
    command: make_secrets.py
    restart: "no"
    mem_limit: 128m
    dns: []
    dns_search: []
    dns_opt: []
    network_mode: none
    healthcheck: {disable: true}
    volumes:
      - client-token:/secrets/client
      - peer-token:/secrets/peer
      - database-password:/secrets/database

  # Runs the first campaign, and then stays for `docker compose exec client diffbench ...`.
  client:
    <<: *confined
    build: *intermediary
    command: welcome.py intermediary:50051 ${DIFFBENCH_DASHBOARD_PORT:-8470}
    mem_limit: 6g
    networks: [clients]
    volumes: [/scratch, "client-token:/secrets/client:ro"]
    environment:
      DIFFBENCH_TOKEN_FILE: /secrets/client/token
      DIFFBENCH_TLS_CA: none
    healthcheck:
      test: [CMD, test, -e, /scratch/diffbench-ready]
    depends_on:
      intermediary: {condition: service_healthy}
      evals: {condition: service_healthy}
      tvm: {condition: service_healthy}
      onnxruntime: {condition: service_healthy}

  evals:
    <<: *peer
    build: *scipy
    command: diffbench serve evals --listen 0.0.0.0:50051 --jobs ${DIFFBENCH_JOBS:-2}
    networks: [evals]
    healthcheck:
      test: [CMD, probe, "${DIFFBENCH_JOBS:-2}"]

  tvm:
    <<: *peer
    build: *tvm
    command: diffbench serve tool tvm --listen 0.0.0.0:50051

  onnxruntime:
    <<: *peer
    build:
      <<: *build
      args: {<<: *base, PACKAGES: onnxruntime, VERSION: "${ONNXRUNTIME_VERSION:-}"}
    command: diffbench serve tool onnxruntime --listen 0.0.0.0:50051

  onnx-reference:
    <<: *peer
    build: *scipy
    command: diffbench serve tool onnx-reference --listen 0.0.0.0:50051

  manual:
    <<: *peer
    build: *scipy
    command: diffbench serve tool manual --listen 0.0.0.0:50051

  jax:
    <<: *peer
    profiles: [jax]
    build:
      <<: *build
      args: {<<: *base, PACKAGES: jax, VERSION: "${JAX_VERSION:-}"}
    command: diffbench serve tool jax --listen 0.0.0.0:50051

  pytorch:
    <<: *peer
    profiles: [pytorch]
    build: *pytorch
    command: diffbench serve tool pytorch --listen 0.0.0.0:50051

  openvino:
    <<: *peer
    profiles: [openvino]
    build:
      <<: *build
      args: {<<: *base, PACKAGES: openvino, VERSION: "${OPENVINO_VERSION:-}"}
    command: diffbench serve tool openvino --listen 0.0.0.0:50051

  tvm-native:
    <<: *peer
    profiles: [native]
    build: *tvm
    command: diffbench serve tool tvm:device=cpu-native --listen 0.0.0.0:50051

  tvm-other:
    <<: *peer
    profiles: [tvm-other]
    build:
      <<: *build
      args: {<<: *base, PACKAGES: apache-tvm, VERSION: "${TVM_OTHER_VERSION:-}"}
    command: diffbench serve tool tvm --listen 0.0.0.0:50051

  onnxruntime-other:
    <<: *peer
    profiles: [onnxruntime-other]
    build:
      <<: *build
      args: {<<: *base, PACKAGES: onnxruntime, VERSION: "${ONNXRUNTIME_OTHER_VERSION:-}"}
    command: diffbench serve tool onnxruntime --listen 0.0.0.0:50051

  tvm-cuda:
    <<: *on-gpu
    profiles: [cuda]
    build:
      <<: *build
      args:
        <<: *base
        PACKAGES: apache-tvm[cuda] nvidia-cuda-cccl nvidia-cuda-nvrtc nvidia-cuda-runtime
    command: diffbench serve tool tvm:device=cuda --listen 0.0.0.0:50051
    environment:
      <<: *peer-environment
      # TVM compiles its kernels against the headers here.
      CUDA_PATH: /opt/venv/lib/python3.11/site-packages/nvidia/cu13

  onnxruntime-cuda:
    <<: *on-gpu
    profiles: [cuda]
    build:
      <<: *build
      args: {<<: *base, PACKAGES: "onnxruntime-gpu[cuda,cudnn]", VERSION: "${ONNXRUNTIME_VERSION:-}"}
    command: diffbench serve tool onnxruntime:device=cuda --listen 0.0.0.0:50051

  jax-cuda:
    <<: *on-gpu
    profiles: [jax-cuda]
    build:
      <<: *build
      args: {<<: *base, PACKAGES: "jax[cuda13]", VERSION: "${JAX_VERSION:-}"}
    command: diffbench serve tool jax:device=cuda --listen 0.0.0.0:50051

  pytorch-cuda:
    <<: *on-gpu
    profiles: [pytorch-cuda]
    build: *pytorch
    command: diffbench serve tool pytorch:device=cuda --listen 0.0.0.0:50051

networks:
  # Ports cannot be published from an internal network.
  clients:
  database: &closed
    internal: true
    # The host would otherwise have an address here, at which its own services answer.
    driver_opts: {com.docker.network.bridge.inhibit_ipv4: "true"}
  evals: *closed
  tools: *closed

volumes:
  store:
  client-token:
  peer-token:
  database-password:
