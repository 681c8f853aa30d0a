"""Improve a return-conditioned policy by letting it explore an environment."""

from argparse import ArgumentParser, Namespace

from seqrl.cli.data_options import add_data_arguments
from seqrl.cli.job_options import add_job_arguments, job_data, job_options, job_outcome
from seqrl.cli.options import Outcome
from seqrl.cli.setting_options import add_setting_arguments, settings


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="START", help="a folder that training wrote; it stays as it is")
    add("--env", required=True, metavar="ID", help="a Gymnasium id, such as Hopper-v4")
    add_job_arguments(parser, default_critic="on")
    add_setting_arguments(parser, argv, "change a setting, such as --model.round-episodes 4")
    add_data_arguments(parser, "--data", more=", whose best episodes start the buffer")


def run(args: Namespace) -> Outcome:
    from seqrl.api import finetune

    changes = ({} if args.critic is None else {"critic": args.critic}) | settings(args)
    policy = finetune(
        args.run, args.env, data=job_data(args), settings=changes, **job_options(args)
    )
    return job_outcome(policy, args.out)
