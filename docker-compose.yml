# One server:  docker compose up
# A cluster:   docker compose --profile cluster up gateway     (docs/scaling.md)

x-svmd: &svmd
  image: svmd
  pull_policy: never
  init: true
  depends_on: &built
    image: {condition: service_completed_successfully}

x-replica: &replica
  <<: *svmd
  profiles: [cluster]
  restart: unless-stopped
  command:
    - sh
    - -ec
    - >-
      export PGPASSWORD="$$(cat /secrets/database)" AWS_SECRET_ACCESS_KEY="$$(cat /secrets/blobs)";
      exec svmd serve
  environment:
    SVMD_DATABASE_URL: postgresql://svmd@postgres/svmd
    SVMD_BLOB_URL: s3://svmd
    SVMD_SCHEDULER: tcp://scheduler:8786
    AWS_ENDPOINT_URL: http://seaweedfs:8333
    AWS_ALLOW_HTTP: "true"
    AWS_ACCESS_KEY_ID: svmd
  volumes: ["secrets:/secrets:ro"]
  networks: [backend]
  depends_on:
    <<: *built
    postgres: {condition: service_healthy}
    seaweedfs: {condition: service_started}
    scheduler: {condition: service_started}

x-dask: &dask
  <<: *svmd
  profiles: [cluster]
  restart: unless-stopped
  healthcheck: {disable: true}
  networks: [backend]
  environment:
    # The memory manager would drop a worker's copy of a job's data between folds.
    DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__START: "False"
    # With a higher saturation, a task could be queued behind a long one while another worker is idle.
    DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION: "1.0"

services:
  image:  # The only service that builds the image. Concurrent builds of the same tag race, and fail.
    image: svmd
    build: .
    pull_policy: build
    command: ["true"]
    network_mode: none
    healthcheck: {disable: true}

  svmd:
    <<: *svmd
    restart: unless-stopped
    environment: {SVMD_HTTP_PORT: "8080"}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    volumes: ["data:/data"]  # Models, the token and compiled code.

  example:
    <<: *svmd
    command: [python, /examples/client_service.py]
    environment: {SVMD_SERVER: "svmd:50051", TOKEN_FILE: /data/token}
    volumes: ["./examples:/examples:ro", "data:/data:ro"]
    healthcheck: {disable: true}
    depends_on:
      <<: *built
      svmd: {condition: service_healthy}

  secrets:  # Generates random passwords on the first run.
    <<: *svmd
    profiles: [cluster]
    user: root
    network_mode: none
    healthcheck: {disable: true}
    volumes: ["secrets:/secrets"]
    command:
      - sh
      - -ec
      - >-
        for name in database blobs; do
        [ -s /secrets/$$name ] || python -c 'import secrets; print(secrets.token_hex())' > /secrets/$$name; done

  postgres:
    image: postgres:17
    profiles: [cluster]
    restart: unless-stopped
    environment: {POSTGRES_USER: svmd, POSTGRES_PASSWORD_FILE: /secrets/database}
    volumes: ["postgres:/var/lib/postgresql/data", "secrets:/secrets:ro"]
    networks: [backend]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, svmd], interval: 2s, retries: 30}
    depends_on:
      secrets: {condition: service_completed_successfully}

  seaweedfs:  # Only its S3 port, which requires the access key, listens on a non-loopback address.
    image: chrislusf/seaweedfs:4.18
    profiles: [cluster]
    restart: unless-stopped
    entrypoint: [sh, -ec]
    command:
      - >-
        export AWS_ACCESS_KEY_ID=svmd AWS_SECRET_ACCESS_KEY="$$(cat /secrets/blobs)";
        (until printf 's3.bucket.create -name svmd\nfs.configure -locationPrefix /buckets/svmd/ -fsync -apply\n' | weed shell; do sleep 1; done) &
        exec weed server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -volume.max=0 -master.volumeSizeLimitMB=1024
    volumes: ["seaweedfs:/data", "secrets:/secrets:ro"]
    networks: [backend]
    depends_on:
      secrets: {condition: service_completed_successfully}

  scheduler:
    <<: *dask
    command: [dask, scheduler, --no-dashboard]

  worker:
    <<: *dask
    command: [dask, worker, "tcp://scheduler:8786", --no-dashboard]
    deploy: {replicas: 2}

  replica:
    <<: *replica
    deploy: {replicas: 2}

  gateway:  # The load balancer, which has the cluster's only published port.
    image: haproxy:3.2-alpine
    profiles: [cluster]
    restart: unless-stopped
    ports: ["127.0.0.1:50052:50051"]
    networks: [default, backend]
    configs: [{source: gateway, target: /usr/local/etc/haproxy/haproxy.cfg}]
    depends_on:
      replica: {condition: service_healthy}
      worker: {condition: service_started}

configs:
  gateway:
    content: |
      resolvers docker
        parse-resolv-conf
      listen svmd
        bind :50051
        mode tcp
        balance leastconn
        option redispatch
        timeout connect 2s
        timeout client 5m
        timeout server 5m
        server-template replica 8 replica:50051 check inter 1s resolvers docker init-addr none

networks:
  backend: {internal: true}

volumes: {data: {}, secrets: {}, postgres: {}, seaweedfs: {}}
