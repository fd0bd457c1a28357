"""The GLSL of the primitives that are not one expression."""

from lfnf.decoder.export.webgl.glsl import format_float

BILINEAR_TAPS = (1.0, 0.5)  # upsampling with these does not change a bilinear interpolation

# The body of `vec4 applyNAME(vec4 x)`, by the name that `OpEvaluator.apply_function` takes.
FUNCTION_BODIES = {
    "Sqrt": "return sqrt(x);",
    "Reciprocal": "return 1. / x;",
    "Relu": "return max(x, 0.);",
    "Sigmoid": "return 1. / (1. + exp(-clamp(x, -87., 87.)));",
    "Softplus": "return max(x, 0.) + log(1. + exp(-min(abs(x), 87.)));",
    # The built-in sin() may be wrong by 2^-11. This is Taylor's series, within half a turn.
    "Sin": """vec4 turns = round(x * .318309886);
x = x - turns * 3.140625 - turns * 9.67653590e-4;
vec4 s = x * x;
vec4 series = 1. / 120. + s * (-1. / 5040. + s * (1. / 362880. - s / 39916800.));
return (1. - 4. * fract(.5 * turns)) * x * (1. + s * (-1. / 6. + s * series));""",
    # Abramowitz and Stegun, 7.1.26, which is within 1.5e-7.
    "Erf": """vec4 a = min(abs(x), 6.), t = 1. / (1. + .3275911 * a);
vec4 series = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
return sign(x) * (1. - t * (.254829592 + t * (-.284496736 + t * series)) * exp(-a * a));""",
}


def format_interpolation(taps: tuple[float, ...], texel_format: str) -> str:
    """Return the body of a function of the vec2 `at` and `size`, in samples, as (y, x).

    It upsamples a plane with `taps` and interpolates that bilinearly, as one weighted sum of
    `len(taps)` squared samples. `texel_format` gives the vec4 at the integers `{y}` and `{x}`.
    """

    def get_tap(distance: int) -> float:
        return taps[abs(distance)] if abs(distance) < len(taps) else 0.0

    lines = [
        f"at = clamp(at, vec2({-len(taps)}), size + {len(taps)}.);",
        "vec2 phase = 2. * fract(at), rise = min(phase, 1.), fall = phase - rise, k;",
    ]
    indices = range(len(taps))
    for index in indices:
        offset = index + 1 - len(taps) // 2
        start, middle, end = (get_tap(phase - 2 * offset) for phase in range(3))
        weight = "{} + {} * rise + {} * fall".format(
            *map(format_float, (start, middle - start, end - middle))
        )
        lines += [
            f"k = floor(at) + {offset}.;",
            f"ivec2 i{index} = ivec2(clamp(k, vec2(0), size - 1.));",
            f"vec2 w{index} = ({weight}) * vec2(equal(k, vec2(i{index})));",
        ]
    lines.append("vec4 sum = vec4(0);")
    for row in indices:
        terms = (
            f"w{column}.y * " + texel_format.format(y=f"i{row}.x", x=f"i{column}.y")
            for column in indices
        )
        lines.append(f"sum += w{row}.x * ({' + '.join(terms)});")
    return "\n".join([*lines, "return sum;"])
