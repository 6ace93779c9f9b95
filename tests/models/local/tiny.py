"""A Llama with random weights and one token to a byte. It knows nothing, so only the grammar can keep it in line."""

import json

import numpy as np
from safetensors.numpy import save_file

CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
SMOLLM3 = {
    "model_type": "smollm3",
    "no_rope_layers": [1, 0],
    "vocab_size": 265,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 259,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
}


def save(folder, *, shards=1, **changes):
    folder.mkdir()
    words = (CONFIG | changes)["vocab_size"]
    sizes = {"model.embed_tokens": (words, 64), "lm_head": (words, 64), "model.norm": (64,)}
    layer = {f"self_attn.{x}_proj": (n, 64) for x, n in {"q": 64, "k": 32, "v": 32, "o": 64}.items()}
    layer |= {"mlp.gate_proj": (96, 64), "mlp.up_proj": (96, 64), "mlp.down_proj": (64, 96)}
    layer |= {"input_layernorm": (64,), "post_attention_layernorm": (64,)}
    sizes |= {f"model.layers.{at}.{name}": size for at in range(2) for name, size in layer.items()}
    random = np.random.default_rng(0)
    weights = {f"{n}.weight": random.normal(len(s) == 1, 0.15, s).astype(np.float32) for n, s in sizes.items()}
    homes = {name: f"model{f'-{at % shards}' * (shards > 1)}.safetensors" for at, name in enumerate(weights)}
    for file in set(homes.values()):
        save_file({name: weights[name] for name in homes if homes[name] == file}, folder / file)
    files = {
        "config": CONFIG | changes,
        "tokenizer": _tokenizer(MARKS[: words - 259]),
        "tokenizer_config": {"chat_template": CONTROLS[1]},
    }
    files |= {"model.safetensors.index": {"metadata": {}, "weight_map": homes}} if shards > 1 else {}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def _tokenizer(marks):
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [*map(chr, printable), *map(chr, range(256, 512 - len(printable)))]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = {"special": True} | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "added_tokens": [{"id": id, "content": name, **flags} for id, name in enumerate(CONTROLS)]
        + [{"id": id, "content": name, **flags, "special": False} for id, name in enumerate(marks, 259)],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": {word: id for id, word in enumerate(CONTROLS + letters)}, "merges": []},
    }
