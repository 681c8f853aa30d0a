"""Record a policy, or random actions, in a Gymnasium environment."""

from argparse import ArgumentParser, Namespace

from seqrl.cli.flags import add_flags, given
from seqrl.cli.options import ENV, Outcome, add_request_arguments, request_of
from seqrl.evaluation.options import CollectOptions


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="Record this policy. By default, actions are random.")
    add("--out", required=True, metavar="DATA", help="Write this Minari folder or .parquet file.")
    add("--overwrite", action="store_true", help="Replace DATA.")
    add("--env", required=True, metavar="ID", help=ENV)
    add_flags(parser, CollectOptions)
    add_request_arguments(parser)


def run(args: Namespace) -> Outcome:
    from seqrl import collect, load_policy, save_dataset
    from seqrl.files import check_new_file, check_not_input, user_path
    from seqrl.policy.policy import paths_of

    policy, request = load_policy(args.run) if args.run else None, request_of(args)
    check_not_input(user_path(args.out), paths_of(policy, request.get("demonstration")))
    check_new_file(user_path(args.out), args.overwrite)
    data = collect(args.env, policy, **given(args, CollectOptions), **request)
    save_dataset(data, args.out, overwrite=args.overwrite)
    assert data.returns is not None
    mean = float(data.returns.mean())
    result = {"out": args.out, "steps": data.steps, "episodes": data.episodes, "return_mean": mean}
    return result, f"Wrote {args.out}: {data}, mean return {mean:.6g}"
