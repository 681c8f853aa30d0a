"""Train a policy further: by letting it explore an environment, or on new data."""

from argparse import ArgumentParser, Namespace

from seqrl.cli.data_options import add_data_arguments
from seqrl.cli.job_options import (
    add_job_arguments,
    job_data,
    job_options,
    job_outcome,
    job_settings,
)
from seqrl.cli.options import Outcome
from seqrl.cli.setting_options import add_setting_arguments


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="START", help="Start from the policy in this folder, which stays as it is.")
    add("--env", metavar="ID", help="Explore this Gymnasium environment, such as Hopper-v4.")
    add("--task", metavar="NAME", help="Go on from this task. The default is the one that fits.")
    add_job_arguments(parser, default_critic="With --env the default is to improve.")
    add_setting_arguments(parser, argv, "Change a setting, as in --model.round-episodes 4.")
    add_data_arguments(
        parser, "--data", about="Train on it, or with --env start the buffer from it."
    )


def run(args: Namespace) -> Outcome:
    from seqrl.api import finetune
    from seqrl.policy.policy import load_policy

    start = load_policy(args.run)
    data = job_data(args, start.method.takes_several and not args.env)
    options = job_options(args)
    options.update(task=args.task, settings=job_settings(args))
    policy = finetune(start, args.env, data=data[0] if data and args.env else data, **options)
    return job_outcome(policy, args)
