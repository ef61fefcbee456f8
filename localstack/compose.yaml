# The same servers as `localstack/local up`, on the same ports, for machines with Docker.
name: tidegate

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical, -c, max_replication_slots=20]
    environment:
      POSTGRES_PASSWORD: postgres
      POSTGRES_DB: app
    ports: ["127.0.0.1:54320:5432"]

  aws:
    image: localstack/localstack:4.4
    environment:
      SERVICES: s3,dynamodb
      DISABLE_EVENTS: "1"
    configs:
      - source: create-bucket
        target: /etc/localstack/init/ready.d/create-bucket.py
    ports: ["127.0.0.1:4566:4566"]

  # LocalStack's free edition has no Glue. Set AWS_ENDPOINT_URL_GLUE=http://127.0.0.1:4567.
  glue:
    image: motoserver/moto:5.2.7
    ports: ["127.0.0.1:4567:5000"]

  mongo:
    image: mongo:8.0
    command: [--replSet, rs0, --bind_ip_all]
    # The check forms the replica set, the first time.
    healthcheck:
      test: [CMD, mongosh, --quiet, --eval, 'db.hello().setName || rs.initiate({_id: "rs0", members: [{_id: 0, host: "127.0.0.1:27017"}]})']
      interval: 5s
    ports: ["127.0.0.1:27017:27017"]

  nats:
    image: nats:2.15
    command: [--jetstream]
    ports: ["127.0.0.1:4222:4222"]

  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]

configs:
  create-bucket:
    content: |
      import boto3
      keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
      boto3.client("s3", endpoint_url="http://127.0.0.1:4566", **keys).create_bucket(Bucket="lake")
