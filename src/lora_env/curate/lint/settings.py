"""Faults in the small tables: the catalog, ZLUDA's releases and the default targets."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lora_env.curate.lint import shapes
from lora_env.curate.lint.collecting_table import CITE
from lora_env.curate.lint.faults import CONTRADICTION, MALFORMED, NO_SOURCE, Fault
from lora_env.curate.lint.reading import Reading
from lora_env.distributions.binaries.readers import READERS
from lora_env.machine.targets import NO_GPU
from lora_env.matrix.flavours import flavour_in
from lora_env.target import OSES

_FAMILIES = ("cuda", "rocm", "xpu", "mps", "cpu")
_VENDORS = ("nvidia", "amd", "intel", "apple")


def check_catalog(reading: Reading) -> Iterator[Fault]:
    for file in reading.files["catalog"]:
        for part, key, choices in (
            ("packages", "reader", tuple(READERS)),
            ("backends", "family", _FAMILIES),
            ("backends", "vendor", _VENDORS),
            ("backends", "os", OSES),
        ):
            for name in (table := file.table.table(part)).data:
                for value in sorted(set(table.table(name).texts(key)) - set(choices)):
                    fix = f"Use one of {', '.join(choices)}."
                    yield file.place.inside(part, name).fault(MALFORMED, key, f"holds {value!r}", fix)
        for name in (packages := file.table.table("packages")).data:
            if fault := packages.table(name).text("fault", ""):
                yield from shapes.finding_id(file.place.inside("packages", name), "fault", fault)
            if re.search(r"[A-Z_.]", name):
                fix = "Write the name in lower case, with hyphens."
                yield file.place.inside("packages").fault(MALFORMED, name, "is never looked up", fix)
        for name in (backends := file.table.table("backends")).data:
            for label in backends.table(name).texts("flavours"):
                if not flavour_in(label):
                    place = file.place.inside("backends", name)
                    yield place.fault(MALFORMED, "flavours", f"holds {label!r}", "Write each like cu118.")
        for name in (indexes := file.table.table("indexes")).data:
            place = file.place.inside("indexes", name)
            if not re.match(r"https?://", indexes.table(name).text("url")):
                yield place.fault(MALFORMED, "url", "is not an address", "Begin it with https://.")
            if "source" not in indexes.table(name):
                yield place.fault(NO_SOURCE, "source", "is missing", CITE)
        drivers, place = file.table.table("drivers"), file.place.inside("drivers")
        if "cuda" in drivers and "source" not in drivers:
            yield place.fault(NO_SOURCE, "source", "is missing", CITE)
        if "assume-cuda" in drivers and not reading.catalog.assumed_driver("linux")[1]:
            fix = "Name a major of `drivers.cuda`."
            yield place.fault(CONTRADICTION, "assume-cuda", "names a CUDA that has no driver", fix)


def check_zluda(reading: Reading) -> Iterator[Fault]:
    yield from reading.duplicates("zluda", "version", lambda release: f"ZLUDA {release.version}")
    yield from reading.duplicates("zluda", "commit", lambda release: release.commit)
    for file in reading.files["zluda"]:
        if set(re.findall(r"\{[^{}]*\}", file.table.text("url"))) != {"{commit}", "{asset}"}:
            fix = "Put {commit} and {asset} in it, and no other braces."
            yield file.place.fault(MALFORMED, "url", "cannot be filled in", fix)
    for row in reading.rows["zluda"]:
        if not row.value.assets:
            yield row.place.fault(MALFORMED, "assets", "names no file", "List the release's .zip files.")


def check_presets(reading: Reading) -> Iterator[Fault]:
    for row in reading.rows["presets"] if "gpus" not in reading.damaged else ():
        for name in row.value.gpus:
            if name != NO_GPU and not reading.gpus.match(name):
                fix = "Use a name that `lora-env matrix gpus` shows."
                yield row.place.fault(CONTRADICTION, "gpu", f"holds {name!r}, which is no one GPU", fix)
