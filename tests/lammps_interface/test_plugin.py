"""Building the plugin, and loading it into a LAMMPS that it suits or does not suit."""

import os
import shutil
import subprocess
import sys

import pytest
from lammps_support import lammps, needs_wheel, single_point
from support import assert_close, random_frame, spawn, succeeds

from dpaot.lammps_interface import headers

pytestmark = [pytest.mark.slow, needs_wheel]
FRAME = random_frame(0, n=30, side=8)
OTHER_PLUGIN = os.environ.get("DPAOT_TEST_OTHER_PLUGIN")  # from `make test-lammps`: one for another release


def bare_lammps(*folders):
    """The keywords that run the wheel's binary without its entry point, and so without our plugin."""
    paths = [*folders, headers.installed("mpich", "libmpi.so.12").parent]
    program = headers.installed("lammps", "liblammps.so.0").with_name("lmp")
    return {"program": [program], "LD_LIBRARY_PATH": ":".join(map(str, paths))}


def source_tree(folder, version, update):
    """A copy of the wheel's headers stands in for one."""
    source = shutil.copytree(headers.of_extra().folders[0], folder / "src")
    (source / "version.h").write_text(f'#define LAMMPS_VERSION "{version}"\n#define LAMMPS_UPDATE "{update}"\n')
    return folder


@pytest.fixture
def check_results(artefact, runtime, here):
    def check(**keywords):
        lines = ["plugin load libdeepmd_lmp.so", f"pair_style deepmd {artefact('se_e2_a', 'fused')}", "pair_coeff * *"]
        found = single_point(here, FRAME, lines, ranks=2, **keywords)
        assert "failed" not in found["output"]
        assert "WARNING: pair_style" not in found["output"]
        expected = runtime("se_e2_a", "fused").evaluate(*FRAME, atomic=True)
        for name in ("energy", "forces", "virial", "atom_energy", "atom_virial"):
            assert_close(found[name], getattr(expected, name), atol=1e-10, err_msg=name)

    return check


def test_scripts_may_load_it_by_deepmd_s_name(check_results):
    check_results()


def test_plugin_from_a_source_tree(check_results, here):
    extra = headers.of_extra()
    tree = source_tree(here / "lammps", *extra.release.split(" - "))
    flags = f"-D_GLIBCXX_USE_CXX11_ABI={int(not extra.has_old_strings)}"
    check_results(**bare_lammps(succeeds("dp", "lammps-plugin", "--include", tree, CXXFLAGS=flags).strip()))


@pytest.mark.parametrize("difference", ["update", pytest.param("strings", marks=pytest.mark.full)])
def test_a_mismatch_is_named(here, difference):
    extra = headers.of_extra()
    version, update = extra.release.split(" - ")
    tree = source_tree(here / "lammps", version, "Update 99" if difference == "update" else update)
    # With the other kind of string, the styles call functions that this LAMMPS lacks, as in another release.
    flags = f"-D_GLIBCXX_USE_CXX11_ABI={int(extra.has_old_strings)}"
    folder = succeeds("dp", "lammps-plugin", "--include", tree, CXXFLAGS=flags).strip()
    done = lammps(here, ["plugin load libdeepmd_lmp.so", "pair_style deepmd model"], **bare_lammps(folder))
    assert done.returncode == 1
    causes = {"update": f"LAMMPS {version} - Update 99, and this is {extra.release}", "strings": "another build"}
    assert f"the plugin was built for {causes[difference]}" in done.stdout


@pytest.mark.skipif(not OTHER_PLUGIN, reason="needs two releases of LAMMPS; see make test-lammps")
def test_the_plugin_of_another_release_is_refused(here):
    done = lammps(here, ["pair_style deepmd model"], **bare_lammps(), LAMMPS_PLUGIN_PATH=OTHER_PLUGIN)
    assert done.returncode == 1
    assert f", and this is {headers.of_extra().release}. Build one" in done.stdout


def test_a_release_that_is_too_old(here):
    done = spawn("dp", "lammps-plugin", "--include", source_tree(here / "lammps", "23 Jun 2022", "Update 4"))
    assert done.returncode == 1
    assert "needs LAMMPS 2 Aug 2023 or newer, not 23 Jun 2022 - Update 4" in done.stdout


def test_a_lammps_without_headers(here):
    (here / "lammps-2025.7.22.dist-info").mkdir()
    (here / "lammps-2025.7.22.dist-info" / "METADATA").write_text("Name: lammps\nVersion: 2025.7.22\n")
    path = os.pathsep.join([str(here), *sys.path])
    for words in (["lmp"], ["lammps-plugin", "--include", here]):
        done = spawn("dp", *words, PYTHONPATH=path)
        assert done.returncode == 1
        assert "conda-forge's LAMMPS has no headers: unpack the source" in done.stdout


@pytest.mark.compiles
def test_another_torch_in_the_process_is_named(artefact, here):
    (here / "empty.c").touch()
    subprocess.run(["gcc", "-shared", "empty.c", "-Wl,-soname,libc10.so", "-o", "libc10.so"], check=True)
    lines = ["units metal", f"pair_style deepmd {artefact('se_e2_a', 'aoti')}"]
    bare = bare_lammps()
    bare["program"] = ["env", f"LD_PRELOAD={here / 'libc10.so'}", *bare["program"]]
    done = lammps(here, lines, **bare, LAMMPS_PLUGIN_PATH=succeeds("dp", "lammps-plugin").strip())
    assert done.returncode == 1
    assert "this process has loaded another" in done.stdout
