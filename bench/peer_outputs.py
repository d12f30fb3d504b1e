"""Runs in DeePMD-kit's environment: python peer_outputs.py FOLDER...

In each folder, trains input.json, freezes and converts the model, and evaluates frame.npz into outputs.npz.
"""

import json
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
        converts_frozen = "linear_ener" not in document and "use_spin" not in document
        main(["convert-backend", "frozen.pth" if converts_frozen else "model.ckpt.pt", "frozen.dp"])
    frame = dict(np.load("frame.npz"))
    coords, box, types = (frame.pop(name) for name in ("coords", "box", "types"))
    if "spin" in frame:
        frame["spin"] = frame["spin"][None]
    outputs = DeepEval("model.ckpt.pt", no_jit=True).eval(coords[None], box[None], types, atomic=True, **frame)
    head = json.loads(document)["model"].get("fitting_net", {}).get("type")
    if head in ("dipole", "polar"):
        named = {"atom_tensor": outputs}
    elif head in ("property", "dos"):
        named = {head: outputs[0], f"atom_{head}": outputs[1]}
    else:
        named = dict(zip(("energy", "forces", "virial", "atom_energy"), outputs, strict=False))
    if "spin" in frame:
        named["force_mag"] = outputs[5]
    np.savez("outputs.npz", **named)
