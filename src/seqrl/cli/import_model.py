"""Turn a Decision Transformer from the transformers library into a policy."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from os.path import isfile

from seqrl.cli.options import Outcome


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("source", metavar="MODEL", help="Read what save_pretrained wrote, or hf://USER/NAME.")
    add("--out", required=True, metavar="RUN", help="Save the policy in this folder.")
    for name, meaning in (
        ("mean", "took this off the states"),
        ("std", "then divided them by this"),
    ):
        about = f"Its training {meaning}. Give a list such as [0.1,-2], or a .npy or text file."
        add(f"--state-{name}", required=True, type=_numbers, metavar="NUMBERS", help=about)
    add("--target-return", type=float, metavar="R", help="This is the policy's default target.")
    about = "Its training divided returns by this. The default is 1000."
    add("--return-scale", type=float, default=1000.0, metavar="S", help=about)
    add("--context", type=int, metavar="N", help="It sees N steps, by default max_length or 20.")
    add("--overwrite", action="store_true", help="Replace the policy in RUN.")


def _numbers(text: str) -> list[float]:
    import numpy as np

    try:
        if text.endswith(".npy"):
            return np.load(text).astype(float).ravel().tolist()
        if isfile(text):  # noqa: PTH113 - unlike Path's, it accepts a list too long for a file name
            with open(text, encoding="utf-8-sig") as file:  # noqa: PTH123
                text = file.read()
        return [float(item) for item in re.findall(r"[^\s,\[\]]+", text)]
    except (ValueError, OSError, EOFError) as error:
        raise ArgumentTypeError(f"expected numbers, or a file of them: {error}") from None


def run(args: Namespace) -> Outcome:
    from seqrl import import_transformers

    names = ("state_mean", "state_std", "target_return", "return_scale", "context")
    policy = import_transformers(args.source, **{name: getattr(args, name) for name in names})
    policy.save(args.out, overwrite=args.overwrite)
    return {"out": args.out, "settings": policy.config.settings}, f"Saved {policy} in {args.out}"
