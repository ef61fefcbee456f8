"""What each template would deploy, in one form, and whether a function's role allows the requests that it made."""

import json
import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

from cfnlint.decode import cfn_yaml
from moto.core.models import DEFAULT_ACCOUNT_ID as ACCOUNT

from harness.aws_proxy import LoopbackServer, QuietHandler
from harness.binary import PROJECT
from servers import HOME, HOST, aws_environment

INFRA = PROJECT / "infra"
REGION = "us-east-1"
TEMPLATE = json.loads(json.dumps(cfn_yaml.load(str(INFRA / "template.yaml"))))
OMITTED = object()


def arn(service, resource):
    return f"arn:aws:s3:::{resource}" if service == "s3" else f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


def snake_case(name):
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def as_list(value):
    return value if isinstance(value, list) else [value]


def as_text(value):
    """A Terraform value, written as a CloudFormation parameter."""
    return ",".join(value) if isinstance(value, list) else value if isinstance(value, str) else json.dumps(value)


@dataclass
class Role:
    trust: list
    # (action, resource, condition), each with its wildcards
    grants: list
    attached: list

    @classmethod
    def of(cls, trust, policies, attached):
        statements = [statement for policy in policies for statement in policy["Statement"]]
        assert {statement["Effect"] for statement in statements} == {"Allow"}
        grants = {
            (action, resource, json.dumps(statement["Condition"]) if "Condition" in statement else "")
            for statement in statements
            for action in as_list(statement["Action"])
            for resource in as_list(statement["Resource"])
        }
        return cls(trust["Statement"], sorted(grants), attached)

    def allows(self, action, resource):
        return any(action == a and fnmatchcase(resource, r) and not condition for a, r, condition in self.grants)

    def refusals(self, requests):
        return {needed for request in requests for needed in permissions(request) if not self.allows(*needed)}


def permissions(request):
    """The (action, resource) pairs that IAM checks for one of AwsProxy's requests."""
    if not request.target:
        return s3_permissions(request)
    service, operation = request.target.split(".")
    body = json.loads(request.body)
    if service == "AWSGlue":
        database = body.get("DatabaseName") or body["DatabaseInput"]["Name"]
        table = body.get("TableInput", body).get("Name", "*")
        resources = ["catalog", f"database/{database}"] + [f"table/{database}/{table}"] * ("Table" in operation)
        return [(f"glue:{operation}", arn("glue", resource)) for resource in resources]
    if service == "secretsmanager":
        return [(f"secretsmanager:{operation}", body["SecretId"])]
    assert service.startswith("DynamoDB"), f"no rule gives the permissions for {request.target}"
    calls = [(f"{kind}Item", part) for item in body.get("TransactItems", []) for kind, part in item.items()]
    return [
        (f"dynamodb:{name}", arn("dynamodb", f"table/{p['TableName']}")) for name, p in calls or [(operation, body)]
    ]


def s3_permissions(request):
    url = urlsplit(request.path)
    bucket, _, key = unquote(url.path[1:]).partition("/")
    query = parse_qs(url.query, keep_blank_values=True)
    query.pop("x-id", None)
    if "list-type" in query:
        return [("s3:ListBucket", arn("s3", bucket))]
    if "delete" in query:
        keys = ElementTree.fromstring(request.body).iterfind(".//{*}Key")
        return [("s3:DeleteObject", arn("s3", f"{bucket}/{key.text}")) for key in keys]
    assert key and not query, f"no rule gives the permissions for {request.method} {request.path}"
    action = {"GET": "GetObject", "HEAD": "GetObject", "PUT": "PutObject", "DELETE": "DeleteObject"}[request.method]
    # A copy's source is in a header, which is not recorded. It is checked when it is deleted.
    return [(f"s3:{action}", arn("s3", f"{bucket}/{key}"))]


class Stack:
    """template.yaml, evaluated as CloudFormation would. Settings are written as for Terraform."""

    # By type: the property that names it, and its ARN.
    NAMES = {
        "S3::Bucket": ("BucketName", arn("s3", "{}")),
        "DynamoDB::Table": ("TableName", arn("dynamodb", "table/{}")),
        "Serverless::Function": ("FunctionName", arn("lambda", "function:{}")),
        "Serverless::StateMachine": ("Name", arn("states", "stateMachine:{}")),
        "Logs::LogGroup": ("LogGroupName", arn("logs", "log-group:{}:*")),
        "SQS::Queue": ("QueueName", arn("sqs", "{}")),
        "SNS::Topic": ("TopicName", arn("sns", "{}")),
        "Scheduler::ScheduleGroup": ("Name", arn("scheduler", "schedule-group/{}")),
    }

    def __init__(self, name="tidegate", **settings):
        self.values = {"AWS::StackName": name, "AWS::Region": REGION, "AWS::AccountId": ACCOUNT}
        self.values |= {"AWS::Partition": "aws", "AWS::NoValue": OMITTED}
        for key, parameter in TEMPLATE["Parameters"].items():
            text = as_text(settings.pop(snake_case(key), parameter["Default"]))
            assert text in parameter.get("AllowedValues", [text])
            self.values[key] = {"CommaDelimitedList": lambda t: t.split(","), "Number": int}.get(
                parameter["Type"], str
            )(text)
        assert not settings, f"no such parameters: {settings}"

    def resources(self):
        """(type, properties) of each one that is created"""
        for key, value in TEMPLATE["Resources"].items():
            variable, items, group = value if key.startswith("Fn::ForEach") else (None, [None], {key: value})
            for item in self.evaluate(items, {}):
                for resource in filter(self.is_created, group.values()):
                    yield (
                        resource["Type"].removeprefix("AWS::"),
                        self.evaluate(resource["Properties"], {variable: item}),
                    )

    def deployed(self):
        """By Terraform's type, each resource's settings under Terraform's names."""
        found = defaultdict(list)
        for kind, properties in self.resources():
            if kind == "Serverless::Function":
                properties |= TEMPLATE["Globals"]["Function"]
            if kind == "Serverless::StateMachine":
                assert properties.pop("DefinitionUri") == "scale-out.asl.json"
                properties["Definition"] = json.dumps(definition(**properties.pop("DefinitionSubstitutions")))
            if kind == "IAM::Role":
                properties = {"Role": sam_role(properties)}
            if kind != "IAM::ManagedPolicy":
                terraform_type, renamed = EQUIVALENTS[kind]
                pairs = ((renamed.get(key, snake_case(key)), value) for key, value in leaves(properties))
                found[terraform_type].append({key: comparable(key, value) for key, value in pairs if key})
        return found

    def functions(self):
        return {
            function["function_name"].rpartition("-")[2]: function for function in self.deployed()["lambda_function"]
        }

    def is_created(self, resource):
        return "Condition" not in resource or self.holds(resource["Condition"])

    def holds(self, condition):
        return self.evaluate(TEMPLATE["Conditions"][condition], {})

    def refer(self, name, scope, wants_arn=False):
        """Ref, or GetAtt of an Arn. A role or a policy stands for itself, because CloudFormation makes up its name."""
        if name in scope or name in self.values:
            return (self.values | scope)[name]
        resource = TEMPLATE["Resources"][name]
        assert self.is_created(resource), f"{name} is used but not created"
        kind, properties = resource["Type"].removeprefix("AWS::"), resource["Properties"]
        if kind == "IAM::ManagedPolicy":
            return self.evaluate(properties["PolicyDocument"], {})
        if kind == "IAM::Role":
            return sam_role(self.evaluate(properties, {}))
        if kind == "Glue::Database":
            return self.evaluate(properties["DatabaseInput"]["Name"], {})
        key, pattern = self.NAMES[kind]
        is_arn = wants_arn or kind in ("SNS::Topic", "Serverless::StateMachine")
        return (pattern if is_arn else "{}").format(self.evaluate(properties[key], {}))

    def evaluate(self, node, scope):
        def value(child):
            return self.evaluate(child, scope)

        match node:
            case {"Ref": name}:
                return self.refer(name, scope)
            case {"Fn::GetAtt": [name, "Arn"]}:
                return self.refer(name, scope, wants_arn=True)
            case {"Fn::Sub": argument}:
                text, more = argument if isinstance(argument, list) else (argument, {})
                return re.sub(r"\$\{(.+?)\}", lambda found: str(self.refer(found[1], scope | value(more))), text)
            case {"Fn::If": [condition, then, otherwise]}:
                return value(then if self.holds(condition) else otherwise)
            case {"Fn::Join": [separator, items]}:
                return separator.join(value(items))
            case {"Fn::Split": [separator, text]}:
                return value(text).split(separator)
            case {"Fn::Select": [index, items]}:
                return value(items)[index]
            case {"Fn::Equals": [left, right]}:
                return value(left) == value(right)
            case {"Fn::Not": [condition]}:
                return not value(condition)
            case {"Fn::And": conditions}:
                return all(value(conditions))
            case {"Condition": str(name)}:
                return self.holds(name)
            case dict():
                assert not any(key.startswith("Fn::") for key in node), f"cannot evaluate {node}"
                return {key: found for key, child in node.items() if (found := value(child)) is not OMITTED}
            case list():
                return [found for child in node if (found := value(child)) is not OMITTED]
        return node


def sam_role(properties):
    managed = properties.get("ManagedPolicyArns", [])
    policies = [p["PolicyDocument"] for p in properties["Policies"]] + [p for p in managed if isinstance(p, dict)]
    return Role.of(properties["AssumeRolePolicyDocument"], policies, [p for p in managed if isinstance(p, str)])


def definition(**substitutions):
    text = (INFRA / "scale-out.asl.json").read_text()
    return json.loads(re.sub(r"\$\{(\w+)\}", lambda found: str(substitutions[found[1]]), text))


# By CloudFormation's type: Terraform's, and the settings that it names otherwise. None is one that it implies.
EQUIVALENTS = {
    "S3::Bucket": ("s3_bucket", {"BucketName": "bucket", "SSEAlgorithm": "sse_algorithm"}),
    "S3::BucketPolicy": ("s3_bucket_policy", {"PolicyDocument": "policy"}),
    "DynamoDB::Table": (
        "dynamodb_table",
        {"TableName": "name", "AttributeDefinitions": "attribute", "KeySchema": "keys"},
    ),
    "Glue::Database": ("glue_catalog_database", {"CatalogId": None}),
    "Serverless::Function": ("lambda_function", {"CodeUri": "filename"}),
    "Serverless::StateMachine": ("sfn_state_machine", {"Role": "role_arn"}),
    "Lambda::Url": ("lambda_function_url", {"TargetFunctionArn": "function_name", "AuthType": "authorization_type"}),
    "Lambda::EventInvokeConfig": ("lambda_function_event_invoke_config", {"Qualifier": None}),
    "Logs::LogGroup": ("cloudwatch_log_group", {"LogGroupName": "name"}),
    "SQS::Queue": ("sqs_queue", {"QueueName": "name", "MessageRetentionPeriod": "message_retention_seconds"}),
    "IAM::Role": ("iam_role", {}),
    "EC2::VPCEndpoint": ("vpc_endpoint", {}),
    "Scheduler::ScheduleGroup": ("scheduler_schedule_group", {}),
    "Scheduler::Schedule": ("scheduler_schedule", {}),
    "SNS::Topic": ("sns_topic", {"TopicName": "name"}),
    "SNS::Subscription": ("sns_topic_subscription", {}),
    "CloudWatch::Alarm": ("cloudwatch_metric_alarm", {"OKActions": "ok_actions"}),
    "CloudWatch::Dashboard": ("cloudwatch_dashboard", {}),
}


def leaves(settings):
    """Flattens nested blocks, which the two tools shape differently."""
    for key, value in settings.items():
        is_whole = snake_case(key) in ("variables", "dimensions", "policy_document")
        if not is_whole and len(blocks := as_list(value)) == 1 and isinstance(blocks[0], dict):
            yield from leaves(blocks[0])
        else:
            yield key, value


def comparable(key, value):
    match key, value:
        case "definition" | "dashboard_body" | "input" | "policy", str(text):
            return json.loads(text)
        case "dimensions", list():
            return {dimension["Name"]: dimension["Value"] for dimension in value}
        case "attribute" | "keys", _:
            return sorted(tuple(item.values()) for item in value)
        case "filename", _:
            return value.partition("../target/")[2]
        case "function_name", _:
            return value.rpartition(":")[2]
    return value


class AcceptsAnyDefinition(QuietHandler):
    """A plan asks Step Functions to validate the definition, which moto cannot."""

    def do_POST(self):
        self.body()
        self.reply(200, b'{"result": "OK", "diagnostics": []}')


class Terraform(LoopbackServer):
    """A copy of the module, planned against the local AWS."""

    def __init__(self, folder, aws_port):
        super().__init__(AcceptsAnyDefinition)
        shutil.copytree(INFRA, folder / "infra", ignore=shutil.ignore_patterns(".terraform*", "*.tfstate*", "*.tfvars"))
        # A plan only hashes the zips.
        for binary in ("drain", "compact", "status"):
            (folder / "target/lambda" / binary).mkdir(parents=True)
            (folder / "target/lambda" / binary / "bootstrap.zip").write_text(binary)
        self.folder = folder / "infra/terraform"
        self.environment = aws_environment(aws_port) | {
            "HOME": str(folder),
            "TF_CLI_CONFIG_FILE": "/dev/null",
            "AWS_ENDPOINT_URL_SFN": f"http://{HOST}:{self.port}",
        }
        self.run("init", "-backend=false", f"-plugin-dir={HOME}/templates/plugins")

    def run(self, command, *arguments):
        command = [HOME / "templates/bin/tofu", command, "-no-color", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def plan(self, **settings):
        (self.folder / "terraform.tfvars.json").write_text(json.dumps(settings))
        self.run("plan", "-input=false", "-out=plan")
        return Plan(json.loads(self.run("show", "-json", "plan")))


class Plan:
    def __init__(self, document):
        self.document, module = document, document["configuration"]["root_module"]
        self.defaults = {name: variable["default"] for name, variable in module["variables"].items()}
        self.outputs = set(module["outputs"])

    def deployed(self):
        """In the form of `Stack.deployed`."""
        found = defaultdict(list)
        for change in self.document["resource_changes"]:
            settings = {
                key: comparable(key, value) for key, value in leaves(change["change"]["after"]) if value is not None
            }
            found[change["type"].removeprefix("aws_")].append(settings)

        policies, attachments = found.pop("iam_role_policy"), found.pop("iam_role_policy_attachment", [])
        roles = {
            role["name"]: Role.of(
                json.loads(role["assume_role_policy"]),
                [policy["policy"] for policy in policies if policy["role"] == role["name"]],
                [attachment["policy_arn"] for attachment in attachments if attachment["role"] == role["name"]],
            )
            for role in found["iam_role"]
        }
        found["iam_role"] = [{"role": role["name"]} for role in found["iam_role"]]
        for resource in (resource for resources in found.values() for resource in resources):
            for key in {"role", "role_arn"} & resource.keys():
                resource[key] = roles[resource[key].rpartition("/")[2]]

        for part in ("s3_bucket_public_access_block", "s3_bucket_server_side_encryption_configuration"):
            for settings in found.pop(part, []):
                found["s3_bucket"][0] |= settings
        for table in found.get("dynamodb_table", []):
            table["keys"] = sorted([(table["hash_key"], "HASH"), (table["range_key"], "RANGE")])
        return found
