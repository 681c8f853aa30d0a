"""Write a policy as one ONNX file, or upload it to the Hugging Face Hub."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from seqrl.cli.options import Outcome, add_target_arguments, aligned, targets
from seqrl.cli.setting_options import ACTING, add_setting_arguments, chosen_policy
from seqrl.errors import SeqrlError


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a folder that training wrote")
    add("out", metavar="OUT", help="such as policy.onnx, or hf://USER/NAME for the Hub")
    add_target_arguments(parser)
    add_setting_arguments(parser, argv, ACTING)
    add(
        "--rate-limit",
        type=_rate_limit,
        metavar="LIMITS",
        help="the most that a continuous action may change in a step: 0.1, or 0.1,0.5 for each, "
        "or valve=0.1,fan=0.5 by name",
    )
    add("--public", action="store_true", help="make a new Hub repository public")
    add("--overwrite", action="store_true", help="replace OUT")


def _rate_limit(text: str) -> list[float] | dict[str, float]:
    try:
        if "=" not in text:
            return [float(item) for item in text.split(",")]
        pairs = (item.rpartition("=") for item in text.split(","))
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not like 0.1, 0.1,0.5 or valve=0.1,fan=0.5") from None


def run(args: Namespace) -> Outcome:
    from seqrl.policy.hub import PREFIX

    policy = chosen_policy(args)
    options = targets(args) | {"rate_limit": args.rate_limit}
    if args.out.startswith(PREFIX):
        if given := [name for name, value in options.items() if value is not None]:
            raise SeqrlError(f"The Hub gets the policy as it is. Leave out {', '.join(given)}.")
        policy.push_to_hub(args.out, private=not args.public, overwrite=args.overwrite)
        return {"out": args.out}, f"Uploaded {args.out}"
    description = policy.export(args.out, overwrite=args.overwrite, **options)
    inputs = [name for name in description["inputs"] if name not in description["state"]]
    return {"out": args.out, **description}, aligned(
        {
            "Wrote": args.out,
            "Inputs": ", ".join(inputs),
            "Outputs": "action, out_of_range",
            "State": ", ".join(description["state"]) + " (feed each output next_X back in as X)",
        }
    )
