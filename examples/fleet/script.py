"""A scripted model. It applies the handbook's signs to the figures in its prompt."""

import json
import re

from endstop.testing import FunctionModel


def reply(messages):
    prompt = messages[-1].text
    if prompt.startswith("Which goals"):
        named = re.findall(r"V\d+", prompt.partition("Kinds of goal")[0])
        return json.dumps({"goals": [{"kind": "cool_pack", "subject": vehicle} for vehicle in named]})
    flow, spread = (float(re.search(rf"{name}['\"]: ?([\d.]+)", prompt)[1]) for name in ("coolant_flow", "spread"))
    return json.dumps({"cause": "coolant_pump" if flow < 0.5 else "cell_imbalance" if spread > 5 else "heavy_duty"})


MODEL = FunctionModel(reply, name="script")
