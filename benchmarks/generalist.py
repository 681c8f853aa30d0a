"""One generalist on six tasks, beside a specialist for each and random actions.

python benchmarks/generalist.py tasks --seconds 600
python benchmarks/generalist.py tasks --seconds 600 --tokens scalar     Gato's tokens, at our size
python benchmarks/generalist.py transfer --seconds 600                  a new task with 10 episodes

Runs are kept in the cache, and used again.
"""

import argparse
from functools import cache

import gymnasium
import numpy as np
from common import CACHE, FIRST_SEED, cell_text, data_and_env, print_header, print_row
from generalist_tasks import FETCH, ShuffledMissions, chase, fetch, record

import seqrl

LOGGED = ["cartpole", "pendulum", "hopper-medium-expert", "walker2d-medium"]
ENVS = {name: data_and_env(name)[1] for name in LOGGED} | {"catch": "Catch-v0", "fetch": FETCH}
EPISODES = {"catch": 50, "fetch": 500}
NEW = ["halfcheetah-medium", "hopper-medium-v2-sample"]


@cache
def data_of(name):
    if name == "catch":
        return record(ENVS[name], chase, 400, most_slips=1.0)
    if name == "fetch":
        return record(FETCH, fetch, 20_000, most_slips=0.2)
    return seqrl.load_dataset(data_and_env(name)[0])


def trained(label, names, method, seed, **budget):
    run = CACHE / "generalist" / f"{label}-{seed}"
    if not (run / "config.json").exists():
        datasets, envs = {x: data_of(x) for x in names}, [ENVS[x] for x in names]
        seqrl.train(datasets, method, env=envs, seed=seed, out=run, overwrite=True, **budget)
    return seqrl.load_policy(run)


def generalist(args):
    method = seqrl.Generalist()
    if args.tokens == "scalar":
        method = method.replace(tokens="scalar", context_tokens=400, batch_size=8, heads=2)
    label = f"{args.tokens}-{args.seconds:g}s"
    return trained(label, ENVS, method, args.seed, seconds=args.seconds)


def returns(policy, name, env, seed):
    policy = policy.for_task(name).with_runtime("torch")
    return np.array(
        seqrl.evaluate(policy, env, episodes=EPISODES.get(name, 20), seed=1000 * seed).returns
    )


def tasks(args):
    policy, shares = generalist(args), []
    print_header("Task", "Random", "Specialist", "Generalist", "Share of the gain")
    for name, env in ENVS.items():
        chance = seqrl.collect(
            env, episodes=EPISODES.get(name, 20), seed=1000 * args.seed
        ).returns.mean()
        specialist = trained(name, [name], seqrl.SlimDT(), args.seed)
        theirs, ours = (returns(x, name, env, args.seed) for x in (specialist, policy))
        shares.append((ours.mean() - chance) / (theirs.mean() - chance))
        print_row(
            name, *(f"{x:.4g}" for x in (chance, theirs.mean(), ours.mean())), f"{shares[-1]:.0%}"
        )
    print_row("**Mean**", "", "", "", f"**{np.mean(shares):.0%}**")
    shuffled = returns(policy, "fetch", lambda: ShuffledMissions(gymnasium.make(FETCH)), args.seed)
    rates = [(x > 0).mean() for x in (ours, shuffled)]
    print(f"\nFetch succeeds in {rates[0]:.1%}; with shuffled missions {rates[1]:.1%}.")
    print(f"{policy.config.provenance['steps']:,} updates.")


def transfer(args):
    policy = generalist(args)
    print_header("New task", "Updates", "Fine-tuned", "From nothing")
    for name in NEW:
        whole, env = data_of(name), data_and_env(name)[1]
        few = whole.stretches(whole.starts[:10], whole.ends[:10])
        for steps in (100, 1000):
            scores = [[], []]
            for seed in range(args.seed, args.seed + 3):
                tuned = seqrl.finetune(policy, data=few, steps=steps, seed=seed)
                fresh = seqrl.train(few, "generalist", steps=steps, seed=seed)
                for own, x in zip(scores, (tuned, fresh), strict=True):
                    own.append(
                        seqrl.evaluate(
                            x.with_runtime("torch"), env, seed=1000 * seed
                        ).normalized_score
                    )
            print_row(name, steps, *map(cell_text, scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["tasks", "transfer"])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--tokens", choices=["observation", "scalar"], default="observation")
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    args = parser.parse_args()
    {"tasks": tasks, "transfer": transfer}[args.check](args)
