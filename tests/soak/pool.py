"""The servers that are slow to start, kept from round to round."""

import contextlib
import threading
import uuid
from collections import defaultdict

from servers import Aws
from soak.clusters import KafkaBrokers


class Servers(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.idle, self.shared = folder, defaultdict(list), {}
        self.locks = {name: threading.Lock() for name in ("idle", "aws", "kafka")}

    def new_folder(self, name):
        return self.folder / f"{name}-{uuid.uuid4().hex[:6]}"

    def new(self, name, make):
        server = make(self.new_folder(name))
        self.callback(server.stop)
        return server

    def take(self, name, make):
        """For one round alone."""
        with self.locks["idle"]:
            return self.idle[name].pop() if self.idle[name] else self.new(name, make)

    def give_back(self, name, server):
        self.idle[name].append(server)

    def share(self, name, make):
        with self.locks[name]:
            if name not in self.shared:
                self.shared[name] = self.enter_context(make(self.new_folder(name)))
            return self.shared[name]

    def kafka(self):
        return self.share("kafka", KafkaBrokers)

    def aws(self):
        aws = self.share("aws", Aws)
        # boto3 cannot make clients on two threads at once.
        with self.locks["aws"]:
            return aws, aws.client("s3"), aws.client("glue")
