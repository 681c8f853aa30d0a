"""Write a policy as one ONNX file, or upload it to the Hugging Face Hub."""

from argparse import ArgumentParser, Namespace

from seqrl.cli.flags import add_flags, given
from seqrl.cli.options import RUN, Outcome, add_request_arguments, aligned, request_of
from seqrl.cli.setting_options import ACTING, add_setting_arguments, chosen_policy
from seqrl.errors import SeqrlError
from seqrl.policy.options import ExportOptions


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=RUN)
    add("out", metavar="OUT", help="Write this file, such as policy.onnx, or hf://USER/NAME.")
    add("--public", action="store_true", help="Make a new Hub repository public.")
    add_flags(parser, ExportOptions)
    add_request_arguments(parser)
    add_setting_arguments(parser, argv, ACTING)


def run(args: Namespace) -> Outcome:
    from seqrl.policy.hub import PREFIX

    policy = chosen_policy(args)
    options = given(args, ExportOptions) | request_of(args)
    if args.out.startswith(PREFIX):
        if typed := [name for name in options if name != "overwrite"]:
            raise SeqrlError(f"The Hub gets the policy as it is. Leave out {', '.join(typed)}.")
        policy.push_to_hub(args.out, private=not args.public, **options)
        return {"out": args.out}, f"Uploaded {args.out}"
    description = policy.export(args.out, **options)
    inputs = [name for name in description["inputs"] if name not in description["state"]]
    return {"out": args.out, **description}, aligned(
        {
            "Wrote": args.out,
            "Inputs": ", ".join(inputs),
            "Outputs": "action, out_of_range",
            "State": ", ".join(description["state"]) + " (feed each output next_X back in as X)",
        }
    )
