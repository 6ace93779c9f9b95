import dataclasses
import inspect

import pytest

from endstop.core.model import Options
from endstop.core.results import ToolResult


def test_it_behaves_as_a_frozen_dataclass():
    options = Options(seed=1)
    assert options == dataclasses.replace(Options(), seed=1) != Options()
    assert len({options, Options(seed=1)}) == 1
    assert inspect.signature(Options).parameters["stop"].default == ()
    assert ToolResult("look", value=1).message.text == "1"
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.seed = 2
    with pytest.raises(TypeError, match=r"Options.__init__.*sead"):
        Options(sead=1)


def test_an_instance_keeps_its_class_and_stays_frozen_in_a_subclass_too():
    class Greedy(Options):
        pass

    for kind in (Options, Greedy):
        options = kind(seed=1)
        assert (type(options), options.seed, options.stop) == (kind, 1, ())
        with pytest.raises(dataclasses.FrozenInstanceError):
            options.seed = 2
