"""`charge_spin` in each format of data."""

import numpy as np
import pytest
from data_support import NAMES, system_frames, train, training_input, tree_of, weights, write_tree, xyz_text
from lmdb_support import write_lmdb
from support import command, model_file

from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.data.survey import every_sample
from dpaot.runtime.declarations import Input, charge_spin_input

pytestmark = pytest.mark.usefixtures("here")
FRAMES = system_frames(2, 4)


def with_states(states):
    return [frame | ({"charge_spin": state} if state else {}) for frame, state in zip(FRAMES, states, strict=True)]


def as_npy(states):
    return write_tree("data", tree_of(with_states(states)))


def as_lmdb(states):
    return write_lmdb("data.lmdb", with_states(states))


def as_xyz(states, entry='charge_spin="{} {}" '):
    with open("data.xyz", "w") as file:
        for frame, state in zip(FRAMES, states, strict=True):
            file.write(xyz_text([frame]).replace("Properties", (entry.format(*state) if state else "") + "Properties"))
    return "data.xyz"


def states_in(path, default=None):
    systems = open_systems([path], Request(NAMES, 3.5, inputs=[charge_spin_input(default)]))
    return [sample.frame.inputs["charge_spin"].tolist() for sample in every_sample(systems)]


each_format = pytest.mark.parametrize("write", [as_npy, as_lmdb, as_xyz])


@each_format
def test_each_frame_has_its_own(write):
    assert states_in(write([[-100, 0], [99, 99]]), default=[0, 1]) == [[-100, 0], [99, 99]]


@each_format
def test_it_is_needed_unless_there_is_a_default(write):
    path = write([None, None])
    assert states_in(path, default=[1, 2]) == [[1, 2], [1, 2]]
    with pytest.raises(ValueError, match=r"^data.*frame 0: charge_spin is missing"):
        states_in(path)


@each_format
@pytest.mark.parametrize("state", [[0.5, 1], [100, 1], [0, -1], [np.nan, 1]])
def test_other_than_whole_numbers_in_range_are_refused(write, state):
    with pytest.raises(ValueError, match=r"^data.*frame 1: charge_spin is (.*whole numbers|not finite)"):
        states_in(write([[0, 1], state]))


@each_format
def test_a_model_that_takes_none_refuses_it(write, capsys):
    path = write([[0, 1], [1, 2]])
    assert command("dp", "test", "-m", model_file("se_e2_a"), "-s", path) == 1
    assert train(training_input(path)) == 1
    assert capsys.readouterr().err.count("holds charge_spin, but the model takes none. Use a model with add_chg") == 2
    assert command("dp", "neighbor-stat", "-s", path, "-r", 3) == 0


@pytest.mark.parametrize("entry", ["charge={} spin={} ", 'Charge-Spin="{} {}" '])
def test_keys_of_other_programs_are_pointed_out(entry):
    with pytest.warns(RuntimeWarning, match="is not read, and the model's default is used"):
        assert states_in(as_xyz([[1, 2], None], entry), default=[0, 1]) == [[0, 1], [0, 1]]


@pytest.mark.slow
@pytest.mark.full
def test_training_takes_it_from_the_data():
    repflow = {"n_dim": 8, "e_dim": 4, "a_dim": 4, "nlayers": 1, "e_rcut": 3.5, "a_rcut": 3.0, "axis_neuron": 2}
    repflow |= {"e_rcut_smth": 2.0, "a_rcut_smth": 2.0, "e_sel": 30, "a_sel": 20}
    descriptor = {"type": "dpa3", "repflow": repflow, "add_chg_spin_ebd": True, "seed": 1}
    found = []
    for write, second in ((as_npy, [1, 2]), (as_xyz, [1, 2]), (as_xyz, [0, 1])):
        assert train(training_input(write([[0, 1], second]), {"model.descriptor": descriptor})) == 0
        found.append(weights())
    assert np.array_equal(found[0], found[1])
    assert np.abs(found[0] - found[2]).max() > 1e-3


def test_charge_and_spin_in_another_form_than_the_models_are_pointed_out():
    request = Request(NAMES, 3.5, inputs=[Input("fparam", 2, default=[0, 1])])
    with pytest.warns(RuntimeWarning, match='is not read.*as in fparam="-1 2"'):
        open_systems([as_xyz([[1, 2]] * 2, "charge={} spin={} ")], request)
    request = Request.of(load(model_file("dpa4_charge_spin")).config)
    with pytest.warns(RuntimeWarning, match="rename it charge_spin"):
        open_systems([as_xyz([[1, 2]] * 2, 'fparam="{} {}" ')], request)
