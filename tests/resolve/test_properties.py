"""`lock` succeeds wherever a brute-force search does, and what it writes meets every dependency."""

import itertools
import os
from email import message_from_string

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from lora_env.errors import Refusal
from lora_env.findings import errors_in
from lora_env.index.sources import Sources
from lora_env.input_options import InputOptions
from lora_env.lockfile.format import dumps, loads
from lora_env.matrix.judge import Judge
from lora_env.platforms import applies, tag_ranks
from lora_env.project.choices import gather
from lora_env.project.settings import Settings
from lora_env.resolve.locker import Locker
from lora_env.resolve.request import TargetRequest
from lora_env.target import Target
from support.fake_index import FakeIndex

SHARED_FIXTURES = settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
NAMES = "abcd"
BOUNDS = st.sampled_from(["", "", "==1", "==2", ">=2", "<3", "!=2"])
NEED = st.tuples(st.sampled_from(NAMES), BOUNDS).map("".join)
NEEDS = st.lists(NEED, max_size=3)
UNIVERSES = st.fixed_dictionaries({(name, version): NEEDS for name in NAMES for version in "123"})
LOST_BY_RESOLVELIB = {(name, version): [] for name in NAMES for version in "123"} | {
    ("a", "1"): ["b"],
    ("b", "3"): ["c==1"],
    ("c", "1"): ["b==2"],
    ("b", "2"): ["a>=2"],
}
LINES = st.sampled_from(
    [
        *(
            "torch",
            "torch==2.1.2",
            "torch==2.6.0",
            "torch<2.7",
            "torch>=2.7",
            "accelerate",
            "jax",
            "jax[cuda12]",
        ),
        *(
            "torchvision",
            "torchvision==0.20.1",
            "xformers",
            "xformers==0.0.30",
            "xformers>=0.0.31",
            "triton<3.3",
        ),
        *("numpy", "numpy>=2", "numpy<2", "bitsandbytes", "bitsandbytes==0.44.0", "onnxruntime-gpu"),
    ]
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LORA_ENV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


def target_for(matrix, gpu, driver):
    return Target(
        os="linux", arch="x86_64", python="3.11", backend="cuda", gpus=(matrix.gpus.find(gpu),), driver=driver
    )


def locked(matrix, index, root, lines, gpu="a100", driver=None):
    target = target_for(matrix, gpu, driver)

    def sources():
        mirrors = {"pytorch": f"{index.url}/whl"}
        return Sources(
            matrix.catalog.indexes, index_url=f"{index.url}/simple", mirrors=mirrors, offline=False
        )

    inputs = gather(root, InputOptions(packages=tuple(lines)), Settings())
    with Locker(matrix, sources, lambda text: None) as locker:
        try:
            return locker.lock(TargetRequest(inputs=inputs, target=target)).lock
        except Refusal as refusal:
            assert all(finding.message and finding.fix for finding in refusal.findings)
            return None


def assert_complete(lock, index, lines):
    """Checked from the served metadata, without the resolver."""
    packages = {package.name: package for package in lock.packages}
    queue, seen = [Requirement(line) for line in lines], set()
    for needed in queue:
        package = packages[needed.name]
        assert needed.specifier.contains(package.version)
        for extra in ("", *needed.extras):
            if (needed.name, extra) not in seen:
                seen.add((needed.name, extra))
                metadata = message_from_string(
                    index.folders["simple"][needed.name][package.files[0].name].metadata
                )
                further = map(Requirement, metadata.get_all("Requires-Dist", []))
                queue += [other for other in further if applies(other.marker, lock.target, extra)]
    return {name for name, _ in seen}


@SHARED_FIXTURES
@given(universe=UNIVERSES, lines=st.lists(NEED, min_size=1, max_size=3))
@example(universe=LOST_BY_RESOLVELIB, lines=["a==1"])
def test_a_lock_is_found_exactly_when_one_exists(matrix, server, tmp_path, universe, lines):
    server.clear()
    index = FakeIndex(server)
    universe = {key: [need for need in needs if need[0] != key[0]] for key, needs in universe.items()}
    for (name, version), needs in universe.items():
        index.wheel(name, version, needs)

    def works(pins):
        needs = [*lines, *(need for pin in pins.items() if pin[1] for need in universe[pin])]
        return all(
            pins[need.name] and need.specifier.contains(pins[need.name]) for need in map(Requirement, needs)
        )

    exists = any(
        works(dict(zip(NAMES, pins, strict=True)))
        for pins in itertools.product(["", *"123"], repeat=len(NAMES))
    )
    lock = locked(matrix, index, tmp_path, lines)
    assert (lock is not None) == exists
    if lock:
        assert assert_complete(lock, index, lines) == set(lock.builds)


def has_flawless_solution(judge, index, queue, pins):
    """Try every served version of every needed package, until the judge has no remark on the whole set."""
    if not queue:
        return not judge.findings(pins, whole=True)
    needed, *rest = queue
    for file_name, served in index.folders["simple"].get(needed.name, {}).items():
        if tag_ranks(judge.target.platform, judge.target.python).of(file_name) is None:
            continue
        version = Version(file_name.split("-")[1])
        if version not in needed.specifier or pins.get(needed.name, version) != version:
            continue
        tried = {**pins, needed.name: version}
        extras = needed.extras if needed.name in pins else {"", *needed.extras}
        declared = map(Requirement, message_from_string(served.metadata).get_all("Requires-Dist", []))
        further = [
            one for one in declared if any(applies(one.marker, judge.target, extra) for extra in extras)
        ]
        if not errors_in(judge.findings(tried)) and has_flawless_solution(
            judge, index, [*rest, *further], tried
        ):
            return True
    return False


def test_the_brute_force_search_tells_good_lists_from_bad(pypi, pypi_only):
    judge = Judge(pypi_only, target_for(pypi_only, "a100", None))
    assert has_flawless_solution(judge, pypi, [Requirement("torch"), Requirement("xformers")], {})
    mismatched = [Requirement("torch==2.6.0"), Requirement("torchvision==0.20.1")]
    assert not has_flawless_solution(judge, pypi, mismatched, {})


@pytest.mark.slow
@SHARED_FIXTURES
@given(
    lines=st.lists(LINES, min_size=1, max_size=4),
    gpu=st.sampled_from(["a100", "v100", "GTX 1080", "4090", "5090"]),
    driver=st.sampled_from([None, "535.104", "580.95"]),
)
@example(lines=["torch", "xformers"], gpu="a100", driver=None)
def test_a_list_that_can_work_on_the_gpu_is_locked(matrix, pypi, tmp_path, pypi_only, lines, gpu, driver):
    lock = locked(pypi_only, pypi, tmp_path, lines, gpu, driver)
    if lock is None:
        judge = Judge(pypi_only, target_for(pypi_only, gpu, driver))
        assert not has_flawless_solution(judge, pypi, [Requirement(line) for line in lines], {})
    else:
        assert errors_in(Judge(matrix, lock.target).findings(lock.builds, whole=True)) == []
        assert assert_complete(lock, pypi, lines) <= set(lock.builds)
        assert loads(dumps(lock), "a lock") == lock


@pytest.fixture
def pypi_only(matrix, pypi):
    """The shipped matrix, cut down to the stacks whose torch the fake index has."""
    served = {name.split("-")[1] for name in pypi.folders["simple"]["torch"]}

    class Narrowed(type(matrix)):
        def stacks(self, platform):
            return [s for s in super().stacks(platform) if s.index == "pypi" and str(s.torch) in served]

    return Narrowed(matrix.folders)
