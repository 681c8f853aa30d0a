"""Flags and output that several commands share."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from seqrl.cli.data_options import add_data_arguments, table_options
from seqrl.cli.setting_options import settings
from seqrl.errors import SeqrlError
from seqrl.files import user_path

if TYPE_CHECKING:
    from seqrl.data.dataset import Dataset
    from seqrl.data.rereading import Log

Outcome = tuple[dict[str, Any], str]  # what --json prints, and what a person reads


def add_target_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target-return",
        type=float,
        metavar="R",
        help="total reward to aim for in an episode (default: the best that the data supports)",
    )
    parser.add_argument(
        "--target-reward",
        type=float,
        metavar="R",
        help="for a task that never ends: reward per step to aim for",
    )
    add = parser.add_argument
    about = "steps in which to earn the target (default: the time limit; for udrl, from the data)"
    add("--horizon", type=int, metavar="N", help=about)
    about = "the state to reach, such as 1.5,-2 or x=1.5,y=-2 (default: the environment's goal)"
    add("--goal", type=_goal, metavar="VALUES", help=about)
    add_data_arguments(parser, "--demonstration", about="For gdt, imitate this episode.")
    add("--demonstration-episode", type=int, metavar="N", help="which one, if DATA has several")
    add("--skills", metavar="NAMES", help="for decision-diffuser: such as 'fast,not high'")
    add("--task", metavar="NAME", help="which of several tasks (default: the one that fits)")


def _goal(text: str) -> list[Any] | dict[str, Any]:
    def value(item: str) -> Any:
        with suppress(ValueError):
            return float(item)
        return {"true": True, "false": False}.get(item.strip().lower(), item.strip())

    items = text.strip().strip("[]()").split(",")
    if "=" not in text:
        return [value(item) for item in items]
    return {name: value(x) for name, _, x in (item.rpartition("=") for item in items)}


def log_of(args: Namespace, sources: list[str]) -> "Log":
    """Those files with the table flags that were given, to be read as a policy's data was."""
    from seqrl.data.rereading import Log

    return Log(sources[0] if len(sources) == 1 else sources, table_options(args))


def _demonstration(args: Namespace) -> "Dataset":
    from seqrl.data.rereading import check_reading
    from seqrl.policy.policy import load_policy

    if not args.run:
        raise SeqrlError(
            "Random actions imitate nothing. Give a RUN, or leave out --demonstration."
        )
    task, index = load_policy(args.run).for_task(args.task).task, args.demonstration_episode
    check_reading(data := log_of(args, args.demonstration).like(task), task)
    return data if index is None else data.episode(index)


def targets(args: Namespace) -> dict[str, Any]:
    names = ("target_return", "target_reward", "horizon", "goal", "skills", "task")
    wishes, index = {name: getattr(args, name) for name in names}, args.demonstration_episode
    if args.demonstration:
        return wishes | {"demonstration": _demonstration(args)}
    if index is not None:
        raise SeqrlError("--demonstration-episode needs --demonstration DATA.")
    if (given := [*table_options(args)]) and not any(vars(args).get(x) for x in ("data", "prompt")):
        raise SeqrlError(f"--{given[0].replace('_', '-')} needs --demonstration DATA.")
    return wishes


def add_play_arguments(parser: ArgumentParser, episodes: int, env_required: bool = True) -> None:
    add = parser.add_argument
    add("--env", required=env_required, metavar="ID", help="a Gymnasium id, such as Hopper-v4")
    add("--episodes", type=int, default=episodes, metavar="N", help=f"default: {episodes}")
    add("--seed", type=int, default=0, metavar="N", help="episode i has seed N + i (default: 0)")
    add("--max-steps", type=int, metavar="N", help="step cap (default: the time limit)")


def play_options(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("episodes", "seed", "max_steps")}


def remembered(args: Namespace, run: str, kind: str, result: dict[str, Any]) -> dict[str, Any]:
    """`result`, after keeping it in the run's folder for `seqrl report`."""
    from seqrl.training.history import remember

    changed = ", ".join(f"{name} {value}" for name, value in settings(args).items())
    note = {"default_request": False, "changed": changed} if changed and kind != "train" else {}
    remember(user_path(run), kind, args.line, result | note)
    return result


def aligned(rows: dict[str, Any]) -> str:
    """Labelled lines, without those whose value is None."""
    width = max(map(len, rows))
    return "\n".join(
        f"{label:{width}}  {value}" for label, value in rows.items() if value is not None
    )
