import building


def test_the_building_example_comes_close_to_the_best_logged_controller(tmp_path):
    costs = building.main(tmp_path, training=("--steps", 1000))
    best, second = sorted(costs[name] for name in building.CONTROLLERS)[:2]
    assert costs["slimdt"] < min(1.2 * best, second, 0.6 * costs["bc"])


def test_the_maze_example_draws_plans_that_reach_their_goals(tmp_path, no_onnx):
    import maze

    rates = maze.main(tmp_path / "maze.png", steps=30_000, updates=500, episodes=12)
    assert rates["Diffuser"] >= 0.75 and (tmp_path / "maze.png").stat().st_size > 10_000
