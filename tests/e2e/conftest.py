import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from harness.aws_proxy import AwsProxy
from harness.binary import PROJECT, Pipeline
from harness.brokers import KafkaReader, NatsReader
from harness.database import Database
from harness.deployment import Deployment
from harness.documents import Documents
from harness.iceberg_engine import JavaEngine
from harness.lake import Lake, S3Lake
from harness.rest_front import RestFront
from harness.templates import Stack
from servers import HOME, Aws, IcebergRest, Kafka, Mongo, Nats, Postgres, aws_environment

SHARED_POSTGRES = {"fsync": "off", "autovacuum": "off", "max_wal_size": "4GB", "max_prepared_transactions": 2}


@pytest.fixture(scope="session")
def scratch():
    """Makes folders for servers. pytest's own are closed to the user that Postgres runs as."""
    root = Path(tempfile.mkdtemp(prefix="test-", dir=HOME))
    root.chmod(0o755)
    yield lambda: root / uuid.uuid4().hex[:8]
    shutil.rmtree(root)


@pytest.fixture(scope="session")
def postgres(scratch):
    with Postgres(scratch(), **SHARED_POSTGRES) as server:
        yield server


@pytest.fixture(scope="session")
def old_postgres(scratch):
    """A minor version that lacks later fixes to logical decoding."""
    with Postgres(scratch(), programs=HOME / "postgres-17.2/bin", **SHARED_POSTGRES) as server:
        yield server


@pytest.fixture(scope="session")
def extended_postgres(scratch):
    """Can create the extensions `vector` and `postgis`."""
    with Postgres(scratch(), programs=HOME / "postgres-extended/bin", **SHARED_POSTGRES) as server:
        yield server


@pytest.fixture
def own_postgres(scratch):
    """Makes servers, not yet started, that a test may configure, restart or break."""
    servers = []

    def make(**settings):
        servers.append(Postgres(scratch(), fsync="off", **settings))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()


@pytest.fixture
def empty_db(postgres):
    database = Database(postgres)
    yield database
    database.drop()


@pytest.fixture
def db(empty_db):
    empty_db("CREATE TABLE t (id int PRIMARY KEY, v text)")
    return empty_db


@pytest.fixture
def tidegate(tmp_path):
    """The binary with no options, in an empty folder."""
    pipeline = Pipeline(tmp_path)
    yield pipeline
    pipeline.end_children()


@pytest.fixture
def pipe(empty_db, tidegate):
    """The laptop's pipeline: a folder and SQLite."""
    yield tidegate.but(source=empty_db.url(), target="lake")
    tidegate.end_children()


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "lake")


@pytest.fixture(scope="session")
def aws(scratch):
    with Aws(scratch()) as server:
        yield server
    assert server.flaws() == []


@pytest.fixture(scope="session")
def s3(aws):
    return aws.client("s3")


@pytest.fixture(scope="session")
def glue(aws):
    return aws.client("glue")


@pytest.fixture
def proxy(aws):
    server = AwsProxy(aws.port)
    yield server
    server.close()


@pytest.fixture
def name():
    """For a bucket, a table, a database, a topic."""
    return f"n{uuid.uuid4().hex[:12]}"


@pytest.fixture
def s3_lake(tmp_path, s3, name):
    s3.create_bucket(Bucket=name)
    return S3Lake(tmp_path / "fetched", s3, name, "cdc/app/")


@pytest.fixture
def on_aws(s3_lake, proxy, name):
    """The settings for S3, DynamoDB and Glue, behind the proxy."""
    addresses = {"target": f"s3://{name}/cdc/app", "checkpoint": f"dynamodb://{name}", "catalog": f"glue://{name}"}
    return {"environment": aws_environment(proxy.port), **addresses}


@pytest.fixture
def cloud(pipe, on_aws):
    return pipe.but(**on_aws)


@pytest.fixture
def deploy(aws, proxy, tidegate, name):
    def create(variables=None, **settings):
        return Deployment(Stack(name, **settings), aws, proxy, tidegate, variables)

    return create


@pytest.fixture(scope="session")
def rest_server(scratch, aws):
    with IcebergRest(scratch(), aws) as server:
        yield server


@pytest.fixture
def rest(rest_server, tmp_path):
    """An Iceberg REST catalog, with a warehouse of the test's own."""
    with RestFront(rest_server, (tmp_path / "warehouse").as_uri()) as front:
        yield front


@pytest.fixture(scope="session")
def java_engine(scratch, aws):
    with JavaEngine(scratch(), aws) as engine:
        yield engine


@pytest.fixture(scope="session")
def disk_faults(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "disk_faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, PROJECT / "tests/harness/disk_faults.c"], check=True)
    return lambda **settings: {"LD_PRELOAD": str(library)} | {name: str(value) for name, value in settings.items()}


@pytest.fixture(scope="session")
def nats_server(scratch):
    with Nats(scratch()) as server:
        yield server


@pytest.fixture
def nats(nats_server, name):
    return NatsReader(nats_server.address, name)


@pytest.fixture(scope="session")
def kafka_address(scratch):
    with Kafka(scratch()) as server:
        yield server.address


@pytest.fixture
def kafka(kafka_address, name):
    return KafkaReader(kafka_address, name)


@pytest.fixture(scope="session")
def mongo_server(scratch):
    with Mongo(scratch()) as server:
        server.initiate()
        yield server


@pytest.fixture
def mongo(mongo_server):
    with mongo_server.connect() as client:
        yield Documents(client, f"mongodb://{mongo_server.address}")
        for database in set(client.list_database_names()) - {"admin", "config", "local"}:
            client.drop_database(database)


@pytest.fixture(params=["db", "mongo"], ids=["postgres", "mongo"])
def source(request):
    source = request.getfixturevalue(request.param)
    if request.param == "mongo":
        # With images an update's document is exact, so the comparison can be too.
        source.app.create_collection("t", changeStreamPreAndPostImages={"enabled": True})
    return source
