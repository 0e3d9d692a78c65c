"""S3 servers whose bucket holds the lab's `vault`: MinIO, which is real, and moto's, which has archive classes."""

import contextlib
import os
import sys
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session

from tests.cluster.base import until
from tests.servers.base import Server

KEY, SECRET, BUCKET = "station", "first-secret", "bucket"


class S3(Server):
    kind, root = "s3", f"s3://{BUCKET}/data"

    def __init__(self, lab, storage_class="STANDARD"):
        super().__init__(lab)
        self.endpoint, self._storage_class, self._is_filled = f"http://127.0.0.1:{self.port}", storage_class, False
        self.section = f'endpoint = "{self.endpoint}"\ncredentials_file = "credentials"'
        for env in (os.environ, lab.env):
            env["AWS_EC2_METADATA_DISABLED"] = "true"
        self.write_credentials(KEY, SECRET)
        self.client = self.client_of("s3")

    def client_of(self, service):
        config = botocore.config.Config(proxies={}, retries={"total_max_attempts": 1})
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        session = botocore.session.Session()
        return session.create_client(service, "us-east-1", endpoint_url=self.endpoint, config=config, **keys)

    def write_credentials(self, key, secret, token=""):
        lines = f"aws_access_key_id = {key}\naws_secret_access_key = {secret}\naws_session_token = {token}\n"
        (self.lab / "credentials").write_text(f"[default]\n{lines}")

    def start(self):
        super().start()
        if not self._is_filled:
            until(self._made_bucket)
            for path in (self.lab / "vault").glob("*/*"):
                self.put(f"{path.parent.name}/{path.name}", path.read_bytes(), StorageClass=self._storage_class)
        self._is_filled = True
        return self

    def _made_bucket(self):
        with contextlib.suppress(botocore.exceptions.ClientError, botocore.exceptions.HTTPClientError):
            return self.client.create_bucket(Bucket=BUCKET)

    def put(self, name, content, **options):
        self.client.put_object(Bucket=BUCKET, Key=f"data/{name}", Body=content, **options)
        return f"{self.root}/{name}"


class Minio(S3):
    def command(self):
        program, address = Path(os.environ["SAMRM_TEST_TOOLS"], "minio"), f"127.0.0.1:{self.port}"
        return [program, "server", "--quiet", "--address", address, self.lab / "minio"]

    def options(self):
        own = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        return {"env": self.lab.env | own}


class Moto(S3):
    def __init__(self, lab, storage_class="GLACIER"):
        super().__init__(lab, storage_class)

    def command(self):
        return [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", self.port]
