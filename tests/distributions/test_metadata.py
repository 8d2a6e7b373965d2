"""Reading METADATA and PKG-INFO files."""

import pytest
from packaging.metadata import parse_email

from lora_env.distributions.metadata import Metadata, headers_of, parse_metadata

TEXT = """\
Metadata-Version: 2.4
name: My_Package
Version: 1.0
License: First line
 \n        Requires-Dist: part-of-the-licence
Requires-Python: >=3.9
Requires-Dist: numpy
Requires-Dist: scipy >=1 ;
\textra == 'Fast_Math'
Provides-Extra: Fast_Math

Requires-Dist: part-of-the-description
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_headers_are_unfolded_and_the_description_is_ignored(line_end):
    text = TEXT.replace("\n", line_end)
    requires = ("numpy", "scipy >=1 ; extra == 'Fast_Math'")
    assert parse_metadata(text) == Metadata("my-package", "1.0", requires, ">=3.9", ("fast-math",))
    whole = parse_email(text)[0]
    del whole["description"]
    assert parse_email(headers_of(text))[0] == whole


def test_the_first_value_of_a_repeated_field_counts():
    metadata = parse_metadata("Name: a\nVersion: 1\nVersion: 2\nRequires-Python: >=3\nRequires-Python: <3")
    assert (metadata.version, metadata.requires_python) == ("1", ">=3")


@pytest.mark.parametrize(
    ("headers", "is_static"),
    [
        ("", False),
        ("Metadata-Version: 2.1", False),
        ("Metadata-Version: 2.2\nDynamic: Summary", True),
        ("Metadata-Version: 2.2\nDynamic: Requires-Dist", False),
    ],
)
def test_dependencies_are_final_only_if_the_format_can_promise_it(headers, is_static):
    assert parse_metadata(f"Name: a\nVersion: 1\n{headers}").static is is_static
