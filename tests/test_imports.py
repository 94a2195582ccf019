import importlib
from graphlib import TopologicalSorter

import grimp


def test_every_module_can_be_imported():
    """Some are imported only inside the function that needs them."""
    for module in grimp.build_graph("knowclust", cache_dir=None).modules - {"knowclust.__main__"}:
        assert importlib.import_module(module).__name__ == module


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count, and so do those made for typing. A failure lists the circle."""
    graph = grimp.build_graph("knowclust", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("knowclust.grammar.parser") < order.index("knowclust.problem")
