"""Record a policy, or random actions, in a Gymnasium environment."""

from argparse import ArgumentParser, Namespace

from seqrl.cli.options import (
    Outcome,
    add_play_arguments,
    add_target_arguments,
    play_options,
    targets,
)


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="a folder that training wrote (default: random)")
    add("--out", required=True, metavar="DATA", help="a Minari folder, or a .parquet file")
    add_play_arguments(parser, episodes=100)
    add_target_arguments(parser)
    add("--overwrite", action="store_true", help="replace DATA")


def run(args: Namespace) -> Outcome:
    from seqrl import collect, load_policy, save_dataset
    from seqrl.files import check_new_file, check_not_input, user_path
    from seqrl.policy.policy import paths_of

    policy, wishes = load_policy(args.run) if args.run else None, targets(args)
    check_not_input(user_path(args.out), paths_of(policy, wishes.get("demonstration")))
    check_new_file(user_path(args.out), args.overwrite)
    data = collect(args.env, policy, **play_options(args), **wishes)
    save_dataset(data, args.out, overwrite=args.overwrite)
    assert data.returns is not None
    mean = float(data.returns.mean())
    result = {"out": args.out, "steps": data.steps, "episodes": data.episodes, "return_mean": mean}
    return result, f"Wrote {args.out}: {data}, mean return {mean:.6g}"
