"""An exception in a program, or a Ctrl-C at any moment, reaches the caller through the engine."""

import signal

import numpy as np
import pytest
from support import DEVICE, assert_close, model_file, random_frame

from dpaot.model import load
from dpaot.runtime import Runtime


class Interruption(BaseException):
    """Like KeyboardInterrupt, which would end the test run."""


def interrupt(*_):
    raise Interruption


@pytest.fixture
def timer():
    """Counts the processor's time, so that the signal comes at the same stage on a busy machine."""
    before = signal.signal(signal.SIGVTALRM, interrupt)
    yield lambda seconds: signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


def test_signal_while_the_engine_searches(timer):
    runtime = Runtime(load(model_file("se_e2_a")), "cpu", threads=1)
    small = random_frame(0)
    expected = runtime.evaluate(*small)
    coords = 2.5 * np.indices((60, 60, 60)).reshape(3, -1).T
    large = coords, np.zeros(len(coords), int), 150 * np.eye(3)
    for delay in (0.02, 0.05, 0.1):
        timer(delay)
        with pytest.raises(Interruption):
            runtime.evaluate(*large)
        assert_close(runtime.evaluate(*small).forces, expected.forces, atol=0)


@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_units_are_questioned_when_the_program_fails(device):
    runtime = Runtime(load(model_file("se_e2_a")), device)
    runtime._backend.program = interrupt
    with pytest.warns(RuntimeWarning, match="check that they are in Angstrom"), pytest.raises(Interruption):
        runtime.evaluate([[0, 0, 0], [0.1, 0, 0]], [0, 1])
