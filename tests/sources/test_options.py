import numpy as np
import pytest

import lfnf
from lfnf import errors
from lfnf.sources.options import OPTION_NAMES, Options
from tests.sources.patterns import create_pattern


@pytest.mark.parametrize(
    "options",
    [
        {"views": (6, 1)},
        {"crop": np.s_[:9, :]},
        {"crop": np.s_[3:3, :]},
        {"scale": 2},
        {"order": "spiral"},
        {"layout": "quilt"},
        {"dataset": "LF"},
    ],
    ids=str,
)
def test_invalid_or_inapplicable_option_is_rejected(options):
    with pytest.raises(errors.ArgumentError, match=next(iter(options))):
        lfnf.read(create_pattern(5, 4), **options)


def test_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'gird'"):
        lfnf.read(create_pattern(2, 2), gird=(2, 2))


def test_every_read_option_is_validated():
    assert set(vars(Options())) == set(OPTION_NAMES)
