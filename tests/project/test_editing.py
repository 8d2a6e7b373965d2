"""Editing a list changes the requirement that is meant, and no other byte."""

import pytest

from lora_env.errors import UsageError
from lora_env.project.editing import Addition, PipListEditor, TomlListEditor, is_same_package
from lora_env.project.list_file import without_edit


def edited(folder, data, *, add=None, remove=None, name="requirements.txt"):
    path = folder / name
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    is_toml = name.endswith(".toml")
    editor = (
        TomlListEditor(path, folder, ("project", "dependencies")) if is_toml else PipListEditor(path, folder)
    )
    if add:
        Addition.typed(add, folder).put_into([editor], frees=False)
    else:
        line = Addition.typed(remove, folder).line
        editor.rewrite(lambda text, old: "" if is_same_package(line, old) else None)
    return editor.encoded() if isinstance(data, bytes) else editor.encoded().decode()


@pytest.mark.parametrize(
    ("before", "add", "after"),
    [
        ("# top\na==1  # why\n\nb", "c>=2", "# top\na==1  # why\n\nb\nc>=2\n"),
        ("# top\na == 1  # why\nb\n", "A==2", "# top\nA==2  # why\nb\n"),
        ("a==1\n", "a", "a==1\n"),
        ("# a==1\nab==1\n", "a==2", "# a==1\nab==1\na==2\n"),
        ("a[x]==1; os_name == 'nt'\n", "a==2", 'a[x]==2; os_name == "nt"\n'),
        (
            "a==1; os_name == 'nt'\n",
            "a==2; os_name != 'nt'",
            "a==1; os_name == 'nt'\na==2; os_name != 'nt'\n",
        ),
        ("a==1 b==1 -f wheels\n", "b==2", "a==1 b==2 -f wheels\n"),
        ("a==1 \\\n    --hash=sha256:00 \\\n    --hash=sha256:11\nb\n", "a==2", "a==2\nb\n"),
        ("a==1\\\n    --hash=sha256:00\nb\n", "a==2", "a==2\nb\n"),
        ("a \\\n", "b", "a \\\n\nb\n"),
    ],
)
def test_adding(tmp_path, before, add, after):
    assert edited(tmp_path, before, add=add) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# top\nMy_Pkg==1  # why\nb\n", "# top\nb\n"),
        ("my-pkg==1 \\\n  --hash=sha256:00\nb\n", "b\n"),
        ("my-pkg==1 b==2 -f wheels  # both\n", "b==2 -f wheels  # both\n"),
        ("my-pkg==1 -f wheels\n", "-f wheels\n"),
        ("my-pkg==1; os_name == 'nt'\nb\nmy-pkg==2; os_name != 'nt'", "b\n"),
        ("-e git+https://example.invalid/x#egg=my-pkg\nb\n", "b\n"),
    ],
)
def test_removing(tmp_path, before, after):
    assert edited(tmp_path, before, remove="my.pkg") == after


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_encoding_and_the_line_ends_stay(tmp_path, codec, end):
    def saved(*lines):
        return ("\ufeff" * (codec != "cp1252") + "".join(line + end for line in lines)).encode(codec)

    before = saved("a==1", "# café")
    assert edited(tmp_path, before, add="b") == saved("a==1", "# café", "b")
    assert edited(tmp_path, before, add="a==2") == saved("a==2", "# café")
    assert edited(tmp_path, before, remove="a") == saved("# café")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_pyproject_keeps_its_comments_and_layout(tmp_path, end):
    def project(*lines):
        return end.join(["[project]  # ours", "dependencies = [", "  # the core", *lines, "]", ""])

    before = project('  "a==1",  # why', '  "b",')
    assert edited(tmp_path, before, add="c", name="p.toml") == project('  "a==1",  # why', '  "b",', '  "c",')
    assert edited(tmp_path, before, add="a==2", name="p.toml") == project('  "a==2",  # why', '  "b",')
    assert edited(tmp_path, before, remove="b", name="p.toml") == project('  "a==1",  # why')
    with pytest.raises(UsageError, match="cannot hold"):
        edited(tmp_path, before, add="a==2 --no-deps", name="p.toml")


@pytest.mark.parametrize("text", ["", "a\nb", "a b", "a # note", "--no-index", "-r other.txt", "a==", "a \\"])
def test_an_argument_is_one_requirement(tmp_path, text):
    (tmp_path / "other.txt").write_text("a\n")
    with pytest.raises(UsageError):
        Addition.typed(text, tmp_path)


@pytest.mark.parametrize(
    ("before", "after", "current", "merged"),
    [
        (b"a\n", b"a\nb\n", b"# mine\na\nb\nc\n", b"# mine\na\nc\n"),
        (b"a==1\nz\n", b"a==2\nz\n", b"c\na==2\nz\n", b"c\na==1\nz\n"),
        (b"a\nb\n", b"a\n", b"c\r\na", b"c\r\na\r\nb\r\n"),
        (b"a\n", b"a\nb\n", b"a\nb==3\n", None),
    ],
)
def test_taking_an_edit_out_of_a_list_that_was_edited_again(before, after, current, merged):
    assert without_edit(current, before, after) == merged
