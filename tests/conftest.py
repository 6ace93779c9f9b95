import gc
import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

# No test may reach a real service: telemetry is off, and clients point at a closed port on loopback.
os.environ.update(
    ANTHROPIC_BASE_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LOGFIRE_SEND_TO_LOGFIRE="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OPENAI_BASE_URL="http://127.0.0.1:9/v1",
    ORT_DISABLE_TELEMETRY="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
for key in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
    os.environ.pop(key, None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

DATA = Path(os.environ.get("ENDSTOP_DATA") or Path(__file__).parents[2] / "shared" / "data").resolve()


def pytest_ignore_collect(collection_path, config):
    """Leave a module of heavy tests unimported when none is to run, since its frameworks take seconds to import."""
    is_quick = config.option.markexpr == "not heavy" and collection_path.match("test_*.py")
    return (is_quick and bool(re.search(rb"(?m)^pytestmark = .*\.heavy", collection_path.read_bytes()))) or None


def pytest_collection_finish():
    """The SDKs that collection imports stay to the end, and each full pass of the collector would walk them again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    """`data("bfcl")` is the folder of a public data set. The test is skipped where that is absent."""

    def folder(name):
        if not (DATA / name).exists():
            pytest.skip(f"the recorded data set {name!r} is not here; set ENDSTOP_DATA to a folder that holds it")
        return DATA / name

    return folder
