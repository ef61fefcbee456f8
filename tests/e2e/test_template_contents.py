"""What the templates would deploy: that SAM and Terraform agree, and that the controls are there."""

import re
import subprocess

import pytest

from harness.binary import BINARIES, PROJECT
from harness.iam import ACCOUNT, arn, denies_anyone, is_met
from harness.templates import Governance, Perimeter, Refused, Stack, as_text, snake_case
from harness.terraform import Terraform

SECRET, KEY = arn("secretsmanager", "secret:shop-AbCdEf"), arn("kms", "key/1234")
LAKE = {"glue_database": "shop", "lake": "s3://ours/lake"}
SOURCE = {"source_url": "postgres://db/shop"}
HARDENED = {
    "hardened": True,
    "kms_key_arn": KEY,
    "vpc_id": "vpc-0a",
    "subnet_ids": ["subnet-0a"],
    "security_group_ids": ["sg-0a"],
}
REST = "https://catalog.example.com/api/catalog?warehouse=lake&namespace=shop"
TABLE_BUCKET = arn("s3tables", "bucket/analytics")
S3_TABLES = f"s3tables://{TABLE_BUCKET}?namespace=shop"
LOGIN, WAREHOUSE = arn("secretsmanager", "secret:catalog-AbCdEf"), arn("s3", "warehouse")
POLICY = f"arn:aws:iam::{ACCOUNT}:policy/catalog"
WRITERS = {"drain", "worker", "compact"}
# Between them, they make every condition both true and false.
PIPELINES = {
    "the defaults": {"name": "my-shop", "source_secret_arn": SECRET},
    "many pipelines in a VPC": {
        "pipelines": ["shop", "billing.eu"],
        "config": "s3://settings/pipelines/{id}.yml",
        "source_secret_arn": arn("secretsmanager", "secret:cdc/*"),
        "hash_key_secret_arn": arn("secretsmanager", "secret:keys/*"),
        "database_user_arn": arn("rds-db", "dbuser:db-ABC/cdc"),
        "bucket": "ours",
        "prefix": "cdc/raw",
        "checkpoint_table": "our-checkpoints",
        "glue_database": "our_lake",
        "keep_replaced": "1h",
        "keep_changes": "forever",
        "keep_deleted": "2d",
        "audit": "7d",
        "repair": True,
        "drain_schedule": "rate(5 minutes)",
        "window": "4m",
        "compact_schedule": "rate(1 day)",
        "scale_out_schedule": "cron(0 3 * * ? *)",
        "scale_out_concurrency": 40,
        "architecture": "x86_64",
        "worker_schedule": "rate(1 minute)",
        "teardown_on_delete": True,
        "options": "{linger: 10s}",
        "source_ca": "s3://settings/rds.pem",
        "secrets_endpoint": True,
        "drain_memory": 256,
        "worker_memory": 1024,
        "compact_memory": 2048,
        "log_retention_days": 7,
        "kms_key_arn": arn("kms", "key/1234"),
        "subnet_ids": ["subnet-0a", "subnet-0b"],
        "security_group_ids": ["sg-0a"],
        "vpc_id": "vpc-0a",
        "route_table_ids": ["rtb-0a"],
        "alarm_email": "ops@example.com",
        "max_lag_seconds": 1,
        "max_retained_wal_bytes": 2,
        "min_oplog_seconds": 3,
        "max_silence_seconds": 1800,
    },
    "hardened and strict": HARDENED
    | {
        "source_secret_arn": SECRET,
        "columns": "public.users.ssn=exclude public.users.email=hash",
        "hash_key_secret_arn": arn("secretsmanager", "secret:key-AbCdEf"),
        "required_tags": "sensitivity",
        "strict": True,
        "registry_table": "shop-access",
    },
    "Kafka": {
        "source_url": "postgres://cdc@db/shop",
        "tables": "orders,billing.*",
        "target": "kafka://broker:9098",
        "drain_policy_arn": f"arn:aws:iam::{ACCOUNT}:policy/msk",
    },
    "the cheapest": {
        "source_url": "mongodb://db/shop",
        "catalog_updates": "compaction",
        "monitoring": False,
        "schedules_enabled": False,
    },
    "S3 Tables, hardened": SOURCE | HARDENED | {"catalog": S3_TABLES, "freshness": "0s", "iceberg_version": 3},
    "a REST catalog with OAuth2": SOURCE | {"catalog": REST, "catalog_credential_secret_arn": LOGIN},
    "a REST catalog that vends nothing": SOURCE
    | {
        "catalog": REST,
        "catalog_token_secret_arn": LOGIN,
        "warehouse_bucket_arn": WAREHOUSE,
        "catalog_policy_arn": POLICY,
        "drain_policy_arn": f"arn:aws:iam::{ACCOUNT}:policy/another",
    },
    "a REST catalog in a file": {
        "config": "s3://settings/shop.yml",
        "catalog": REST,
        "catalog_token_secret_arn": LOGIN,
        "freshness": "",
    },
    "no catalog": SOURCE | {"catalog_updates": "never", "iceberg_version": 3},
}
REGISTRIES = {
    "the defaults": LAKE,
    "hardened, with a workflow": LAKE
    | HARDENED
    | {
        "name": "shop-access",
        "taxonomy": "s3://settings/taxonomy.yml",
        "sync_schedule": "rate(6 hours)",
        "github_repository": "shop@1/access@2",
        "github_environment": "tags",
        "architecture": "x86_64",
        "log_retention_days": 7,
        "alarm_topic_arn": arn("sns", "shop-alarms"),
        "audit_lock_days": 30,
    },
    "the account's second": LAKE
    | {
        "sensitivity_values": [],
        "github_repository": "shop/access",
        "create_github_provider": False,
        "kms_key_arn": KEY,
    },
}
PERIMETERS = {
    "the key alone": {},
    "endpoints": {
        "vpc_id": "vpc-0a",
        "vpc_cidr": "10.0.0.0/16",
        "subnet_ids": ["subnet-0a"],
        "services": ["glue", "sts"],
    },
}
DEPLOYMENTS = {Stack: PIPELINES, Governance: REGISTRIES, Perimeter: PERIMETERS}
HARDENED_STACKS = [Stack(**PIPELINES["hardened and strict"]), Governance(**REGISTRIES["hardened, with a workflow"])]


@pytest.fixture(scope="session")
def terraform(tmp_path_factory, aws):
    modules = Terraform(tmp_path_factory.mktemp("terraform"), aws.port)
    yield modules
    modules.close()


@pytest.mark.parametrize(
    ("stack", "settings"),
    [
        pytest.param(stack, settings, id=f"{stack.__name__}, {name}")
        for stack, cases in DEPLOYMENTS.items()
        for name, settings in cases.items()
    ],
)
def test_sam_and_terraform_deploy_the_same(terraform, stack, settings):
    plan = terraform.plan(stack.MODULE, **settings)
    stacked, planned = stack(**settings).deployed(), plan.deployed()
    assert planned.keys() == stacked.keys()
    for kind, resources in stacked.items():
        # A plan also lists every setting that was left alone.
        keys = sorted({key for resource in resources for key in resource})
        wanted, found = ([{key: r.get(key) for key in keys} for r in side] for side in (resources, planned[kind]))
        assert len(found) == len(wanted), kind
        assert [r for r in found if r not in wanted] == [r for r in wanted if r not in found], kind

    defaults = {name: as_text(value) for name, value in plan.defaults.items() if name not in ("name", "zips")}
    assert defaults == {snake_case(name): as_text(p.get("Default")) for name, p in stack.TEMPLATE["Parameters"].items()}
    assert plan.outputs == set(map(snake_case, stack.TEMPLATE["Outputs"]))


@pytest.mark.parametrize("stack", DEPLOYMENTS)
def test_every_condition_is_tried_both_ways(stack):
    stacks = [stack(**settings) for settings in DEPLOYMENTS[stack].values()]
    one_way = {name for name in stack.TEMPLATE["Conditions"] if len({s.holds(name) for s in stacks}) < 2}
    # That one refuses the stack.
    assert one_way <= {"LacksConfig"}


@pytest.mark.parametrize(
    ("stack", "page"), [(Stack, "deploying"), (Governance, "deploying-governance"), (Perimeter, "hardening")]
)
def test_every_parameter_is_documented(stack, page):
    text = (PROJECT / f"docs/{page}.md").read_text()
    assert [name for name in stack.TEMPLATE["Parameters"] if f"`{name}`" not in text] == []


@pytest.mark.parametrize("stack", DEPLOYMENTS)
def test_deleting_the_stack_keeps_all_that_holds_or_guards_data_and_nothing_else(stack):
    holds_or_guards_data = re.compile(r"AWS::(S3::.*|DynamoDB::.*|Glue::.*|KMS::Key|LakeFormation::Tag)")
    resources = {name: r for name, r in stack.TEMPLATE["Resources"].items() if isinstance(r, dict)}
    kept = {name for name, r in resources.items() if r.get("DeletionPolicy", "").startswith("Retain")}
    assert kept and kept == {name for name, r in resources.items() if holds_or_guards_data.fullmatch(r["Type"])}


def test_no_template_sets_a_variable_that_is_not_read():
    usage = subprocess.run([BINARIES / "tidegate", "--help"], capture_output=True, text=True, check=True).stdout
    known = {"TIDEGATE_" + flag.upper().replace("-", "_") for flag in re.findall(r"(?m)^ +--([a-z-]+)", usage)}
    known |= {"TIDEGATE_OPTIONS", "TIDEGATE_TEARDOWN_ON_DELETE"}
    functions = [*Stack(**SOURCE).functions().values(), *Governance(**LAKE).functions().values()]
    given = {name for function in functions for name in function["variables"]}
    assert {"TIDEGATE_SOURCE", "TIDEGATE_TAXONOMY"} <= given and given - known == set()


def test_no_default_switches_off_what_a_configuration_file_protects():
    variables = Stack(config="s3://settings/shop.yml").functions()["drain"]["variables"]
    assert {
        variables[f"TIDEGATE_{name}"] for name in ("STRICT", "REQUIRED_TAGS", "COLUMNS", "HASH_KEY", "REGISTRY")
    } == {""}


def test_only_the_functions_that_read_the_source_get_the_hash_key_and_the_registry():
    settings, registry = PIPELINES["hardened and strict"], arn("dynamodb", "table/shop-access")
    functions = Stack(**settings | {"hardened": False}).functions()

    def allowed(*needed):
        return {name for name, function in functions.items() if function["role"].allows(*needed)}

    assert allowed("secretsmanager:GetSecretValue", settings["hash_key_secret_arn"]) == {"drain", "worker"}
    assert allowed("dynamodb:Scan", registry) == {"drain", "worker"}
    assert allowed("dynamodb:PutItem", registry) == allowed("dynamodb:UpdateItem", registry) == set()


def iceberg_variables(stack):
    """The variables of the Iceberg tables that are set, on which the functions that write them must agree."""
    names = ("FRESHNESS", "ICEBERG_VERSION", "CATALOG_TOKEN", "CATALOG_CREDENTIAL", "KEEP_REPLACED")
    functions = [function for name, function in stack.functions().items() if name in WRITERS]
    first, *others = ({name: function["variables"][f"TIDEGATE_{name}"] for name in names} for function in functions)
    assert others and all(other == first for other in others)
    return {name: value for name, value in first.items() if value}


def catalogs(stack):
    return {stack.functions()[name]["variables"]["TIDEGATE_CATALOG"] for name in WRITERS}


def added_grants(**settings):
    """What the writers may do with these settings and not with no catalog. Nobody else may gain anything."""
    before, after = Stack(**SOURCE, catalog_updates="never").functions(), Stack(**SOURCE, **settings).functions()
    added = {name: set(after[name]["role"].grants) - set(before[name]["role"].grants) for name in after}
    assert added["drain"] == added["worker"] == added["compact"] and not added["status"]
    return {(action, resource) for action, resource, _ in added["drain"]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("the defaults", {"FRESHNESS": "5m"}),
        ("many pipelines in a VPC", {"FRESHNESS": "5m", "KEEP_REPLACED": "1h"}),
        ("Kafka", {}),
        ("S3 Tables, hardened", {"FRESHNESS": "0s", "ICEBERG_VERSION": "3"}),
        ("a REST catalog with OAuth2", {"FRESHNESS": "5m", "CATALOG_CREDENTIAL": f"secretsmanager://{LOGIN}"}),
        ("a REST catalog that vends nothing", {"FRESHNESS": "5m", "CATALOG_TOKEN": f"secretsmanager://{LOGIN}"}),
        ("a REST catalog in a file", {}),
        ("no catalog", {"FRESHNESS": "5m", "ICEBERG_VERSION": "3"}),
    ],
)
def test_windows_and_compaction_get_the_same_iceberg_settings(name, expected):
    assert iceberg_variables(Stack(**PIPELINES[name])) == expected


def test_functions_that_differ_in_their_catalog_keep_no_iceberg_table():
    stack = Stack(**SOURCE, catalog_updates="compaction")
    assert catalogs(stack) == {"", "glue://tidegate"} and iceberg_variables(stack) == {"FRESHNESS": "off"}
    with_a_file = Stack(config="s3://settings/shop.yml", catalog_updates="compaction")
    assert catalogs(with_a_file) == {""} and iceberg_variables(with_a_file) == {"FRESHNESS": "5m"}


@pytest.mark.parametrize("catalog", [REST, S3_TABLES])
def test_another_catalog_takes_the_place_of_glue(catalog):
    stack, with_a_file = Stack(**SOURCE, catalog=catalog), Stack(config="s3://settings/shop.yml", catalog=catalog)
    assert catalogs(stack) == {stack.outputs()["Catalog"]} == {catalog} and catalogs(with_a_file) == {""}
    for deployed in (stack.deployed(), with_a_file.deployed()):
        assert "glue_catalog_database" not in deployed and "glue:" not in str(deployed["iam_role"])


def test_the_writers_may_keep_an_iceberg_table_in_the_lake_and_in_glue():
    folders = ["_tidegate/iceberg", "public.t/current/data", "public.t/current/metadata"]
    folders += ["public.t/data", "public.t/metadata", "public.t/base_metadata"]
    needed = [("s3:ListBucket", arn("s3", "b"))]
    for verb in ("Get", "Put", "Delete"):
        needed += [(f"s3:{verb}Object", arn("s3", f"b/lake/{folder}/file")) for folder in folders]
    for action in ("GetTable", "GetTables", "CreateTable", "UpdateTable", "DeleteTable"):
        needed += [(f"glue:{action}", arn("glue", "table/tidegate/t__current"))]
    functions = Stack(**SOURCE, **HARDENED, bucket="b").functions()
    assert [(name, *n) for name in WRITERS for n in needed if not functions[name]["role"].allows(*n, "vpc-0a")] == []


def test_s3_tables_is_granted_only_on_its_table_bucket():
    on_bucket = ["GetTableBucket", "GetNamespace", "CreateNamespace", "CreateTable"]
    on_tables = ["GetTableMetadataLocation", "UpdateTableMetadataLocation", "RenameTable", "DeleteTable"]
    on_tables += ["GetTableData", "PutTableData"]
    expected = {(f"s3tables:{action}", TABLE_BUCKET) for action in on_bucket}
    expected |= {(f"s3tables:{action}", f"{TABLE_BUCKET}/table/*") for action in on_tables}
    assert added_grants(catalog=S3_TABLES) == expected


@pytest.mark.parametrize("login", ["catalog_token_secret_arn", "catalog_credential_secret_arn"])
def test_a_rest_catalog_is_granted_only_its_secret(login):
    assert added_grants(catalog=REST, **{login: LOGIN}) == {("secretsmanager:GetSecretValue", LOGIN)}


def test_a_catalog_that_vends_nothing_is_granted_its_bucket_and_its_policy():
    on_objects = {(f"s3:{verb}Object", f"{WAREHOUSE}/*") for verb in ("Get", "Put", "Delete")}
    assert added_grants(catalog=REST, warehouse_bucket_arn=WAREHOUSE) == {("s3:ListBucket", WAREHOUSE), *on_objects}
    functions = Stack(**SOURCE, catalog=REST, catalog_policy_arn=POLICY).functions()
    assert {name for name, function in functions.items() if POLICY in function["role"].attached} == WRITERS


def test_no_role_can_read_rows_grant_access_or_erase_the_trail():
    roles = [role["role"] for role in Governance(**REGISTRIES["hardened, with a workflow"]).deployed()["iam_role"]]
    actions = {action for role in roles for action, *_ in role.grants}
    assert [
        a for a in actions if re.search(r"\*|(?<!ec2):Delete|Permissions|GetDataAccess|Retention|glue:(?!Get)", a)
    ] == []
    for key, readers in (("lake/manifest.json", 1), ("lake/public.t/deltas/epoch=1.parquet", 0)):
        assert sum(role.allows("s3:GetObject", arn("s3", f"ours/{key}"), "vpc-0a") for role in roles) == readers


def test_the_workflows_role_trusts_one_environment_of_one_repository():
    trust = Governance(**LAKE, github_repository="shop/access").role("WorkflowRole").trust

    def admits(subject, audience="sts.amazonaws.com"):
        issuer = "token.actions.githubusercontent.com"
        return any(is_met(statement, {f"{issuer}:sub": subject, f"{issuer}:aud": audience}) for statement in trust)

    assert admits("repo:shop/access:environment:access")
    assert not admits("repo:shop/access:environment:access", audience="another service")
    others = [
        "repo:shop/access:pull_request",
        "repo:shop/access:ref:refs/heads/main",
        "repo:shop/access:environment:access-test",
        "repo:shop/access-fork:environment:access",
        "repo:other/access:environment:access",
    ]
    assert [subject for subject in others if admits(subject)] == []
    with pytest.raises(Refused, match="GithubRepository"):
        Governance(**LAKE, github_repository="shop/*")


@pytest.mark.parametrize("stack", HARDENED_STACKS, ids=["pipeline", "governance"])
def test_hardening_puts_the_key_on_all_that_stores_anything(stack):
    # So that a new kind of resource fails here until it is given the key, or found to hold no data.
    holds_nothing = re.compile(
        "iam_|lakeformation_|scheduler_|pipes_|glue_|.*_(policy|alarm|dashboard|config|log_stream)$"
    )
    stores = [(kind, r) for kind, found in stack.deployed().items() if not holds_nothing.match(kind) for r in found]
    assert len(stores) >= 6 and [kind for kind, resource in stores if KEY not in resource.values()] == []


@pytest.mark.parametrize(
    "stack", [*HARDENED_STACKS, Stack(**PIPELINES["S3 Tables, hardened"])], ids=["pipeline", "governance", "S3 Tables"]
)
def test_hardened_functions_reach_data_only_through_the_vpc(stack):
    assert "lambda_function_url" not in stack.deployed()
    for function in stack.functions().values():
        assert function["subnet_ids"] == ["subnet-0a"]
        role = function["role"]
        on_data = [(a, r) for a, r, _ in role.grants if not a.startswith(("ec2:", "logs:", "kms:", "sqs:"))]
        assert on_data and all(role.allows(*grant, "vpc-0a") for grant in on_data)
        assert not any(role.allows(*grant, vpc) for grant in on_data for vpc in (None, "vpc-0b"))


@pytest.mark.parametrize("stack", [Stack(**SOURCE), Governance(**LAKE), *HARDENED_STACKS])
def test_every_bucket_refuses_plain_http(stack):
    (bucket,), (policy,) = stack.deployed()["s3_bucket"], stack.deployed()["s3_bucket_policy"]
    for action, path in [("s3:ListBucket", ""), ("s3:GetObject", "/a/b"), ("s3:PutObject", "/a/b")]:
        request = policy["policy"], action, arn("s3", bucket["bucket"] + path)
        assert denies_anyone(*request, {"aws:SecureTransport": "false"}), action
        assert not denies_anyone(*request, {"aws:SecureTransport": "true"}), action


def test_only_a_hardened_audit_bucket_is_locked_and_for_the_days_that_were_asked():
    (locked,) = Governance(**LAKE | HARDENED, audit_lock_days=11).deployed()["s3_bucket"]
    (ordinary,) = Governance(**LAKE, audit_lock_days=11).deployed()["s3_bucket"]
    # An administrator can lift a lock in the other mode.
    assert (locked["status"], locked["mode"], locked["days"]) == ("Enabled", "COMPLIANCE", 11)
    assert ordinary.get("mode") is None


@pytest.mark.parametrize(("stack", "settings"), [(Stack, SOURCE), (Governance, LAKE)])
def test_hardening_is_refused_without_a_key_or_a_network(terraform, stack, settings):
    for missing in HARDENED.keys() - {"hardened"}:
        with pytest.raises(Refused, match=r"Hardened needs|Ids needs"):
            stack(**settings, **{name: value for name, value in HARDENED.items() if name != missing})
    with pytest.raises(AssertionError, match="Hardened needs"):
        terraform.plan(stack.MODULE, **settings, **HARDENED | {"kms_key_arn": ""})


NETWORK = {"subnet_ids": ["subnet-0a"], "security_group_ids": ["sg-0a"]}
# Each breaks one of Terraform's validations, and keeps the others.
MISTAKES = {
    Stack: (
        SOURCE,
        {"source_url": ""},
        {"source_ca": "rds.pem"},
        {"pipelines": ["a b"]},
        {"pipelines": ["a", "b"]},
        {"config": "settings.yml"},
        {"options": "linger: 1s"},
        {"target": "s3://lake"},
        {"prefix": "lake/"},
        {"glue_database": "Shop"},
        {"catalog_updates": "daily"},
        {"freshness": "5"},
        {"iceberg_version": 1},
        {"iceberg_version": 3},
        {"catalog": "http://catalog.example.com"},
        {"catalog": "https://user:password@catalog.example.com"},
        {"catalog": S3_TABLES.replace("analytics", "*")},
        {"catalog": REST, "target": "kafka://broker:9098"},
        {"catalog": REST, "glue_database": "shop"},
        {"catalog": REST, "catalog_updates": "compaction"},
        {"catalog": REST, "catalog_token_secret_arn": "token"},
        {"catalog": REST, "catalog_credential_secret_arn": "id:secret"},
        {"catalog": REST, "catalog_token_secret_arn": LOGIN, "catalog_credential_secret_arn": LOGIN},
        {"catalog": REST, "warehouse_bucket_arn": arn("s3", "*")},
        {"catalog_token_secret_arn": LOGIN},
        {"catalog_credential_secret_arn": LOGIN},
        {"warehouse_bucket_arn": WAREHOUSE},
        {"catalog_policy_arn": POLICY},
        {"scale_out_concurrency": 0},
        {"architecture": "arm"},
        {"drain_memory": 64},
        {"worker_memory": 128},
        {"compact_memory": 128},
        {"subnet_ids": ["subnet-0a"]},
        {"security_group_ids": ["sg-0a"]},
        {"route_table_ids": ["rtb-0a"]},
        {"secrets_endpoint": True, **NETWORK},
        {"max_silence_seconds": 30},
        {"hardened": True},
    ),
    Governance: (
        LAKE,
        {"glue_database": "Shop"},
        {"lake": "s3://ours/"},
        {"taxonomy": "taxonomy.yml"},
        {"sensitivity_values": ["PII"]},
        {"github_repository": "shop"},
        {"github_environment": "a b"},
        {"architecture": "arm"},
        {"audit_lock_days": 0},
        {"hardened": True},
    ),
    Perimeter: ({}, {"vpc_id": "vpc-0a", "subnet_ids": ["subnet-0a"]}, {"vpc_id": "vpc-0a", "vpc_cidr": "10.0.0.0/16"}),
}


@pytest.mark.parametrize("stack", MISTAKES)
def test_sam_refuses_what_terraform_refuses(terraform, stack):
    valid, *mistakes = MISTAKES[stack]
    broken = set()
    for mistake in mistakes:
        with pytest.raises(Refused):
            stack(**valid | mistake)
        with pytest.raises(AssertionError, match="Invalid value for variable") as refusal:
            terraform.plan(stack.MODULE, **valid | mistake)
        broken |= set(re.findall(r"validation rule at\s+(\S+)", str(refusal.value)))
    rules = sum(file.read_text().count("validation {") for file in (terraform.folder / stack.MODULE).glob("*.tf"))
    # A template cannot check its stack's name.
    assert len(broken) == rules - 1


@pytest.mark.parametrize("stack", DEPLOYMENTS)
def test_no_template_with_loops_rests_on_retain_except_on_create(stack):
    has_loops = "AWS::LanguageExtensions" in stack.TEMPLATE["Transform"]
    assert not (has_loops and "RetainExceptOnCreate" in str(stack.TEMPLATE))


@pytest.mark.parametrize("name", ["the defaults", "many pipelines in a VPC", "Kafka"])
def test_an_alarm_watches_the_errors_of_every_function_that_runs_unattended(name):
    stack = Stack(**PIPELINES[name])
    alarms = stack.deployed()["cloudwatch_metric_alarm"]
    watched = {alarm["dimensions"]["FunctionName"] for alarm in alarms if alarm.get("metric_name") == "Errors"}
    assert watched == {f["function_name"] for role, f in stack.functions().items() if role != "status"}


def test_the_silence_alarm_counts_a_period_without_windows_as_none():
    alarms = Stack("s", **SOURCE, max_silence_seconds=1200).deployed()["cloudwatch_metric_alarm"]
    (alarm,) = (alarm for alarm in alarms if alarm["alarm_name"] == "s-tidegate-silence")
    filled, windows = alarm["metric_query"]
    # Without FILL, CloudWatch goes by the last sample for several periods more.
    filling = re.fullmatch(rf"FILL\({windows['id']}, (\d+)\)", filled["expression"])
    assert alarm["comparison_operator"] == "LessThanThreshold" and int(filling[1]) < alarm["threshold"] <= 1
    assert windows["period"] * alarm["evaluation_periods"] == 1200
