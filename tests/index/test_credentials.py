"""Taking credentials out of addresses and of other programs' output."""

from lora_env.credentials import without_login
from lora_env.text import last_lines


def test_an_address_without_its_login_still_works():
    assert without_login("https://me:pw@host.example/a?token=1") == "https://host.example/a?token=1"


def test_a_failed_programs_output_loses_logins_and_tokens():
    output = "cannot fetch https://me:pw@host.example/a?token=abc123\n"
    assert last_lines(output) == ["cannot fetch https://host.example/a?token=hidden"]
