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
    add("run", metavar="START", help="a folder that training wrote; it stays as it is")
    add("--env", metavar="ID", help="a Gymnasium id to explore, such as Hopper-v4")
    add(
        "--task", metavar="NAME", help="which of several tasks that is (default: the one that fits)"
    )
    add_job_arguments(parser, default_critic="on, with --env")
    add_setting_arguments(parser, argv, "change a setting, such as --model.round-episodes 4")
    add_data_arguments(
        parser, "--data", more=", to train on; with --env, its best episodes start the buffer"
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
