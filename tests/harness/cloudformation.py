"""As much of CloudFormation as the SAM CLI needs. It shows what is sent, and checks that as `Stack` does."""

import json
import os
import time
import uuid
from datetime import UTC, datetime
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from harness.iam import arn
from harness.loopback import LoopbackServer, QuietHandler
from harness.templates import Refused, Stack, snake_case
from servers import HOME, HOST, aws_environment

# `--resolve-s3` keeps its bucket in this stack.
SAM_STACK, SAM_BUCKET = "aws-sam-cli-managed-default", "sam-artifacts"


class CloudFormation(LoopbackServer):
    """`create` is given each stack that is executed, and `delete` the name of each that is deleted.

    `template` is the class of the stacks that it makes.
    """

    def __init__(self, aws, folder):
        super().__init__(Calls)
        aws.client("s3").create_bucket(Bucket=SAM_BUCKET)
        self.template, self.parameters, self.planned, self.stacks = Stack, None, {}, {}
        # Or the SAM CLI asks PyPI for a newer version.
        (folder / ".aws-sam").mkdir()
        (folder / ".aws-sam/metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
        self.create = self.delete = lambda _: None
        self.environment = aws_environment(aws.port) | {
            "AWS_ENDPOINT_URL_CLOUDFORMATION": f"http://{HOST}:{self.port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "PATH": f"{HOME}/sam/bin:{os.environ['PATH']}",
            "SAM_CLI_TELEMETRY": "0",
            "SAM_CLI_POLL_DELAY": "0.05",
        }

    def answer(self, action, request):
        name = request.get("StackName", "")
        match action:
            case "DescribeStacks" if name == SAM_STACK:
                tags = [{"Key": "ManagedStackSource", "Value": "AwsSamCli"}]
                return {"Stacks": [described(name, {"SourceBucket": SAM_BUCKET}) | {"Tags": tags}]}
            case "DescribeStacks" if name in self.stacks:
                return {"Stacks": [described(name, self.stacks[name].outputs())]}
            case "CreateChangeSet":
                keys = {field: key for field, key in request.items() if field.endswith(".ParameterKey")}
                self.parameters = {key: request[field.replace("Key", "Value")] for field, key in keys.items()}
                self.planned[name] = self.template(name, **{snake_case(k): v for k, v in self.parameters.items()})
                return {"Id": arn("cloudformation", f"changeSet/{name}/1"), "StackId": name}
            case "DescribeChangeSet":
                return {"Status": "CREATE_COMPLETE", "ExecutionStatus": "AVAILABLE", "Changes": []}
            case "ExecuteChangeSet":
                self.stacks[name] = self.planned.pop(name)
                self.create(self.stacks[name])
                return {}
            case "DescribeStackEvents" if name in self.stacks:
                ids = {"EventId": str(uuid.uuid4()), "LogicalResourceId": name, "PhysicalResourceId": name}
                status = {"ResourceType": "AWS::CloudFormation::Stack", "ResourceStatus": "CREATE_COMPLETE"}
                return {
                    "StackEvents": [
                        ids | status | {"StackId": name, "StackName": name, "Timestamp": datetime.now(UTC).isoformat()}
                    ]
                }
            case "DescribeStackEvents" if name in self.planned:
                return {"StackEvents": [{"Timestamp": "2026-01-01T00:00:00Z"}]}
            case "DeleteStack":
                if self.stacks.pop(name, None):
                    self.delete(name)
                return {}
        raise Refused(f"Stack with id {name} does not exist")


def described(name, outputs):
    listed = [{"OutputKey": key, "OutputValue": value} for key, value in outputs.items()]
    return {"StackName": name, "StackId": name, "StackStatus": "CREATE_COMPLETE", "Outputs": listed}


def as_xml(value):
    if isinstance(value, dict):
        return "".join(f"<{name}>{as_xml(child)}</{name}>" for name, child in value.items())
    return "".join(as_xml({"member": item}) for item in value) if isinstance(value, list) else escape(value)


class Calls(QuietHandler):
    def do_POST(self):
        request = dict(parse_qsl(self.body().decode(), keep_blank_values=True))
        action = request["Action"]
        try:
            status, answer = 200, {f"{action}Response": {f"{action}Result": self.server.answer(action, request)}}
        except Refused as refusal:
            status, answer = 400, {"ErrorResponse": {"Error": {"Code": "ValidationError", "Message": str(refusal)}}}
        self.reply(status, as_xml(answer).encode())
