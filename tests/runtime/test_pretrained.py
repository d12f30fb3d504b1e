"""Published models. They are stand-ins, and come from a server of the test's own: nothing else is ever contacted."""

import hashlib
import multiprocessing
import os
import shutil
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from ase import Atoms
from data_support import system_frames, train, training_input, write_xyz
from huggingface_hub import constants
from huggingface_hub.utils import tqdm
from lammps_support import single_point
from support import ROOT, assert_close, command, model_file, reference_frame, shared

from dpaot.model import load
from dpaot.runtime import Committee, Runtime
from dpaot.runtime.artefact import published
from dpaot.runtime.ase import Calculator
from dpaot.runtime.compat import DP, DeepPot

NAME = "DPA4-Mini-OMat24-v20260805"
ADDRESS = f"/deepmodelingcommunity/DPA4-OMat24/resolve/main/{NAME}.pt"
INPUTS, EXPECTED = reference_frame("se_e2_a", "triclinic")
FRAME = INPUTS["coords"], INPUTS["types"], INPUTS["box"]


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(self.path)
        self.send_response(404 if content is None else 200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(content or b"").hexdigest()}"')
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        return content

    def do_GET(self):
        if content := self.do_HEAD():
            self.server.fetched.append(self.path)
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(here, monkeypatch):
    """hub.publish(name, file) makes a file the model of that name. The home folder is empty."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.fetched = {}, []
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    look_up = socket.getaddrinfo

    def look_up_the_server(host, port, *arguments, **keywords):
        if (host, port) != server.server_address:
            pytest.fail(f"{host}:{port} was about to be contacted")
        return look_up(host, port, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_the_server)
    # The library has read the environment already.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("HOME", str(here / "home"))
    published._state_licence_once.cache_clear()

    def publish(name, file):
        content = Path(file).read_bytes()
        model = replace(published.named(name), sha256=hashlib.sha256(content).hexdigest())
        monkeypatch.setattr(published, "MODELS", [model if each.name == name else each for each in published.MODELS])
        server.files[f"/deepmodelingcommunity/{model.repository}/resolve/main/{model.remote_file}"] = content

    server.publish = publish
    publish(NAME, model_file("se_e2_a"))
    yield server
    server.shutdown()
    server.server_close()


def kept_file():
    return Path.home() / ".cache/deepmd/pretrained/models" / f"{NAME}.pt"


def downloads():
    return [path.name for path in kept_file().parent.iterdir() if path.suffix != ".lock"]


def test_names_and_checksums_are_the_publishers():
    page = shared("spec/published.md").read_text()
    assert len(published.MODELS) == 10
    for model in published.MODELS:
        assert f"| `{model.name}` | `{model.sha256}` |" in page
        assert ("non-commercial" in model.licence) == model.name.startswith("DPA4")


def test_engine_and_manual_know_the_same_names():
    for model in published.MODELS:
        assert f'"{model.name}"' in (ROOT / "runtime/engine/host/conversion.cpp").read_text()
        assert f"`{model.name}`" in (ROOT / "docs/published.md").read_text()


def test_download_prints_the_path_alone_and_fetches_once(hub, capsys):
    for name in (NAME, NAME.lower()):
        assert command("dp", "pretrained", "download", name) == 0
        printed = capsys.readouterr()
        assert printed.out == f"{kept_file()}\n"
        assert "CC-BY-NC-4.0 (non-commercial" in printed.err
        assert kept_file().read_bytes() == model_file("se_e2_a").read_bytes()
        hub.files.clear()
    assert hub.fetched == [ADDRESS]
    assert downloads() == [f"{NAME}.pt"]

    assert command("dp", "pretrained", "list") == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert rows[NAME].endswith(str(kept_file()))
    assert rows["DPA-3.1-3M"].split()[1:] == ["CC-BY-4.0", "not", "downloaded"]


def test_file_has_the_name_that_deepmd_kit_gives_it(hub, here, capsys):
    hub.publish("DPA-2.4-7M", model_file("dpa2_small"))
    assert command("dp", "pretrained", "download", "DPA-2.4-7M", "--cache-dir", "my models") == 0
    assert capsys.readouterr().out == f"{here}/my models/dpa-2.4-7M.pt\n"
    assert hub.fetched == ["/deepmodelingcommunity/DPA-2.4-7M/resolve/main/DPA-2.4-7M-patched-mt.pt"]


def test_damaged_download_is_fetched_again(hub):
    load(NAME)
    kept_file().write_bytes(b"cut short")
    load(NAME)
    assert kept_file().read_bytes() == model_file("se_e2_a").read_bytes()
    assert hub.fetched == [ADDRESS] * 2


@pytest.mark.parametrize(
    ("served", "message"), [({ADDRESS: b"another file"}, "has the wrong checksum"), ({}, "404 Not Found")]
)
def test_failed_download_keeps_nothing(hub, capsys, served, message):
    hub.files = served
    assert command("dp", "pretrained", "download", NAME) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    assert message in printed.err.splitlines()[-1]
    assert downloads() == []


def test_offline_machine_is_told_where_to_put_the_file(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(RuntimeError, match=f"fetch {hub.url}{ADDRESS} on another machine and copy it to {kept_file()}"):
        Runtime(NAME)


@pytest.mark.parametrize("chosen", [None, "spawn"])
def test_download_leaves_the_start_method_to_the_program(hub, monkeypatch, request, chosen):
    monkeypatch.setattr(tqdm, "get_lock", multiprocessing.RLock)  # as for the first bar in a process
    request.addfinalizer(lambda: multiprocessing.set_start_method(None, force=True))
    multiprocessing.set_start_method(chosen, force=True)
    published.file_for(NAME)
    assert multiprocessing.get_start_method(allow_none=True) == chosen


def test_one_of_many_callers_fetches(hub):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(published.file_for, [NAME] * 4)) == {kept_file()}
    assert hub.fetched == [ADDRESS]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pretrained download DPA4-Mini", f"did you mean the published model {NAME}?"),
        ("pretrained download MACE", "`dp pretrained list` has the names"),
        ("pretrained download", "needs the name of a model"),
        (f"pretrained download {NAME} --cache-dir file", "--cache-dir FOLDER"),
        ("show DPA3.1-3M", "did you mean the published model DPA-3.1-3M?"),
    ],
)
def test_refusals(hub, capsys, line, message):
    Path("file").touch()
    assert command("dp", *line.split()) == 1
    assert message in capsys.readouterr().err
    assert not hub.fetched


def test_name_wins_over_a_file_called_so(hub):
    shutil.copy(model_file("dpa3"), NAME)
    with pytest.warns(RuntimeWarning, match=f"for the file, write ./{NAME}"):
        assert load(NAME).info.family == "se_e2_a"
    assert load(f"./{NAME}").info.family == load(Path(NAME)).info.family == "dpa3"


def test_name_works_in_every_class(hub, artefact, capsys):
    hub.publish(NAME, artefact("se_e2_a", "fused"))  # which needs no conversion
    name = NAME.upper()
    found = [Runtime(name).evaluate(*FRAME).forces, Committee([name, NAME]).evaluate(*FRAME).forces]
    found.append(DeepPot(name).eval(FRAME[0], FRAME[2], FRAME[1])[1][0])
    atoms = Atoms([["O", "H"][t] for t in FRAME[1]], FRAME[0], cell=FRAME[2], pbc=True)
    found += [kind(name).get_forces(atoms) for kind in (Calculator, DP)]
    assert_close(found, [EXPECTED["forces"]] * 5, atol=1e-6)
    assert capsys.readouterr().err.count("non-commercial") == 1


def test_name_works_in_commands_and_outputs_stay_out_of_the_downloads(hub, capsys):
    data = write_xyz("data.xyz", system_frames())
    assert command("dp", "test", "-m", model_file("se_e2_a"), "-s", data) == 0
    by_path = capsys.readouterr().out
    assert command("dp", "test", "-m", NAME.lower(), "-s", data) == 0
    assert capsys.readouterr().out == by_path
    assert command("dp", "change-bias", NAME, "-s", data) == 0
    assert Path(f"{NAME}_updated.pt").is_file()
    assert downloads() == [f"{NAME}.pt"]


@pytest.mark.full
@pytest.mark.slow
def test_export_and_fine_tuning_by_name(hub):
    assert command("dp-export", NAME, "--programs", "native") == 0
    assert_close(Runtime(f"{NAME}.dpaot").evaluate(*FRAME).forces, EXPECTED["forces"], atol=1e-10)
    document = training_input(write_xyz("data.xyz", system_frames()), {"training.numb_steps": 1})
    assert train(document, "--finetune", NAME.lower(), "--use-pretrain-script") == 0
    assert load("model.ckpt.pt").config.descriptor == load(NAME).config.descriptor
    assert downloads() == [f"{NAME}.pt"]


@pytest.mark.full
@pytest.mark.slow
def test_head_of_a_stand_in(hub):
    hub.publish("DPA-3.1-3M", model_file("published_dpa3_1"))
    inputs, expected = reference_frame("published_dpa3_1", "triclinic")
    atoms = Atoms(inputs["types"] + 1, inputs["coords"], cell=inputs["box"], pbc=True)
    assert_close(Calculator("dpa-3.1-3m", head="Default").get_forces(atoms), expected["forces"], atol=1e-11)


@pytest.mark.full
@pytest.mark.slow
def test_name_in_lammps(hub, here):
    """Through the C API. The Python that the engine starts is told the stand-in's checksum."""
    python = here / "python"
    python.write_text(
        f"#!{sys.executable}\n"
        "import runpy, sys\n"
        "from dpaot.runtime.artefact.published import MODELS, Published\n"
        f"MODELS[:] = [{published.named(NAME)!r}]\n"
        "del sys.argv[:3]\n"
        "runpy.run_module(sys.argv[0], run_name='__main__')\n"
    )
    python.chmod(0o755)
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    variables |= {"HF_HOME": str(here / "hf"), "DPAOT_PYTHON": os.fspath(python)}
    lines = [f"pair_style deepmd {NAME.lower()} {NAME}", "pair_coeff * *"]
    found = single_point(here, FRAME, lines, ranks=2, **variables)
    assert_close(found["forces"], EXPECTED["forces"], atol=1e-6)
    assert "non-commercial" in found["output"]
    assert hub.fetched == [ADDRESS]
