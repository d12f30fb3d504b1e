"""The activations of model/nn/activations.py, each with its slope."""

import triton
import triton.language as tl


@triton.jit
def _sigmoid(z):
    decay = tl.exp(-tl.abs(z))
    upper = 1 / (1 + decay)
    return tl.where(z < 0, decay * upper, upper), decay * upper * upper


@triton.jit
def activate(z, threshold, KIND: tl.constexpr):
    """KIND is the position of its name in `ACTIVATION_CODES` of the fused layout."""
    y, slope = z, tl.zeros_like(z) + 1
    if KIND == 1:  # tanh
        s, d_s = _sigmoid(2 * z)
        y, slope = 2 * s - 1, 4 * d_s
    if KIND == 2:  # gelu; the factor is 2 sqrt(2 / pi)
        s, d_s = _sigmoid((z + z * z * z * 0.044715) * 1.5957691216057308)
        y, slope = z * s, s + z * d_s * (1 + 3 * z * z * 0.044715) * 1.5957691216057308
    if KIND == 3:  # relu
        y, slope = tl.where(z < 0, 0, z), (z > 0).to(z.dtype)
    if KIND == 4:  # relu6
        y, slope = tl.where(z < 0, 0, tl.where(z > 6, 6, z)), ((z > 0) & (z < 6)).to(z.dtype)
    if KIND == 5:  # softplus
        y = tl.maximum(z, 0) + tl.log(1 + tl.exp(-tl.abs(z)))
        slope, _curvature = _sigmoid(z)
    if KIND == 6:  # sigmoid
        y, slope = _sigmoid(z)
    if KIND == 7:  # silu
        s, d_s = _sigmoid(z)
        y, slope = z * s, s + z * d_s
    if KIND == 8:  # silut
        level, d_level = _sigmoid(threshold)
        gain = level + threshold * d_level
        is_low = z < threshold
        s, d_s = _sigmoid(tl.where(is_low, z, 2 * gain * (z - threshold)))
        y = tl.where(is_low, z * s, 2 * s + (threshold * level - 1))
        slope = tl.where(is_low, s + z * d_s, 4 * gain * d_s)
    return y, slope
