"""Settings for working past one machine."""

import re

from pydantic import Field, field_validator

from afterword.settings.section import Section
from afterword.storage.objects import is_store_url


class ScaleSettings(Section):
    ray: str | None = Field(
        default=None,
        description="The Ray cluster on which flows embed and call models.",
        examples=["ray://head.internal:10001"],
    )
    store: str | None = Field(
        default=None,
        description="Object storage that follows what is published, for apps on other machines.",
        examples=["s3://my-bucket/afterword"],
    )

    @field_validator("ray")
    @classmethod
    def _is_an_address(cls, address: str | None) -> str | None:
        if address is not None and not re.fullmatch(r"(ray://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
            raise ValueError("give ray://HOST:PORT, or HOST:PORT on a node of the cluster")
        return address

    @field_validator("store")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        if url is not None and not is_store_url(url):
            raise ValueError("give a URL such as s3://BUCKET/FOLDER or file:///FOLDER")
        return url
