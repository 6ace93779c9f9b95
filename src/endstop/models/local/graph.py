"""Writes a Llama or SmolLM3 checkpoint as an ONNX graph with 8-bit weights, one tensor at a time.

Inputs: `tokens`; `length`, the count of tokens with those already cached; `rows`, the positions in `tokens` whose
logits are wanted; and two `past.N` for each layer. Outputs: `logits`, and a `present.N` for each `past.N`.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx  # also teaches numpy bfloat16, in which most checkpoints are saved
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import SafetensorError, safe_open

from endstop.core.errors import UsageError
from endstop.models.local.checkpoint import BLOCK, Checkpoint, Shape

GRAPH, WEIGHTS = "model.onnx", "weights.bin"

_RUNTIME = "com.microsoft"
_PAGE = 1 << 16  # tensors start on a page, so that they can be mapped
_INT8_ARITHMETIC = 4

Read = Callable[[str, tuple[int, ...]], NDArray[np.float32]]


def write_graph(checkpoint: Checkpoint, folder: Path, positions: int, check: Callable[[], None]) -> None:
    """Write the checkpoint's graph. `check` is called between tensors, and raises to stop the work."""
    with ExitStack() as stack:
        holders: dict[str, Any] = {}
        for path in checkpoint.weights:
            try:
                file = stack.enter_context(safe_open(path, "numpy"))
            except SafetensorError as error:
                raise UsageError(f"{path} is damaged: {error}. Restore it, or delete it to download it anew.") from None
            holders |= dict.fromkeys(file.keys(), file)

        def read(name: str, size: tuple[int, ...]) -> NDArray[np.float32]:
            check()
            key = f"{name}.weight"
            tensor = holders[key].get_tensor(key) if key in holders else None
            if tensor is None or tensor.shape != size:
                found = "none" if tensor is None else tensor.shape
                raise UsageError(f"The config of {checkpoint.source} calls for {key} of size {size}; found {found}.")
            return np.asarray(tensor, np.float32)

        builder = _Builder(checkpoint.shape, read, stack.enter_context((folder / WEIGHTS).open("wb")))
        onnx.save(builder.model(positions), folder / GRAPH)


def _quantised(weight: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    blocks = weight.reshape(len(weight), -1, BLOCK)
    scales = np.maximum(np.abs(blocks).max(axis=2, keepdims=True) / 127, np.finfo(np.float32).tiny)
    return (np.rint(blocks / scales) + 128).astype(np.uint8), scales[..., 0]


class _Builder:
    def __init__(self, shape: Shape, read: Read, weights: BinaryIO) -> None:
        self.shape, self.read, self.weights = shape, read, weights
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []

    def model(self, positions: int) -> onnx.ModelProto:
        shape, describe = self.shape, helper.make_tensor_value_info
        angles = np.outer(np.arange(positions), shape.rope_base ** -np.arange(0, 1, 2 / shape.head_width))
        rotation = [self.store(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]
        self.tensors.append(numpy_helper.from_array(np.ones(1, np.int32), "one"))
        last = self.node("Sub", "length", "one")
        table = self.read("model.embed_tokens", (shape.vocabulary, shape.width))
        state = self.node("Gather", self.store(table.astype(np.float16)), "tokens")
        state = self.node("Cast", state, to=TensorProto.FLOAT)
        for layer in range(shape.layers):
            state = self.node("Add", state, self.attention(layer, state, [last, "length", *rotation]))
            state = self.node("Add", state, self.feed_forward(layer, state))
        state = self.norm("model.norm", self.node("Gather", state, "rows", axis=1))
        logits = self.multiply(state, table if shape.tied else self.read("lm_head", table.shape))
        self.nodes.append(helper.make_node("Identity", [logits], ["logits"]))
        cache: list[int | str] = [1, shape.kv_heads, "capacity", shape.head_width]
        inputs = [
            describe("tokens", TensorProto.INT64, [1, "new"]),
            describe("length", TensorProto.INT32, []),
            describe("rows", TensorProto.INT64, ["wanted"]),
            *[describe(f"past.{at}", TensorProto.FLOAT, cache) for at in range(2 * shape.layers)],
        ]
        outputs = [
            describe("logits", TensorProto.FLOAT, [1, "wanted", shape.vocabulary]),
            *[describe(f"present.{at}", TensorProto.FLOAT, cache) for at in range(2 * shape.layers)],
        ]
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, self.tensors)
        versions = [helper.make_opsetid("", 21), helper.make_opsetid(_RUNTIME, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=10)

    def attention(self, layer: int, state: str, places: list[str]) -> str:
        shape, name = self.shape, f"model.layers.{layer}"
        heads = {"q": shape.heads, "k": shape.kv_heads, "v": shape.kv_heads}
        parts = [self.read(f"{name}.self_attn.{x}_proj", (n * shape.head_width, shape.width)) for x, n in heads.items()]
        packed = self.multiply(self.norm(f"{name}.input_layernorm", state), np.concatenate(parts))
        keys, values, mixed = 2 * layer, 2 * layer + 1, f"{name}.mixed"
        rotates = layer not in shape.unrotated
        self.nodes.append(
            helper.make_node(
                "GroupQueryAttention",
                [packed, "", "", f"past.{keys}", f"past.{values}", *(places if rotates else places[:2])],
                [mixed, f"present.{keys}", f"present.{values}"],
                domain=_RUNTIME,
                num_heads=shape.heads,
                kv_num_heads=shape.kv_heads,
                do_rotary=int(rotates),
            )
        )
        return self.multiply(mixed, self.read(f"{name}.self_attn.o_proj", parts[0].shape[::-1]))

    def feed_forward(self, layer: int, state: str) -> str:
        name, size = f"model.layers.{layer}", (self.shape.inner, self.shape.width)
        state = self.norm(f"{name}.post_attention_layernorm", state)
        gate, up = (self.multiply(state, self.read(f"{name}.mlp.{x}_proj", size)) for x in ("gate", "up"))
        gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
        return self.multiply(gated, self.read(f"{name}.mlp.down_proj", size[::-1]))

    def norm(self, name: str, state: str) -> str:
        scale = self.store(self.read(name, (self.shape.width,)))
        return self.node("SimplifiedLayerNormalization", state, scale, axis=-1, epsilon=self.shape.epsilon)

    def multiply(self, state: str, weight: NDArray[np.float32]) -> str:
        outputs, inputs = weight.shape
        settings = {"K": inputs, "N": outputs, "bits": 8, "block_size": BLOCK, "accuracy_level": _INT8_ARITHMETIC}
        values, scales = _quantised(weight)
        return self.node("MatMulNBits", state, self.store(values), self.store(scales), domain=_RUNTIME, **settings)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{op}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def store(self, array: NDArray[Any]) -> str:
        """Add a tensor. Tensors lie beside the graph, because a protobuf holds 2 GB at most."""
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=f"tensor.{len(self.tensors)}", data_type=kind, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        self.weights.write(bytes(-self.weights.tell() % _PAGE))
        for key, value in {"location": WEIGHTS, "offset": self.weights.tell(), "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.weights.write(array.tobytes())
        self.tensors.append(tensor)
        return tensor.name
