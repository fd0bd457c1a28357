import hashlib
import json

import pytest

from lfnf.encoder import settings
from lfnf.errors import AccessError


def get_options(rates, model="layered", device="auto", **network):
    return settings.get_public_options(
        settings.validate_settings(rates, "fast", device, 7, model, network)
    )


def test_public_options_use_the_keywords_of_pack_and_omit_the_device():
    expected = {"bpp": [0.1, 0.5], "effort": "fast", "model": "layered", "seed": 7}
    assert get_options({"bpp": (0.1, 0.5)}) == expected
    assert get_options({"bpp": [0.1, 0.5]}, device="cpu") == expected


def test_public_options_identify_a_state_dict_by_its_content(tmp_path):
    (path := tmp_path / "weights.pth").write_bytes(b"weights")
    options = get_options({}, "fura", bits=[6, 4], finetune_epochs=0, signet=str(path))
    assert options == json.loads(json.dumps(options))
    assert (options["bits"], options["finetune_epochs"], "width" in options) == ([4, 6], 0, False)
    assert options["signet"] == hashlib.sha256(b"weights").hexdigest()
    with pytest.raises(AccessError, match=r"cannot read missing\.pth"):
        get_options({}, "fura", signet="missing.pth")
