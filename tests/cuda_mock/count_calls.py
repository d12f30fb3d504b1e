"""MODEL: marks the card's log around a call with arrays, and around one with tensors. Both reuse their list."""

import os
import sys

import torch
from support import random_frame

from dpaot.runtime import Runtime


def mark():
    with open(os.environ["MOCK_CARD_LOG"], "a") as log:
        log.write("mark\n")


runtime, (coords, types, box) = Runtime(sys.argv[1]), random_frame(0, n=300, side=16)
for given in ([coords, types], [torch.tensor(each, device="cuda") for each in (coords, types)]):
    runtime.evaluate(*given, box, atomic=True)
    given[0] += 0.01
    mark()
    runtime.evaluate(*given, box)
    mark()
print(runtime.backend, "on", runtime.device)
