"""The benchmarks. Each checks that every row arrived, and the last lines say which goals were met."""

import audit_cases
import broker_cases
import event_cases
import iceberg_cases
import lake_cases
import latency
import mongo_cases
import nats_ways
import postgres_cases
import slow_s3
from runner import Cases, run

WITH_GOALS: Cases = {
    "inserts": postgres_cases.inserts,
    "pgbench": postgres_cases.pgbench,
    "open-transaction": postgres_cases.open_transaction,
    "snapshot": postgres_cases.snapshot,
    "mongo": mongo_cases.inserts_and_idle,
    "brokers": broker_cases.kafka_and_nats,
    "forms": event_cases.avro_and_transforms,
    "s3": slow_s3.commit,
    "idle": postgres_cases.idle,
    "tenfold": postgres_cases.tenfold,
    "audit": audit_cases.full_pass,
    "audit-repairs": audit_cases.under_writes_and_kills,
    "iceberg-rising": iceberg_cases.rising_keys,
    "iceberg-uuid": iceberg_cases.uuid_keys,
}
OTHERS: Cases = {
    "tenfold-pgbench": postgres_cases.tenfold_pgbench,
    "tenfold-mongo": mongo_cases.tenfold,
    "huge-transaction": postgres_cases.huge_transaction,
    "many-tables": postgres_cases.many_tables,
    "nats-ways": nats_ways.rates,
    "latency": latency.to_nats,
    "large-load": lake_cases.large_load,
    "compaction": lake_cases.compaction,
    "tenfold-iceberg": iceberg_cases.tenfold,
}

if __name__ == "__main__":
    run("tests/bench/run", __doc__, WITH_GOALS, OTHERS)
