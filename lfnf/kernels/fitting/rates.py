"""The gradient of the rate of wavelet coefficients."""

from lfnf.kernels.emitter.buffers import Float32Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop
from lfnf.kernels.emitter.values import where


def add_rate_gradient(
    gradient: Float32Buffer,
    parameter: Float32Buffer,
    scales: Float32Buffer,
    gain: Float32Buffer,
    steps: Float32Buffer,
) -> None:
    """Multiply `gradient` by `gain`, and add that of `scale * log(|parameter| + step)`.

    The first two are (planes, n), `scales` is (planes,), and the last two are (n,).
    """
    vector_stop = gain.length & -get_lane_count()
    for plane in loop(0, scales.length):
        out, values = gradient + plane * gain.length, parameter + plane * gain.length
        for start, stop, size in (
            (0, vector_stop, get_lane_count()),
            (vector_stop, gain.length, 1),
        ):
            scale = scales[plane].broadcast(size)
            for index in loop(start, stop, size):
                value = values.load(index, size)
                factor = where(value > 0, scale, where(value < 0, -scale, 0))
                rate = factor * (1 / (abs(value) + steps.load(index, size)))
                out[index] = out.load(index, size) * gain.load(index, size) + rate
