import re
from pathlib import Path

import building

DOCS = Path(__file__).parents[1] / "docs"


def test_the_building_example_comes_close_to_the_best_logged_controller(tmp_path):
    costs = building.main(tmp_path, training=("--steps", 1000))
    best, second = sorted(costs[name] for name in building.CONTROLLERS)[:2]
    assert costs["slimdt"] < min(1.2 * best, second, 0.6 * costs["bc"])


def test_the_manuals_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("training", "slimdt", "deployment"):  # the last loads what the first trained
        for code in re.findall(
            r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL
        ):
            exec(code, names)
    assert names["result"].mean_return > names["data"].returns.mean()
