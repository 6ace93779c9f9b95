import asyncio
import errno
import os
import subprocess
import sys

import pytest

from endstop import UsageError
from endstop.models import resolve_model
from endstop.models.local import LocalModel, graph
from tests.models.local.tiny import save

SCORE = "import asyncio, sys; from endstop.models.local import *; print(asyncio.run(LocalModel(sys.argv[1]).score('a', 'b')))"  # noqa: E501


def python(code, *args, **env):
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | env)


def converted(folder):
    return [path for path in (folder.parent / "cache").glob("*/*") if path.is_dir()]


def load(source):
    asyncio.run(LocalModel(source).load())


def test_naming_the_model_loads_no_library():
    code = "import sys, endstop; endstop.Agent('local'); print({'numpy', 'huggingface_hub'} & set(sys.modules))"
    assert python(code).communicate()[0] == "set()\n"
    assert resolve_model("local").name == "local:HuggingFaceTB/SmolLM2-360M-Instruct"
    assert resolve_model("local:a/b").guided


@pytest.mark.heavy
def test_two_processes_convert_once(folder):
    first, second = (process.communicate()[0] for process in [python(SCORE, folder), python(SCORE, folder)])
    assert first == second and first.startswith("(-")
    (only,) = converted(folder)
    written = (only / "weights.bin").stat().st_mtime_ns
    load(folder)
    assert (only / "weights.bin").stat().st_mtime_ns == written


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UsageError, match=r"No space left.*ENDSTOP_CACHE"):
        patch.setattr(graph.onnx, "save", full)
        load(folder)
    assert not converted(folder)
    load(folder)
    assert len(converted(folder)) == 1


def test_a_damaged_conversion_says_what_to_delete(folder):
    load(folder)
    (converted(folder)[0] / "weights.bin").write_bytes(b"")
    assert f"Delete {converted(folder)[0]} to convert it again" in python(SCORE, folder).communicate()[0]


def test_shards_are_one_model(tiny, tmp_path):
    sharded = LocalModel(save(tmp_path / "sharded", shards=3))
    assert asyncio.run(sharded.score("a", "bcd")) == asyncio.run(tiny.score("a", "bcd"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "model_type to be 'llama'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "rope_type"),
        ({"hidden_size": 72}, "32 divides"),
        ({"hidden_size": None}, "missing or wrong setting"),
        ({"num_hidden_layers": 3}, r"calls for model\.layers\.2"),
    ],
)
def test_an_unsupported_model_is_refused(folder, changes, message):
    with pytest.raises(UsageError, match=message):
        load(save(folder.parent / "other", **changes))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", "{", "as JSON"),
        ("tokenizer.json", "{}", "BPE tokenizer"),
        ("tokenizer_config.json", '{"chat_template": "[INST]"}', "ChatML"),
        ("model.safetensors", "cut short", "damaged"),
        ("model.safetensors", None, r"has no model\.safetensors"),
    ],
)
def test_a_bad_file_is_named(folder, name, content, message):
    (folder / name).unlink() if content is None else (folder / name).write_text(content)
    with pytest.raises(UsageError, match=message):
        load(folder)


def test_a_missing_folder_is_not_sought_on_the_hub():
    with pytest.raises(UsageError, match="Expected a model's folder"):
        load("./nowhere")


def test_offline(tmp_path):
    said = python(SCORE, "some/model", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)).communicate()[0]
    assert "ModelError: Cannot download config.json of some/model" in said and "local:FOLDER" in said


def test_without_the_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[local\]'"):
        load(folder)
