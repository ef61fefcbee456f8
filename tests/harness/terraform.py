"""What a Terraform module would deploy, in the form that `templates` gives a SAM template."""

import json
import subprocess
from collections import defaultdict

from harness.iam import Role
from harness.loopback import LoopbackServer, QuietHandler
from harness.templates import comparable, copy_infra, leaves
from servers import HOME, HOST, aws_environment


class AcceptsAnyDefinition(QuietHandler):
    """A plan asks Step Functions to validate the definition, which moto cannot."""

    def do_POST(self):
        self.body()
        self.reply(200, b'{"result": "OK", "diagnostics": []}')


class Terraform(LoopbackServer):
    """A copy of the modules, planned against the local AWS."""

    def __init__(self, folder, aws_port):
        super().__init__(AcceptsAnyDefinition)
        copy_infra(folder)
        self.folder = folder / "infra/terraform"
        self.environment = aws_environment(aws_port) | {
            "HOME": str(folder),
            "TF_CLI_CONFIG_FILE": "/dev/null",
            "AWS_ENDPOINT_URL_SFN": f"http://{HOST}:{self.port}",
        }

    def run(self, module, command, *arguments):
        command = [HOME / "templates/bin/tofu", command, "-no-color", *arguments]
        done = subprocess.run(command, cwd=self.folder / module, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def plan(self, module, **settings):
        if not (self.folder / module / ".terraform").exists():
            self.run(module, "init", "-backend=false", f"-plugin-dir={HOME}/templates/plugins")
        (self.folder / module / "terraform.tfvars.json").write_text(json.dumps(settings))
        self.run(module, "plan", "-input=false", "-out=plan")
        return Plan(json.loads(self.run(module, "show", "-json", "plan")))


class Plan:
    def __init__(self, document):
        self.document, module = document, document["configuration"]["root_module"]
        self.defaults = {name: variable.get("default") for name, variable in module["variables"].items()}
        self.outputs = set(module["outputs"])

    def deployed(self):
        """In the form of `Stack.deployed`."""
        found = defaultdict(list)
        for change in self.document["resource_changes"]:
            settings = {}
            for block, key, value in leaves(change["change"]["after"]):
                if value != "" or key not in settings:
                    settings[key] = settings[f"{block}.{key}"] = comparable(key, value)
            found[change["type"].removeprefix("aws_")].append(settings)

        found.pop("lambda_invocation", None)
        policies, attachments = found.pop("iam_role_policy", []), found.pop("iam_role_policy_attachment", [])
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
            for key in {"role", "role_arn", "principal"} & resource.keys():
                resource[key] = roles[resource[key].rpartition("/")[2]]

        for part in (
            "public_access_block",
            "server_side_encryption_configuration",
            "versioning",
            "object_lock_configuration",
        ):
            for settings in found.pop(f"s3_bucket_{part}", []):
                found["s3_bucket"][0] |= settings
        for table in found.get("dynamodb_table", []):
            table["keys"] = sorted([(table["hash_key"], "HASH"), (table["range_key"], "RANGE")])
        return {kind: resources for kind, resources in found.items() if resources}
