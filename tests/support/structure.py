"""Checks on the shape of a tree of Python files. Each returns its faults as sentences, or an empty list."""

import ast
import graphlib
from collections import defaultdict
from dataclasses import dataclass
from importlib.util import resolve_name


@dataclass(frozen=True)
class Import:
    """One imported module or name. Imports inside functions and under TYPE_CHECKING count as any other."""

    importer: str
    module: str
    name: str = ""
    """The name taken from `module`, or nothing if the module itself is imported."""

    def __str__(self):
        return f"{self.importer} imports {self.module}.{self.name}".rstrip(".")


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def _is_private(name):
    return name.startswith("_") and not name.endswith("__")


def _cycles_in(graph):
    """Return cycles of the graph, by finding one and cutting an edge of it until none is left."""
    cycles = []
    while True:
        try:
            graphlib.TopologicalSorter({node: sorted(graph[node]) for node in sorted(graph)}).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            cycles.append(" -> ".join(cycle))
            graph[cycle[0]].remove(cycle[1])
        else:
            return cycles


class Tree:
    """The parsed modules under one folder, by their dotted names, which start with the folder's name."""

    def __init__(self, folder):
        self.root = folder.name
        self.modules, self._packages = {}, {}
        for path in sorted(folder.rglob("*.py")):
            parts = path.relative_to(folder.parent).with_suffix("").parts
            module = ".".join(parts).removesuffix(".__init__")
            self.modules[module] = ast.parse(path.read_text("utf-8"))
            self._packages[module] = ".".join(parts[:-1])
        self.nodes = [(module, node) for module, tree in self.modules.items() for node in ast.walk(tree)]
        self.imports = [found for module, node in self.nodes for found in self._imports_in(module, node)]
        self.own_imports = [found for found in self.imports if is_within(found.module, self.root)]

    def _imports_in(self, importer, node):
        if isinstance(node, ast.Import):
            yield from (Import(importer, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), self._packages[importer])
            for alias in node.names:
                whole = f"{module}.{alias.name}"
                yield (
                    Import(importer, whole) if whole in self.modules else Import(importer, module, alias.name)
                )

    def _part(self, module):
        """Return the package or module directly under the root that holds `module`."""
        return [*module.split("."), "__init__"][1]

    def layer_faults(self, layers):
        """Find imports of a higher layer, or of another part of the same layer, and packages with no layer.

        `layers` starts with the highest. The modules directly under the root that it does not name are the
        lowest layer, and may import each other.
        """
        depths = {part: depth for depth, layer in enumerate(layers) for part in layer}
        packages = {self._part(package) for package in self._packages.values() if package != self.root}
        faults = [f"{package} has no layer" for package in sorted(packages - depths.keys())]
        for found in self.own_imports:
            importer, imported = self._part(found.importer), self._part(found.module)
            if importer != imported and depths.get(imported, len(layers) + 1) <= depths.get(
                importer, len(layers)
            ):
                faults.append(str(found))
        return faults

    def module_cycles(self):
        graph = defaultdict(set)
        for found in self.own_imports:
            graph[found.importer].add(found.module)
        return _cycles_in(graph)

    def package_cycles(self):
        """Find cycles among the children of any package, where a subpackage counts as one child.

        A package's own modules are children too, so a module that both uses a subpackage and is used by it
        makes a cycle.
        """
        graph = defaultdict(set)
        for found in self.own_imports:
            importer, imported = found.importer.split("."), found.module.split(".")
            differing = (
                n for n, pair in enumerate(zip(importer, imported, strict=False), 1) if len(set(pair)) > 1
            )
            if length := next(differing, 0):
                graph[".".join(importer[:length])].add(".".join(imported[:length]))
        return _cycles_in(graph)

    def private_imports(self):
        """Find uses of another module's `_name`, whether it is imported or reached through the module."""
        faults = [str(found) for found in self.own_imports if _is_private(found.name)]
        imported = {(f.importer, f.module.rpartition(".")[2]) for f in self.own_imports if not f.name}
        return faults + [
            f"{module} uses {ast.unparse(node)}"
            for module, node in self.nodes
            if isinstance(node, ast.Attribute)
            and _is_private(node.attr)
            and (module, ast.unparse(node.value).rpartition(".")[2]) in imported
        ]

    def imports_of(self, *packages, inside="", outside=""):
        """Find imports of these packages by the modules `inside` one package and `outside` another."""
        return [
            str(found)
            for found in self.imports
            if any(is_within(found.module, package) for package in packages)
            and is_within(found.importer, inside or self.root)
            and not is_within(found.importer, outside)
        ]

    def uses_of(self, *names, inside=""):
        """Find uses of built-ins such as `print`, and of library functions such as `gc.freeze`."""
        uses = [(found.importer, f"{found.module}.{found.name}") for found in self.imports]
        uses += [
            (m, ast.unparse(node)) for m, node in self.nodes if isinstance(node, ast.Name | ast.Attribute)
        ]
        return [
            f"{module} uses {name}"
            for module, name in uses
            if name in names and is_within(module, inside or self.root)
        ]

    def imports_of_tests(self):
        return [
            str(found)
            for found in self.imports
            if any(part.startswith("test_") or part == "conftest" for part in found.module.split("."))
        ]

    def missing_docstrings(self):
        """Find the modules, and the public classes at any depth, that have no docstring."""
        faults = [module for module, tree in self.modules.items() if not ast.get_docstring(tree)]
        return faults + [
            f"{module}.{node.name}"
            for module, node in self.nodes
            if isinstance(node, ast.ClassDef) and not _is_private(node.name) and not ast.get_docstring(node)
        ]
