"""Whether a role allows the requests that were made with it."""

import json
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

from moto.core.models import DEFAULT_ACCOUNT_ID as ACCOUNT

REGION = "us-east-1"


def arn(service, resource):
    return f"arn:aws:s3:::{resource}" if service == "s3" else f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


def as_list(value):
    return value if isinstance(value, list) else [value]


def is_met(statement, context):
    """Whether a request with these condition keys meets the statement's conditions."""
    tests = {"StringEquals": str.__eq__, "Bool": str.__eq__, "StringLike": fnmatchcase}
    return all(
        key in context and any(tests[operator](context[key], value) for value in as_list(values))
        for operator, keys in statement.get("Condition", {}).items()
        for key, values in keys.items()
    )


def denies_anyone(policy, action, resource, context):
    """Whether a resource's own policy refuses a request, whoever makes it."""
    return any(
        (statement["Effect"], statement["Principal"]) == ("Deny", "*")
        and any(fnmatchcase(action, pattern) for pattern in as_list(statement["Action"]))
        and any(fnmatchcase(resource, pattern) for pattern in as_list(statement["Resource"]))
        and is_met(statement, context)
        for statement in policy["Statement"]
    )


@dataclass
class Role:
    trust: list
    # (action, resource, condition), each with its wildcards
    grants: list
    # In the same form
    denials: list
    attached: list

    @classmethod
    def of(cls, trust, policies, attached):
        statements = [statement for policy in policies for statement in policy["Statement"]]
        by_effect = {"Allow": set(), "Deny": set()}
        for statement in statements:
            condition = json.dumps(statement["Condition"], sort_keys=True) if "Condition" in statement else ""
            by_effect[statement["Effect"]] |= {
                (action, resource, condition)
                for action in as_list(statement["Action"])
                for resource in as_list(statement["Resource"])
            }
        return cls(trust["Statement"], sorted(by_effect["Allow"]), sorted(by_effect["Deny"]), sorted(attached))

    def allows(self, action, resource, vpc=None):
        """`vpc` is the one whose endpoint the request came through."""
        for denied, scope, condition in self.denials:
            tests = json.loads(condition)
            assert tests.keys() == {"StringNotEquals", "BoolIfExists"}, f"cannot evaluate {condition}"
            is_outside = tests["StringNotEquals"] != {"aws:SourceVpc": vpc}
            if is_outside and fnmatchcase(action, denied) and fnmatchcase(resource, scope):
                return False
        return any(action == a and fnmatchcase(resource, r) and not condition for a, r, condition in self.grants)

    def refusals(self, requests, vpc=None):
        return {needed for request in requests for needed in permissions(request) if not self.allows(*needed, vpc)}


def permissions(request):
    """The (action, resource) pairs that IAM checks for one of AwsProxy's requests."""
    if b"Action=GetCallerIdentity" in request.body:
        return []
    if re.fullmatch(r"/\w*LFTag\w*", request.path):
        return [(f"lakeformation:{request.path[1:]}", "*")]
    if not request.target:
        return s3_permissions(request)
    service, operation = request.target.split(".")
    body = json.loads(request.body)
    if service == "AWSGlue":
        database = body.get("DatabaseName") or body.get("DatabaseInput", body)["Name"]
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
