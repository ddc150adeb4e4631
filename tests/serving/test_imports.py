from graphlib import TopologicalSorter

from tests.support.workspaces import ROOT
from tests.test_layout import imports, sources


def test_serving_modules_import_in_no_circle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sources("afterword/serving")
    }
    graph = {name: {found.rpartition(".")[0] for found in imports(path)} & paths.keys() for name, path in paths.items()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("afterword.serving.calls") < order.index("afterword.serving.client")
