"""Runs in DeePMD-kit's environment: python peer_outputs.py FOLDER...

In each folder, trains input.json, freezes and converts the model, and evaluates frame.npz into outputs.npz.
"""

import os
import sys
from pathlib import Path

import numpy as np
from deepmd.dpmodel.utils.serialization import save_dp_model
from deepmd.infer import DeepEval
from deepmd.main import main

for folder in sys.argv[1:]:
    os.chdir(folder)
    document = Path("input.json").read_text()
    is_exportable = "dpa4c" in document
    main(["--pt-expt" if is_exportable else "--pt", "train", "input.json", "--skip-neighbor-stat"])
    if is_exportable:  # its commands convert only a frozen model, and freezing this one takes minutes
        evaluator = DeepEval("model.ckpt.pt").deep_eval
        tree = {"model": evaluator._dpmodel.serialize(), "model_def_script": evaluator.get_model_def_script()}
        save_dp_model("frozen.dp", tree)
    else:
        main(["--pt", "freeze", "-c", "model.ckpt.pt", "-o", "frozen"])
        is_sum = "linear_ener" in document  # DeePMD-kit cannot convert a frozen one
        main(["convert-backend", "model.ckpt.pt" if is_sum else "frozen.pth", "frozen.dp"])
    frame = dict(np.load("frame.npz"))
    coords, box, types = (frame.pop(name) for name in ("coords", "box", "types"))
    outputs = DeepEval("model.ckpt.pt", no_jit=True).eval(coords[None], box[None], types, atomic=True, **frame)
    names = ("energy", "forces", "virial", "atom_energy") if isinstance(outputs, tuple) else ("atom_tensor",)
    np.savez("outputs.npz", **dict(zip(names, outputs if isinstance(outputs, tuple) else [outputs], strict=False)))
