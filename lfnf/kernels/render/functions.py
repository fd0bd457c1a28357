"""Element-wise functions of float32 vectors, without calls to a maths library."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lfnf.kernels.emitter.values import Value, call_intrinsic, clip, maximum, where

# Taylor series. Each is within 3e-7 on the reduced range.
_EXP2_COEFFICIENTS = [math.log(2) ** n / math.factorial(n) for n in range(7)]
_SINE_COEFFICIENTS = [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)]
_ATANH_COEFFICIENTS = [1 / (2 * n + 1) for n in range(7)]
# Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
_ERF_SCALE = 0.3275911
_ERF_COEFFICIENTS = [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]


def _evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _round_to_integer(x: Value) -> tuple[Value, Value]:
    """Return `x` rounded, and a float whose lowest mantissa bits hold that integer."""
    shift = 1.5 * 2 ** np.finfo(x.dtype).nmant
    shifted = x + shift
    return shifted - shift, shifted


def _compute_negative_exp(x: Value) -> Value:
    """Return exp(-x), which is at least 2^-125. The power 2^128 is infinite."""
    exponent = clip(x * -math.log2(math.e), -125, 128)
    whole, bits = _round_to_integer(exponent)
    power = (bits.view(np.int32) + 127 << 23).view(np.float32)
    return _evaluate_polynomial(exponent - whole, _EXP2_COEFFICIENTS) * power


def compute_sigmoid(x: Value) -> Value:
    """Return 1 / (1 + exp(-x)), which reaches 0 and 1 exactly."""
    return 1 / (_compute_negative_exp(x) + 1)


def _compute_erf(x: Value) -> Value:
    t = 1 / (abs(x) * _ERF_SCALE + 1)
    magnitude = 1 - t * _evaluate_polynomial(t, _ERF_COEFFICIENTS) * _compute_negative_exp(x * x)
    return where(x < 0, -magnitude, magnitude)


def _compute_softplus(x: Value) -> Value:
    """Use log(1 + t) = 2 atanh(t / (2 + t)), for t = exp(-|x|)."""
    t = _compute_negative_exp(abs(x))
    ratio = t * (1 / (t + 2))
    return maximum(x, 0) + 2 * ratio * _evaluate_polynomial(ratio * ratio, _ATANH_COEFFICIENTS)


def compute_sine(x: Value) -> Value:
    """Return sin(x). Multiples of pi are subtracted in float64, which is exact enough to 2^30."""
    precise = x.astype(np.float64)
    half_turns, bits = _round_to_integer(precise * (1 / math.pi))
    angle = clip((precise - half_turns * math.pi).astype(np.float32), -2, 2)
    sign = bits.view(np.int64).astype(np.int32) << 31
    sine = angle * _evaluate_polynomial(angle * angle, _SINE_COEFFICIENTS)
    return (sine.view(np.int32) ^ sign).view(np.float32)


# By the names that `OpEvaluator.apply_function` takes.
FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "Erf": _compute_erf,
    "Identity": lambda x: x,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: maximum(0, x),
    "Sigmoid": compute_sigmoid,
    "Sin": compute_sine,
    "Softplus": _compute_softplus,
    "Sqrt": lambda x: call_intrinsic("sqrt", x),
}
