"""Signs the request in an MSK IAM token again with botocore, and exits with 0 if they agree: msk_token.py TOKEN"""

import base64
import sys
from datetime import datetime
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


def is_signed(token):
    given = dict(parse_qsl(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query))
    signed_at = datetime.strptime(given["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
    request = AWSRequest("GET", "https://kafka.us-east-1.amazonaws.com/", params={"Action": "kafka-cluster:Connect"})
    with mock.patch("botocore.auth.get_current_datetime", lambda: signed_at):
        SigV4QueryAuth(Credentials("test", "test"), "kafka-cluster", "us-east-1", expires=900).add_auth(request)
    return dict(parse_qsl(urlsplit(request.url).query)).items() <= given.items()


if __name__ == "__main__":
    sys.exit(0 if is_signed(sys.argv[1]) else 1)
