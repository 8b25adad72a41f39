# `docker compose up` runs one container on http://127.0.0.1:8000.
# `docker compose --profile cluster up` adds two replicas on ports 8001 and 8002, which share
# PostgreSQL and a Dask cluster. Each log shows its API key, unless SNELL_API_KEYS is set.

x-snell: &snell
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 15s

x-dask-tls: &dask-tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /data/dask.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /data/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /data/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /data/dask.pem

x-cluster: &cluster
  <<: *snell
  profiles: [cluster]
  environment: *dask-tls
  volumes: ["cluster:/data"]
  depends_on:
    credentials: {condition: service_completed_successfully}

services:
  snell:
    <<: *snell
    ports: ["127.0.0.1:8000:8000"]
    environment:
      SNELL_API_KEYS:
    volumes: ["data:/data"]

  # Makes the cluster's certificate and database password, once.
  credentials:
    build: .
    profiles: [cluster]
    volumes: ["cluster:/data"]
    healthcheck: {disable: true}
    working_dir: /data
    command:
      - sh
      - -ec
      - |
        [ -s pgpass ] && exit
        umask 077
        openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=snell -keyout dask.key -out dask.crt
        cat dask.key dask.crt > dask.pem
        openssl rand -hex 24 > password
        echo "*:*:*:snell:$$(cat password)" > pgpass

  postgres:
    image: postgres:17
    profiles: [cluster]
    restart: unless-stopped
    environment:
      POSTGRES_USER: snell
      POSTGRES_PASSWORD_FILE: /credentials/password
    volumes: ["postgres:/var/lib/postgresql/data", "cluster:/credentials:ro"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, snell]
      interval: 2s
      retries: 30
    depends_on:
      credentials: {condition: service_completed_successfully}

  scheduler:
    <<: *cluster
    command: dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787
    healthcheck: {disable: true}

  worker:
    <<: *cluster
    # Snell limits each job's memory itself. Dask's own limit is a small share of the machine's.
    command: dask worker tls://scheduler:8786 --nthreads 1 --memory-limit 0 --no-dashboard --dashboard-address 127.0.0.1:0
    healthcheck: {disable: true}
    deploy: {replicas: 2}

  replica:
    <<: *cluster
    ports: ["127.0.0.1:8001-8002:8000"]
    deploy: {replicas: 2}
    environment:
      <<: *dask-tls
      SNELL_API_KEYS:
      SNELL_SCHEDULER: tls://scheduler:8786
      SNELL_DATABASE_URL: postgresql://snell@postgres/snell
      PGPASSFILE: /data/pgpass
    depends_on:
      postgres: {condition: service_healthy}
      scheduler: {condition: service_started}

volumes:
  data:
  cluster:
  postgres:
