import re

from gaussviz.storage import ROOT


def test_the_python_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference.md").read_text(encoding="utf-8"), re.S)
    names = {}
    exec(example, names)
    assert names["proof"].label.tolist() == [7, 2, 1, 0, 4, 1, 4, 9]
    assert names["harmful"].shape == names["images"].shape
