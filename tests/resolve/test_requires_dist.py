"""Lines of `Requires-Dist` are read as packaging reads them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from lora_env.distributions.metadata import repair_specifiers
from lora_env.platforms import holds_on
from lora_env.resolve.solver.requires_dist import Dependency, dependency_in
from lora_env.target import PLATFORMS

NAMES = ["a", "A_b.c", "a-", "a[x]", "a [x, Y_z]", "a @ https://example.invalid/a;b.whl ", ""]
BOUNDS = [
    "",
    ">=1",
    " >= 1.0, <2",
    "==1.*",
    ">=3.6.*",
    "~=1",
    "=1",
    "!1",
    "==1.",
    ">1,",
    "<2 ",
    "(>=1)",
    "==1rc1",
]
MARKERS = [
    *("", ";", '; extra == "x"', ";extra=='Y_z'", "; 'x' == extra", '; extra != "x"', "; os_name == 'nt'"),
    *('; extra == "x" or os_name == "posix"', '; python_version < "3.12" and extra == "x"'),
]


@settings(max_examples=600)
@given(*map(st.sampled_from, (NAMES, BOUNDS, MARKERS, ["", "x", "y-z"], PLATFORMS)))
def test_a_dependency_is_read_as_packaging_reads_it(name, bounds, marker, extra, platform):
    text = name + bounds + marker
    try:
        found = dependency_in(text, extra, platform, "3.11")
    except InvalidRequirement:
        with pytest.raises(InvalidRequirement):
            Requirement(repair_specifiers(text))
        return
    try:
        whole = Requirement(repair_specifiers(text))
    except InvalidRequirement:
        assert found is None  # A line that does not apply may be malformed.
        return
    with_it, without = (holds_on(whole.marker, platform, "3.11", one) for one in (extra, ""))
    extras = tuple(map(canonicalize_name, whole.extras))
    expected = Dependency(canonicalize_name(whole.name), whole.specifier, extras, whole.url)
    assert found == (expected if with_it and not (extra and without) else None)


@pytest.mark.parametrize(
    "text",
    ['a>=1.0-bad-; extra == "dev"', "a; extra == dev", 'a @ git+https://example.invalid/a; extra == "dev"'],
)
def test_a_malformed_line_is_an_error_only_where_it_applies(text):
    assert dependency_in(text, "", "linux-x86_64", "3.11") is None
    with pytest.raises(InvalidRequirement):
        dependency_in(text, "dev", "linux-x86_64", "3.11")
