import uuid
from dataclasses import dataclass

import pytest

from tests.support.clusters import s3_server


@pytest.fixture(scope="module")
def s3_running():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(s3_running):
    s3_running.requests.clear()
    yield s3_running
    s3_running.fault = lambda method, path: None


@dataclass
class Bucket:
    files: object
    name: str

    @property
    def url(self):
        return f"s3://{self.name}"

    def put(self, key, data):
        self.files.pipe_file(f"{self.name}/{key}", data.encode() if isinstance(data, str) else data)

    def contents(self):
        return {key.partition("/")[2]: self.files.cat_file(key) for key in self.files.find(self.name)}


@pytest.fixture
def bucket(s3):
    import s3fs

    made = Bucket(s3fs.S3FileSystem(endpoint_url=s3.url, use_listings_cache=False), f"test-{uuid.uuid4().hex}")
    made.files.mkdir(made.name)
    return made
