import re
from pathlib import Path

import building
import pytest

DOCS = Path(__file__).parents[1] / "docs"


def test_the_building_example_comes_close_to_the_best_logged_controller(tmp_path):
    costs = building.main(tmp_path, training=("--steps", 1000))
    best, second = sorted(costs[name] for name in building.CONTROLLERS)[:2]
    assert costs["slimdt"] < min(1.2 * best, second, 0.6 * costs["bc"])


def run_page(page, names):
    codes = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    for code in codes:
        exec(code, names)
    return len(codes)


def test_the_manuals_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("training.md", "deployment.md"):  # the last loads what the first trained
        run_page(page, names)
    assert names["result"].mean_return > names["data"].returns.mean()


@pytest.mark.parametrize("page", sorted(path.name for path in (DOCS / "methods").iterdir()))
def test_each_methods_page_runs(page, no_onnx):
    assert run_page(f"methods/{page}", {})


def test_the_maze_example_draws_plans_that_reach_their_goals(tmp_path, no_onnx):
    import maze

    rates = maze.main(tmp_path / "maze.png", steps=30_000, updates=500, episodes=12)
    assert rates["Diffuser"] >= 0.75 and (tmp_path / "maze.png").stat().st_size > 10_000
