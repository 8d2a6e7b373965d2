"""Requirement lists as people write and save them."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lora_env.errors import UsageError
from lora_env.project.requirements import RequirementList

TEXT = "# café\ntorch == 2.5.1  # pinned\n\ndiffusers[torch]>=0.32 ; \\\n  sys_platform == 'linux'\nnumpy"


def read(tmp_path, data):
    (tmp_path / "r.txt").write_bytes(data if isinstance(data, bytes) else data.encode())
    wanted = RequirementList(tmp_path)
    wanted.add_file(tmp_path / "r.txt")
    return wanted


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("cp1252"),
        codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_encodings_and_line_ends(tmp_path, data):
    assert [(line.name, str(line.specifier), line.origin) for line in read(tmp_path, data).lines] == [
        ("torch", "==2.5.1", "r.txt:2"),
        ("diffusers", ">=0.32", "r.txt:4"),
        ("numpy", "", "r.txt:6"),
    ]


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", [TEXT, "numpy", "# only a comment\n"], ids=["list", "one name", "comment"])
def test_utf_16_without_a_byte_order_mark_is_refused_by_name(tmp_path, codec, text):
    with pytest.raises(UsageError, match=r"r\.txt:\d holds NUL bytes, as UTF-16") as raised:
        read(tmp_path, text.encode(codec))
    assert "UTF-8" in raised.value.findings[0].fix


def test_pips_options_are_read(tmp_path):
    wanted = read(
        tmp_path,
        "--pre\n--no-binary=a,B_b --only-binary :all:\n-i https://mirror.example/simple\n"
        "torch==2.5.1 --index-url https://download.pytorch.org/whl/cu124\n",
    )
    assert (wanted.pre, wanted.no_binary, wanted.only_binary) == (True, {"a", "b-b"}, {":all:"})
    assert (wanted.index_url, wanted.flavour.name) == ("https://mirror.example/simple", "cu124")


@pytest.mark.parametrize("text", ["-e ./my lib[gpu]", '-e "./my lib"[gpu]', "--editable=.\\my lib[GPU]"])
def test_local_folders(tmp_path, text):
    (tmp_path / "my lib").mkdir()
    (tmp_path / "my lib" / "setup.py").touch()
    (line,) = read(tmp_path, text).lines
    assert (line.folder, line.editable, line.extras) == (tmp_path / "my lib", True, {"gpu"})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("torch=2.5", "r.txt:2: cannot read 'torch=2.5'"),
        ("-r missing.txt", "names no file"),
        ("-r r.txt", "includes itself"),
        ("-e ./sd-scripts", "git submodule"),
        ("-e", "names no folder"),
        ("--no-such-option", "not supported"),
        ("-i https://me:secret@other.example/simple --bad", "'-i https://other.example"),
        ("git+ext::sh", "git address is not supported"),
        ("git+https://example.com/a.git@--upload-pack=x", "not a branch"),
        ("git+https://example.com/a.git#subdirectory=../b", "outside the project"),
        ("a @ https://example.com/a.whl", "wheel filename"),
        ("a @ https://example.com/b-1-py3-none-any.whl", "one of b, not a"),
        ("ftp://example.com/a.zip", "not supported"),
        ("torch 2.5.1", "not a list of requirements"),
        ("pip install torch", "not a list of requirements"),
        ("see the README for more", "not a list of requirements"),
        ("torch==${NO_SUCH_VERSION}", "NO_SUCH_VERSION is not set"),
        ("--index-url", "has no value"),
        ("-f bob:secret@host/wheels", "'-f host/wheels'"),
        ("six --hash=sha512:aa", "only sha256"),
        ("-r https://example.com/r.txt", "from a URL"),
    ],
)
def test_an_unreadable_line_is_named(tmp_path, text, said):
    with pytest.raises(UsageError) as raised:
        read(tmp_path, f"numpy\n{text}\n")
    assert said in f"{raised.value} {raised.value.findings[0].fix}"


@pytest.mark.parametrize(
    ("text", "read_as"),
    [
        ("a==1+cu118 b >= 2, <3 c[x, y] -U -I", ["a==1+cu118", "b<3,>=2", "c"]),
        ("pip setuptools wheel", ["pip", "setuptools", "wheel"]),
        ('--pre "a>=1" b', ["a>=1", "b"]),
        ("-f https://links.example/all.html c b", ["c", "b"]),
        ("a ; python_version >= '3.10' and os_name != 'a b'", ["a"]),
        ("a==1 --hash=sha256:ab \\\n --hash sha256:cd", ["a==1"]),
        ("A_b@https://h.example/a_b-1.0-py3-none-any.whl ; os_name == 'nt'", ["a-b==1.0"]),
        (
            "https://download.pytorch.org/whl/cu121/torch-2.5.1%2Bcu121-cp310-cp310-win_amd64.whl",
            ["torch==2.5.1+cu121"],
        ),
        ("-e git+https://h.example/r.git@1ffa423#egg=Muon_x[gpu]", ["muon-x"]),
    ],
)
def test_lines_as_trainers_write_them(tmp_path, text, read_as):
    assert [f"{line.name}{line.specifier}" for line in read(tmp_path, text).lines] == read_as


@pytest.mark.parametrize(
    ("text", "url", "ref"),
    [
        ("git+https://me:secret@h.example/r.git/#0.45.5", "https://h.example/r.git", ""),
        ("a @ git+ssh://git@h.example/r.git@feature/x", "ssh://git@h.example/r.git", "feature/x"),
        ("git+git@h.example:us/r.git@v1", "ssh://git@h.example/us/r.git", "v1"),
    ],
)
def test_git_addresses(tmp_path, text, url, ref):
    (line,) = read(tmp_path, text).lines
    assert (line.git.url, line.git.ref) == (url, ref)


@pytest.mark.parametrize("password", ["${PW}", "S3/p@w?x"])
def test_a_password_may_hold_any_character(tmp_path, monkeypatch, password):
    monkeypatch.setenv("PW", "S3/p@w?x")
    wanted = read(
        tmp_path, f"--extra-index-url http://bob:{password}@host:81/simple\ngit+http://host:81/r@v1"
    )
    assert (wanted.sources, wanted.urls[0]) == (
        ["index:http://host:81/simple"],
        "http://bob:S3%2Fp%40w%3Fx@host:81/simple",
    )
    assert (wanted.lines[0].git.url, wanted.lines[0].git.ref) == ("http://host:81/r", "v1")


def test_a_list_that_is_included_many_times_is_read_once(tmp_path):
    for depth in range(30):
        (tmp_path / f"{depth}.txt").write_text(f"-r {depth + 1}.txt\n" * 3)
    (tmp_path / "30.txt").write_text("numpy")
    assert len(read(tmp_path, "-r 0.txt").lines) == 1


@pytest.mark.parametrize(
    "text", ["a\n" * 20_000, "a" * 200_000, "#" * (40 << 20)], ids=["lines", "line", "file"]
)
def test_an_oversized_list_is_refused(tmp_path, text):
    with pytest.raises(UsageError) as raised:
        read(tmp_path, text)
    assert raised.value.findings[0].id == "too-large"


PIECES = st.sampled_from(
    [
        "-r",
        "-e",
        "-c",
        "-i",
        "--hash",
        "--pre",
        "==",
        "git+https://h/r",
        "https://",
        "file:",
        "${A}",
        ".whl",
        "-f",
        *"=;[]./\\#@\"'a1~:\0\n ",
    ]
)


@given(st.lists(PIECES, max_size=12).map("".join))
def test_any_text_is_read_or_refused_with_a_next_step(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp()
    try:
        lines = read(folder, text).lines
    except UsageError as error:
        assert error.findings[0].fix
    else:
        assert all(line.name or line.is_direct for line in lines)
