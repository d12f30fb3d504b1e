"""The models and backends under test. A new descriptor or backend joins every suite by a row here."""

from dataclasses import dataclass

import pytest

EXACT = ("eager", "native", "aoti", "torchscript", "onnx")
UNCOMPILED = ("fused", "eager", "native", "torchscript")


@dataclass(frozen=True)
class Case:
    name: str
    backends: tuple[str, ...] = ("fused", *EXACT)
    compiled_in_ci: bool = False  # one case for each descriptor; `make test-full` compiles them all
    native_in_ci: bool = False  # it has operations that those lack
    smooth: bool = True  # False where the cap binds
    jumps_at_cutoff: bool = False
    kinks_at_cutoff: bool = False  # the force of a table falls to zero there along a straight line
    parameters: bool = False
    message_passing: bool = False
    tensor: bool = False
    close_frames: bool = False  # its reference has two more, with pairs from 0.35 A on
    splits_virials_otherwise: bool = False  # than DeePMD-kit, among the atoms
    single_precision: bool = False  # too coarse for the physics suite
    pretrained: bool = False  # it stands for such a model, or has their options; only `make test-full` has its rows

    @property
    def is_foreign(self):
        """From a TensorFlow graph or a backend-neutral file."""
        return self.name.startswith("tf_") or self.name.endswith((".dp", ".yaml"))

    def tolerance(self, backend, expected):
        """The largest error against DeePMD-kit. That of fused is the default tolerance of export."""
        if self.single_precision and backend == "fused":
            return 1e-4
        if self.single_precision:
            return 1e-5 * min(1.0, max(abs(expected).max(), 1e-3))
        return 1e-11 if self.pretrained else TOLERANCE[backend]  # their forces are small


def _pretrained(name, backends=UNCOMPILED[1:], **keywords):
    return Case(name, backends, message_passing=True, pretrained=True, **keywords)


CASES = (
    Case("se_e2_a", compiled_in_ci=True),
    Case("se_e2_a.pth"),
    Case("se_e2_a_overflow", smooth=False),
    Case("se_e2_a_fparam_aparam", native_in_ci=True, parameters=True),
    Case("se_e2_a_one_side_excluded", jumps_at_cutoff=True),
    Case("dpa1_v2_strip"),
    Case("dpa1_attention", EXACT),
    Case("dpa1_v2_attention", EXACT, compiled_in_ci=True),
    Case("dpa1_default", EXACT, jumps_at_cutoff=True),
    Case("dpa2_small", EXACT, compiled_in_ci=True, message_passing=True),
    Case("dpa2_attention", EXACT, native_in_ci=True, message_passing=True),
    Case("dpa3", EXACT, compiled_in_ci=True, jumps_at_cutoff=True, message_passing=True),
    Case("dpa3_dynamic", EXACT, jumps_at_cutoff=True, message_passing=True),
    Case("dpa3_overflow", EXACT, native_in_ci=True, smooth=False, jumps_at_cutoff=True, message_passing=True),
    Case("dpa4_mini", EXACT, compiled_in_ci=True, message_passing=True),
    Case("dpa4_default", EXACT, message_passing=True),
    Case("dpa4_focus", EXACT, message_passing=True),
    Case("dpa4_pretrained", EXACT, message_passing=True, single_precision=True),
    Case("dpa4c", native_in_ci=True),
    Case("dpa4c_modes", parameters=True),
    _pretrained("published_dpa2_4"),
    _pretrained("published_dpa3_1", jumps_at_cutoff=True),
    _pretrained("published_dpa3_2", jumps_at_cutoff=True),
    _pretrained("published_dpa3_3", jumps_at_cutoff=True),
    _pretrained("published_dpa3_omol", jumps_at_cutoff=True),
    _pretrained("published_dpa4_nano"),
    _pretrained("published_dpa4_neo"),
    _pretrained("published_dpa4_plus"),
    _pretrained("dpa3_charge_spin", EXACT, jumps_at_cutoff=True),
    _pretrained("dpa4_charge_spin"),
    _pretrained("dpa3_sequential", jumps_at_cutoff=True),
    _pretrained("dpa4_lora"),
    Case("se_e2_r", jumps_at_cutoff=True),
    Case("se_e3", EXACT),
    Case("se_e3_tebd", EXACT, native_in_ci=True),
    Case("hybrid", EXACT, native_in_ci=True),
    Case("srtab", native_in_ci=True, jumps_at_cutoff=True, close_frames=True),
    Case("linear", EXACT, native_in_ci=True, kinks_at_cutoff=True, close_frames=True),
    Case("dpa4_zbl", EXACT, jumps_at_cutoff=True, message_passing=True, close_frames=True),
    Case("dipole", EXACT, compiled_in_ci=True, tensor=True),
    Case("polar", EXACT, tensor=True),
    Case("se_e2_a_fparam_aparam.dp", UNCOMPILED, parameters=True),
    Case("dpa1_v2_attention.yaml", UNCOMPILED[1:]),
    Case("tf_v1", UNCOMPILED),
    Case("tf_se_e2_a", UNCOMPILED),
    Case("tf_float32", UNCOMPILED, single_precision=True),
    Case("tf_fparam_atom_ener", UNCOMPILED, parameters=True),
    Case("tf_one_side_excluded"),
    Case("tf_compressed"),
    Case("tf_type_embedding", parameters=True),
    Case("tf_se_atten", EXACT, jumps_at_cutoff=True),
    Case("tf_se_atten_v2_compressed", native_in_ci=True),
    Case("tf_srtab", jumps_at_cutoff=True, splits_virials_otherwise=True),
    Case("tf_hybrid", EXACT),
    Case("tf_dipole", UNCOMPILED[1:], tensor=True),
    Case("tf_v1_polar", UNCOMPILED[1:], tensor=True),
)

# Their inputs or outputs do not suit the common suites. test_reference.py has them, and each has tests of its own.
SPIN_CASES = (
    Case("spin_se_e2_a", native_in_ci=True),
    Case("spin_dpa3", EXACT, native_in_ci=True, message_passing=True, parameters=True),
    Case("spin_dpa4_native", EXACT, native_in_ci=True, message_passing=True),
)
OTHER_CASES = (*SPIN_CASES, Case("property", EXACT, native_in_ci=True), Case("dos", EXACT), Case("hessian"))

TOLERANCE = {**dict.fromkeys(EXACT, 1e-10), "fused": 1e-6}


def rows(keep=lambda case: True, backends=TOLERANCE, among=CASES):
    """(case, backend) for pytest.mark.parametrize."""
    found = []
    for case in filter(keep, among):
        for backend in case.backends:
            traced = backend not in ("eager", "fused", "native")
            in_ci = case.compiled_in_ci and (backend != "onnx" or not case.message_passing)
            marks = [pytest.mark.compiles] * traced + [pytest.mark.full] * (traced and not in_ci)
            marks += [pytest.mark.slow] * (backend == "fused" and case.name != "se_e2_a")
            if backend == "native" and case.name != "dpa3":
                marks.append(pytest.mark.slow if case.compiled_in_ci or case.native_in_ci else pytest.mark.full)
            marks += [pytest.mark.full] * case.pretrained
            if backend in backends:
                found.append(pytest.param(case, backend, marks=marks, id=f"{case.name}-{backend}"))
    return found
