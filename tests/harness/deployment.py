"""A stack's storage on the local AWS, and its functions with just the variables and the role that it gives them."""

import contextlib
import json

from harness.lambda_api import Lambda
from harness.loopback import LoopbackServer, QuietHandler
from servers import HOST, aws_environment


class Deployment:
    def __init__(self, stack, aws, proxy, tidegate, variables=None):
        self.stack, self.proxy, self.tidegate, self.variables = stack, proxy, tidegate, variables or {}
        for kind, properties in stack.resources():
            if kind == "S3::Bucket":
                aws.client("s3").create_bucket(Bucket=properties["BucketName"])
            elif kind == "DynamoDB::Table":
                shape = ("TableName", "BillingMode", "AttributeDefinitions", "KeySchema")
                aws.client("dynamodb").create_table(**{key: properties[key] for key in shape})
            elif kind == "Glue::Database":
                aws.client("glue").create_database(**properties)

    def invoke(self, function_name, event):
        function = self.stack.functions()[function_name]
        pipeline = self.tidegate.but(aws_environment(self.proxy.port) | function["variables"] | self.variables)
        with Lambda(pipeline, function["filename"].split("/")[1], function["memory_size"]) as running:
            return running.invoke(event)

    def __call__(self, function_name, event):
        """Invokes a function, and fails if that fails or oversteps its role."""
        self.proxy.requests.clear()
        answer = self.invoke(function_name, event)
        assert "errorType" not in answer, answer
        role = self.stack.functions()[function_name]["role"]
        assert self.proxy.requests and role.refusals(self.proxy.requests) == set()
        return answer

    def fire(self, job):
        """Does what a schedule would."""
        (schedule,) = (s for s in self.stack.deployed()["scheduler_schedule"] if s["name"].startswith(f"{job}-"))
        return self(schedule["arn"].rpartition("-")[2], schedule["input"])

    def tell_removals(self, request_type):
        """Sends CloudFormation's request to each custom resource, and returns the answers that come to its URL."""
        with contextlib.closing(LoopbackServer(Callback)) as callback:
            callback.answers = []
            for properties in (properties for kind, properties in self.stack.resources() if kind == "Custom::Removal"):
                event = {"RequestType": request_type, "ResponseURL": f"http://{HOST}:{callback.port}/?Signature=x"}
                event |= {"StackId": "stack", "RequestId": "request", "LogicalResourceId": "Removal"}
                self.invoke(properties["ServiceToken"].rpartition("-")[2], event | {"ResourceProperties": properties})
        return callback.answers


class Callback(QuietHandler):
    def do_PUT(self):
        # S3 signs the URL for a request with no content type.
        self.server.answers.append("Content-Type" not in self.headers and json.loads(self.body()))
        self.reply(200)
