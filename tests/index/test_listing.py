"""A page that is grouped without being parsed has the releases that packaging finds in its file names."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from lora_env.index.listing import Listing, PageBuffer, grouped

NAMES = [
    f"{project}-{version}{ending}"
    for project in ("a_b", "A.B", "other")
    for version in ("1.0", "1.0.0", "1.0.1", "1.0rc1", "1.0+cpu", "1!0.1", "10")
    for ending in ("-py3-none-any.whl", "-2-cp311-cp311-win_amd64.whl", ".tar.gz", ".zip")
]


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(NAMES), unique=True))
def test_files_are_grouped_by_the_version_that_packaging_reads(names):
    expected = {}
    for name in sorted(names):
        project, version, *_ = (parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename)(name)
        if project == "a-b":
            expected.setdefault(version, []).append(name)
    body = json.dumps({"files": [{"filename": name, "url": f"/{name}"} for name in names]}).encode()
    page, groups = grouped(body, "json", "https://index.example/a-b/", "a-b")
    releases = Listing(page, PageBuffer().put(groups)).releases("a-b", "pypi")
    actual = [(r.version, sorted(file.name for file in (*r.wheels, *r.sdists))) for r in releases]
    assert actual == sorted(expected.items(), reverse=True)
