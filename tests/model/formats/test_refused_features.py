"""What dpaot lacks is refused by the name that users know, from an input and from a model file."""

import json
import pickletools

import pytest
import torch
import yaml
from data_support import train, training_input, with_changes
from graph_support import inline_tree
from support import model_file, rewrite_zip

from dpaot.model import load

FEATURES = [
    ({"modifier": {"type": "dipole_charge", "model_name": "dw.pb"}}, "DPLR"),
    ({"type": "pairwise_dprc"}, "DPRc"),
    ({"descriptor.type": "se_a_mask"}, "masked atoms"),
]


@pytest.mark.parametrize(("changes", "name"), FEATURES)
def test_in_an_input(here, capsys, changes, name):
    assert train(training_input("data", {f"model.{key}": value for key, value in changes.items()})) == 1
    assert name in capsys.readouterr().err


def test_nvnmd_in_an_input(here, capsys):
    assert train(training_input("data", {"nvnmd": {"enable": True}})) == 1
    assert "NVNMD" in capsys.readouterr().err


@pytest.mark.parametrize(("changes", "name"), FEATURES)
def test_in_a_checkpoint(here, changes, name):
    content = torch.load(model_file("se_e2_a"), weights_only=True)
    extra = content["model"]["_extra_state"]
    extra["model_params"] = with_changes(extra["model_params"], changes)
    torch.save(content, "model.pt")
    with pytest.raises(ValueError, match=name):
        load("model.pt")


@pytest.mark.parametrize(("changes", "name"), FEATURES)
def test_in_a_frozen_model(here, changes, name):
    def edited(member, data):
        if not member.endswith("/data.pkl"):
            return data
        script = next(arg for _, arg, _ in pickletools.genops(data) if isinstance(arg, str) and '"descriptor"' in arg)
        return data.replace(pickled(script), pickled(json.dumps(with_changes(json.loads(script), changes))))

    def pickled(text):
        return len(text).to_bytes(4, "little") + text.encode()

    rewrite_zip(model_file("se_e2_a.pth"), "model.pth", edited)
    with pytest.raises(ValueError, match=name):
        load("model.pth")


@pytest.mark.parametrize(("changes", "name"), FEATURES)
def test_in_a_backend_neutral_file(here, changes, name):
    tree = inline_tree(model_file("se_e2_a_fparam_aparam.dp"))
    part = "model_def_script" if "modifier" in changes else "model"
    tree[part] = with_changes(tree[part], changes)
    (here / "model.yaml").write_text(yaml.dump(tree, Dumper=yaml.CSafeDumper))
    with pytest.raises(ValueError, match=name):
        load("model.yaml")
