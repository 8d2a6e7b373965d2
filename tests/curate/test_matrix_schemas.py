"""The editors' schemas say what the readers do. If this fails after a new key, edit matrices/schemas/."""

import json
from collections import defaultdict

import pytest
from jsonschema import Draft7Validator

from lora_env.curate.lint.kinds import KINDS
from lora_env.matrix.stacks import COLUMNS
from lora_env.tables import Table
from support.driver import CHECKOUT

MATRICES = CHECKOUT / "matrices"
TYPES = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}
RARE = {
    "evidence": """
        [[run]]
        stack = "torch2.6.0-cu124-linux-x86_64"
        row = "0123456789abcdef"
        level = "ran"
        python = "3.11"
        versions = "newest"
        gpu = "A100"
        packages = "torch==2.6.0+cu124"
        passed = ["import"]
        date = "2025-01-01"
    """,
    "stacks": """
        [[stack]]
        torch = "2.6.0"
        flavour = "cu124"
        backends = "cuda"
        platform = "linux-x86_64"
        index = "pypi"
        pythons = "3.11"
        evidence = "documented"
        source = "ours"
    """
    + "".join(f'{column} = "1"\n' for column in COLUMNS),
    "wheels": """
        index = "pytorch/cu124"
        [[release]]
        name = "torch"
        version = "2.6.0+cu124"
        platform = "linux-x86_64"
        source = "the wheel"
        requires = []
        build = {pythons = "3.11", flavour = "cu124", torch = "==2.6.0", libraries = {cu124 = "sm_80"}}
    """,
}
"""Rows of shapes that the shipped matrix need not have."""
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


def schema_of(name):
    return json.loads((MATRICES / "schemas" / f"{name}.json").read_text("utf-8"))


def files_of(kind):
    shipped = [Table.read(path) for pattern in kind.patterns for path in sorted(MATRICES.glob(pattern))]
    return shipped + ([Table.parse(f"format = 1\n{RARE[kind.name]}", "rare")] if kind.name in RARE else [])


class Witness:
    """Watches a reader, and compares each thing that it asks of a table with the schema."""

    def __init__(self, schema):
        self.schema = schema
        self.keys = defaultdict(set)
        self.demanded = defaultdict(set)
        self.nodes = {}
        self.noted = set()

    def differences(self):
        for where, keys in self.keys.items():
            node = self.nodes[where]
            if node.get("additionalProperties") is not False:
                yield f"{where}: the reader refuses other keys"
            for key in sorted(keys ^ set(node.get("properties", ()))):
                yield f"{where}.{key}: only the {'reader' if key in keys else 'schema'} has it"
            for key in sorted(set(node.get("required", ())) - self.demanded[where]):
                yield f"{where}.{key}: only the schema requires it"
        yield from self.noted


class Watched(Table):
    def __init__(self, data, where, node, witness):
        super().__init__(data, where)
        self.node, self.witness = node, witness
        self.demanded = witness.demanded[where]
        self.allowed = None

    def child(self, key):
        node = self.node.get("properties", {}).get(key) or self.node.get("additionalProperties") or {}
        return self.witness.schema["definitions"][node["$ref"].split("/")[-1]] if "$ref" in node else node

    def is_refused(self, key):
        """A reader that two kinds of table share may ask one of them for a key that it cannot have."""
        return self.allowed is not None and key not in self.allowed

    def expect(self, key, kind):
        stated = self.child(key).get("type", [])
        if not self.is_refused(key) and TYPES[kind] not in ([stated] if isinstance(stated, str) else stated):
            self.witness.noted.add(f"{self.where}.{key}: the reader takes {TYPES[kind]}")

    def only(self, *keys):
        self.allowed = keys
        self.witness.keys[self.where].update(keys)
        self.witness.nodes[self.where] = self.node
        return super().only(*keys)

    def _get(self, key, kind, default):
        self.expect(key, kind)
        self.demanded.update([key] if default is None else [])
        return super()._get(key, kind, default)

    def texts(self, key, *, required=False):
        self.expect(key, str)
        self.expect(key, list)
        self.demanded.update([key] if required else [])
        return super().texts(key, required=required)

    def choice(self, key, choices, default=None):
        if set(self.child(key).get("enum", ())) != set(choices):
            self.witness.noted.add(f"{self.where}.{key}: the reader's choices are {', '.join(choices)}")
        return super().choice(key, choices, default)

    def within(self, key, node, table):
        own = self.node.get("properties", {}).get(key, {})
        return Watched(
            table.data, own.get("$ref") or f"{self.where}.{key if own else '*'}", node, self.witness
        )

    def table(self, key):
        return self.within(key, self.child(key), super().table(key))

    def tables(self, key):
        return [self.within(key, self.child(key).get("items", {}), row) for row in super().tables(key)]


def differences(kind, schema):
    witness, files = Witness(schema), files_of(kind)
    read = kind.reader(files)
    for file in files:
        read(Watched(file.data, kind.name, schema, witness))
    assert witness.keys
    return sorted(set(witness.differences()))


@each_kind
def test_a_schema_has_the_keys_types_and_choices_of_its_reader(kind):
    assert differences(kind, schema_of(kind.name)) == []


def test_a_schema_that_falls_behind_is_noticed():
    schema = schema_of("rules")
    rule = schema["properties"]["rule"]["items"]
    rule["properties"]["brokenn"] = rule["properties"].pop("broken")
    rule["properties"]["evidence"]["enum"].pop(0)
    rule["required"].append("fix")
    assert differences(next(kind for kind in KINDS if kind.name == "rules"), schema) == [
        "rules.rule.broken: only the reader has it",
        "rules.rule.broken: the reader takes boolean",
        "rules.rule.brokenn: only the schema has it",
        "rules.rule.evidence: the reader's choices are ran, imported, wheel, documented",
        "rules.rule.fix: only the schema requires it",
    ]


@each_kind
def test_a_schema_passes_the_shipped_files_and_not_a_misspelt_key(kind):
    Draft7Validator.check_schema(schema := schema_of(kind.name))
    validator = Draft7Validator(schema)
    for file in files_of(kind):
        assert [error.message for error in validator.iter_errors(file.data)] == [], file.where
    assert not validator.is_valid({**file.data, "formt": 1})


def test_editors_are_given_the_right_schema_for_every_file():
    given = {
        path: rule.table("schema").text("path")
        for rule in Table.read(CHECKOUT / ".taplo.toml").tables("rule")
        for pattern in rule.texts("include")
        for path in CHECKOUT.glob(pattern.removeprefix("**/"))
    }
    assert set(given) == set(MATRICES.rglob("*.toml"))
    assert given == {
        path: f"matrices/schemas/{kind.name}.json"
        for kind in KINDS
        for pattern in kind.patterns
        for path in MATRICES.glob(pattern)
    }
