"""What logs call each field, in any format.

The names are those of Gymnasium, D4RL, d3rlpy, Stable-Baselines, RLDS, Dreamer, RLlib, TorchRL and
LeRobot. They match whatever their letter case and punctuation: next.done is next_done and nextDone.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

# Where a log has several names for a field, the first listed wins.
SYNONYMS = {
    "observations": "observations observation obs states state ob",
    "next_observations": (
        "next_observations next_observation next_obs new_obs obs_next observation_next "
        "observations_next next_states next_state new_state state_next next_ob"
    ),
    "actions": "actions action acts act acs",
    "rewards": "reward rewards rews rew next_reward",
    "legal_actions": "legal_actions action_masks action_mask",
    "probabilities": (
        "action_prob action_probs action_probability action_probabilities propensity "
        "propensities propensity_score pscore behavior_prob behaviour_prob probabilities"
    ),
    "log_probabilities": (
        "action_logp action_log_prob action_log_probs action_logprob sample_log_prob log_prob "
        "log_probs logprob logprobs logp infos_action_log_probs agent_infos_log_prob"
    ),
    "ids": (
        "episode episode_id episode_ids episode_index episode_idx episode_number episode_num "
        "episode_no ep_id eps_id collector_traj_ids traj_ids traj_id trajectory_id trajectory"
    ),
    "counters": (
        "step frame_index step_count step_index step_idx step_id episode_step timestep timesteps "
        "time_step steps t frame time"
    ),
    "streams": "env_id env_ids env_index env_idx worker_id",
    "lengths": "episode_lengths episode_lens ep_lengths ep_lens traj_lengths traj_lens lengths",
    "valid": "valid valids valid_mask filled attention_mask",
}

# Kinds of end flag, which `boundaries.Evidence` explains. The first pattern that fits wins.
FLAGS = {
    "endings": r"(episode|ep|traj)_(terminals?|ends?|boundar(y|ies))|is_(last|end)(_step)?|"
    r"end_of_episode|last_step",
    "terminations": r"terminals?|terminated?s?|terminations?|absorbing|game_over",
    "truncations": r"(time_?limit_)?truncat(ed?s?|ions?)|truncs?|time_?outs?|timed_out|"
    r"time_?limit(_reached)?",
    "dones": r"dones?|episode_(over|ended|finished)",
    "beginnings": r"(episode|ep|traj)_(starts?|begins?)|is_(first|init|start)(_step)?|new_episode",
    "continues": r"not_(dones?|terminals?)|non_?terminals?",
    "successes": r"success(es)?",
}
# In a log of an agent these are end flags too. In a plant's, "start" may well be a button.
LOOSE_FLAGS = {
    "endings": r"ends?|lasts?|ended|finished",
    "beginnings": r"starts?|firsts?",
    "resets": r"resets?|reset_buf",
    "continues": r"masks?|discounts?|conts?|continues?",
}
PREFIXES, SUFFIXES = r"((next|infos?|extras|env|episode|ep|is|was)_)*", r"(_(flags?|float|bool))?"
# What a logging policy says about its action, and what tools compute from the action.
ABOUT_THE_ACTION = re.compile(
    r"(^|_)((probs?|probabilit(y|ies)|log_?p(i|robs?)?|logits?|propensity)(_\w+)?|"
    r"(dist_inputs|entropy|masks?|is_pad|log_std|q_values?)(_\d+)*)$"
)
FROM_THE_ACTION = re.compile(r"(^|_)datagen_info(_|$)")


@lru_cache(4096)  # every episode of a file has the same names
def plain(name: str) -> str:
    """In lower case, with one underscore between words."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()
    return re.sub(r"[\W_]+", "_", words).strip("_")


def name_of(field: str, names: Iterable[str]) -> str | None:
    """The one among `names` that holds `field`."""
    by_plain = {plain(name): name for name in reversed(list(names))}
    return next((by_plain[x] for x in SYNONYMS[field].split() if x in by_plain), None)


def flags_among(names: Iterable[str], loosely: bool = True) -> dict[str, str]:
    """The kind of each name that looks like an end flag."""
    keys = {name: plain(name) for name in names}
    known = set(keys.values())
    # TorchRL's own `done` describes the step before; `next.done` is this step's.
    kinds = {x: _kind(key, loosely) for x, key in keys.items() if f"next_{key}" not in known}
    return {name: kind for name, kind in kinds.items() if kind}


@lru_cache(4096)
def _kind(key: str, loosely: bool) -> str | None:
    patterns = [*FLAGS.items(), *(LOOSE_FLAGS.items() if loosely else ())]
    pattern = "|".join(f"(?P<k{i}>{x})" for i, (_, x) in enumerate(patterns))
    found = re.fullmatch(f"{PREFIXES}?(?:{pattern}){SUFFIXES}", key)
    return next((x for i, (x, _) in enumerate(patterns) if found and found[f"k{i}"]), None)
