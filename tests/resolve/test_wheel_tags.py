"""The tags in a wheel's file name are ranked as packaging reads them."""

import pytest
from packaging.tags import parse_tag

from lora_env.platforms import newer_glibc_ranks, tag_ranks
from lora_env.target import PLATFORMS


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_wheels_tags_are_ranked_as_packaging_reads_them(platform):
    ends = ["any", "win_amd64", "WIN_AMD64", "macosx_10_9_x86_64.macosx_11_0_arm64", "musllinux_1_2_x86_64"]
    ends += ["manylinux_2_17_x86_64.manylinux2014_x86_64", "manylinux_2_34_aarch64"]
    tags = [
        f"{start}-{end}" for start in ("py2.py3-none", "cp311-cp311", "cp38-abi3", "pp310-x") for end in ends
    ]
    for ranks in (tag_ranks(platform, "3.11"), newer_glibc_ranks(platform, "3.11")):
        expected = [
            min((ranks[str(t)] for t in parse_tag(tag) if str(t) in ranks), default=None) for tag in tags
        ]
        assert [ranks.of(f"a-1.0-{tag}.whl") for tag in tags] == expected
        assert ranks.of("a-1.0-py3-none-any.tar.gz") is ranks.of("any.whl") is None
