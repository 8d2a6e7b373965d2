"""Sample files that several test modules use."""

PYPROJECT = """
[project]
name = "trainer"
requires-python = ">=3.10,<3.12"
dependencies = ["base", "library"]

[project.optional-dependencies]
gui = ["web"]
all = ["trainer[gui]"]
cu124 = ["torch"]
cu126 = ["torch"]

[dependency-groups]
lint = ["linter"]
dev = [{ include-group = "lint" }]

[tool.uv]
constraint-dependencies = ["base<2"]
index = [
    { name = "a", url = "https://download.pytorch.org/whl/cu124", explicit = true },
    { name = "b", url = "https://download.pytorch.org/whl/cu126", explicit = true },
]

[tool.uv.sources]
library = { path = "sub" }
torch = [{ index = "a", extra = "cu124", marker = "os_name == 'posix'" }, { index = "b", extra = "cu126" }]
"""
