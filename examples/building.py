"""From an untidy log of a heated building to a controller in one ONNX file.

Run it with: python examples/building.py FOLDER [SEED]
"""

import shlex
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from run_onnx import OnnxController

from seqrl.cli import main as seqrl

STEPS_A_DAY = 48
READING = shlex.split(
    "--continuing --time-column time --action-columns heater --cost-column cost "
    "--observation-columns indoor,outdoor,sun,price,occupied,hour"
)


class Building:
    """One room. Each half hour costs the power bought, and discomfort while people are in."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.step_count, self.indoor, self.spell, self.clouds = 0, 19.0, 0.0, 0.5

    def observe(self):
        hour = self.step_count % STEPS_A_DAY / 2
        return {
            "indoor": self.indoor,
            "outdoor": 4 + self.spell - 4 * np.cos((hour - 3) * np.pi / 12),
            "sun": max(0.0, -np.cos(hour * np.pi / 12)) * (1 - self.clouds),
            "price": 0.35 if 16 <= hour < 21 else 0.15,
            "occupied": float(7 <= hour < 19),
            "hour": hour,
        }

    def step(self, heater):
        """`heater` runs from 0 to 100 percent of 6 kW. Returns the cost."""
        now = self.observe()
        self.indoor += 0.04 * (now["outdoor"] - self.indoor) + 0.018 * heater + 0.5 * now["sun"]
        self.indoor += self.rng.normal(0, 0.05)
        self.spell = 0.997 * self.spell + self.rng.normal(0, 0.35)  # cold and mild spells of days
        self.clouds = np.clip(self.clouds + self.rng.normal(0, 0.05), 0, 1)
        self.step_count += 1
        discomfort = now["occupied"] * max(0.0, abs(self.indoor - 21) - 0.5)
        return now["price"] * 0.03 * heater + 0.5 * discomfort


def towards(setpoint, now):
    return 2.2 * (setpoint - now["outdoor"]) + 40 * (setpoint - now["indoor"])


CONTROLLERS = {
    "thermostat": lambda now: 100.0 * (now["indoor"] < 21),
    "always warm": lambda now: towards(22.5, now),
    "frugal": lambda now: towards(19, now),
    "late timer": lambda now: towards(21 if 8 <= now["hour"] < 22 else 14, now),
    "night setback": lambda now: towards(21 if 3 <= now["hour"] < 19 else 15, now),
}


def write_log(path, seed, days=360):
    """Controllers take turns by the day, and the logger fails now and then."""
    building, rng, lines = Building(seed), np.random.default_rng([seed, 1]), []
    for step in range(days * STEPS_A_DAY):
        if step % STEPS_A_DAY == 0:
            name = rng.choice(list(CONTROLLERS))
        now = building.observe()
        heater = np.clip(CONTROLLERS[name](now) + rng.normal(0, 5), 0, 100)
        values = [*now.values(), heater, building.step(heater)]
        time = datetime(2024, 1, 1) + timedelta(minutes=30 * step)
        if step % 4000 < 3980:
            lines.append(";".join([f"{time:%d.%m.%Y %H:%M}", *(f"{x:.3f}" for x in values), name]))
    header = "Time; Indoor;Outdoor;Sun;Price;Occupied;Hour;Heater ;Cost;Mode"
    text = "\r\n".join(["Plant room export", "", header, *reversed(lines), "", ""])
    path.write_bytes(text.encode("utf-8-sig"))


def daily_cost(controller, seed, days=120):
    building = Building(seed)
    heaters = (np.clip(controller(building.observe()), 0, 100) for _ in range(days * STEPS_A_DAY))
    return sum(map(building.step, heaters)) / days


def run(*words):
    print("$ seqrl", shlex.join(map(str, words)), flush=True)
    if status := seqrl([str(word) for word in words]):
        raise SystemExit(status)


def main(folder, seed=0, training=()):
    """The daily cost of each logged and each learned controller, on weather not in the log."""
    folder.mkdir(parents=True, exist_ok=True)
    write_log(log := folder / "building.csv", seed)
    run("inspect", log, *READING)
    controllers = dict(CONTROLLERS)
    for method in ("slimdt", "bc"):
        out, file = folder / method, folder / f"{method}.onnx"
        run("train", log, *READING, "--method", method, "--seed", seed, "--out", out, *training)
        run("export", out, file)
        deployed = OnnxController(file)
        controllers[method] = lambda now, deployed=deployed: deployed.act(now)[0][0]
    return {name: daily_cost(controller, 1000 + seed) for name, controller in controllers.items()}


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    costs = main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
    print("\nDaily cost on unseen weather")
    for name, cost in sorted(costs.items(), key=lambda item: item[1]):
        print(f"  {name:14} {cost:6.2f}")
