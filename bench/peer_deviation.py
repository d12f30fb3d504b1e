"""Runs in DeePMD-kit's environment: evaluates the calls in calls.json on the models named after it."""

import json
import sys

import numpy as np
from deepmd.infer import DeepPot, calc_model_devi

with open(sys.argv[1]) as file:
    calls = json.load(file)
models, frame = [DeepPot(name) for name in sys.argv[2:]], np.load("frames.npz")
np.savez("tables.npz", *(calc_model_devi(*frame.values(), models, **keywords) for keywords in calls))
