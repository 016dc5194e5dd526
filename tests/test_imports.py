"""The tree's shape. `lint-imports` holds the order of the packages, and this that of modules."""

import graphlib
from collections import Counter
from pathlib import Path

import grimp


def test_the_modules_form_no_circle():
    """Imports inside functions and those for type annotations count too."""
    graph = grimp.build_graph("darknetpy", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "darknetpy.infer.graph" in imports["darknetpy.infer.plan"]
    graphlib.TopologicalSorter(imports).prepare()  # which raises, and names the circle


def test_only_the_layers_folder_has_more_than_18_files():
    root = Path(__file__).parents[1]
    counts = Counter(
        path.parent.relative_to(root).as_posix()
        for top in ("benchmarks", "csrc", "darknetpy", "docs", "tests")
        for path in (root / top).rglob("*.*")
        if path.is_file() and "__pycache__" not in path.parts
    )
    assert [folder for folder, count in counts.items() if count > 18] == ["darknetpy/layers"]
