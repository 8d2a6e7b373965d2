"""Large inputs cost no more than their size."""

import tracemalloc

from lora_env.project.local import folder_paths, source_digest
from lora_env.project.pip_syntax import logical_lines


def test_blank_lines_take_no_memory():
    text = "\n" * 4_000_000 + "torch \\\n  ==2.5.1 \\\n\n# note \\\nnumpy \\"
    tracemalloc.start()
    try:
        assert list(logical_lines(text)) == [(4_000_001, "torch ==2.5.1"), (4_000_005, "numpy")]
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


def test_a_long_word_in_a_build_file_is_searched_once(tmp_path):
    """Searching this word from each of its letters would take hours."""
    (tmp_path / "setup.py").write_text(f"blob = '{'a' * 2_000_000}'; open('lists/base.txt')")
    assert tmp_path / "lists" / "base.txt" in folder_paths(tmp_path)


def test_only_code_and_the_files_of_packages_count_as_a_projects_source(tmp_path):
    counts = {}
    for name in (
        "src/p/__init__.py",
        "src/p/data/x.json",
        "k.cu",
        "data/1.png",
        "build/lib/p.py",
        ".git/x.py",
    ):
        before = source_digest(tmp_path)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
        counts[name] = source_digest(tmp_path) != before
    assert [name for name in counts if counts[name]] == ["src/p/__init__.py", "src/p/data/x.json", "k.cu"]
