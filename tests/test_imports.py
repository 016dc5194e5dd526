"""The tree's shape. `lint-imports` holds the order of the packages, and this that of modules."""

import graphlib

import grimp


def test_the_modules_form_no_circle():
    """Imports inside functions and those for type annotations count too."""
    graph = grimp.build_graph("darknetpy", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "darknetpy.infer.graph" in imports["darknetpy.infer.plan"]
    graphlib.TopologicalSorter(imports).prepare()  # which raises, and names the circle
