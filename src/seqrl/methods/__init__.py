"""The methods by name. A saved policy holds one of these names, never an import path.

The SlimDT model is in `conditioned/model.py`.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from seqrl.errors import SeqrlError

if TYPE_CHECKING:
    from seqrl.methods.contract import Method

BUILT_IN = {
    "slimdt": "conditioned.slimdt:SlimDT",
    "dt": "conditioned.dt:DT",
    "bc": "conditioned.bc:BC",
    "auto": "conditioned.auto:Auto",
    "goal": "conditioned.goal:Goal",
    "udrl": "conditioned.udrl:UDRL",
    "gdt": "conditioned.gdt:GDT",
    "multi-game-dt": "conditioned.multi_game_dt:MultiGameDT",
    "online-dt": "conditioned.online_dt:OnlineDT",
    "trajectory-transformer": "autoregressive.trajectory_transformer:TrajectoryTransformer",
    "diffuser": "diffusion.diffuser:Diffuser",
    "decision-diffuser": "diffusion.decision_diffuser:DecisionDiffuser",
    "generalist": "conditioned.generalist:Generalist",
}


def method_loader(name: str, own: Iterable["type[Method]"] = ()) -> Callable[[], "type[Method]"]:
    """Find a method among built-in ones, `own` and entry points, without importing it yet."""
    if name in BUILT_IN:
        return partial(resolve_name, f"{__name__}.{BUILT_IN[name]}")
    if method := next((method for method in own if method.name == name), None):
        return lambda: method
    from importlib.metadata import entry_points

    plugins = entry_points(group="seqrl.methods")
    if name in plugins.names:
        return plugins[name].load
    raise SeqrlError(
        f"There is no method '{name}'. Choose from {', '.join([*BUILT_IN, *plugins.names])}. For a "
        "method of your own, install its package or pass its class in load_policy(methods=[...])."
    )


def configured(
    given: Any, preset: str | None = None, env: str | None = None, settings: Mapping[str, Any] = {}
) -> "Method":
    """A method from its name, its class or its settings, changed by words as a command line or a
    grid file has them. "none" unsets a field."""
    from seqrl.data.known_tasks import task_of_env
    from seqrl.methods.contract import Method
    from seqrl.records import with_none

    given = method_loader(given)() if isinstance(given, str) else given
    if not issubclass(kind := given if isinstance(given, type) else type(given), Method):
        raise SeqrlError(f"method is {given!r:.80}. Give settings such as seqrl.SlimDT().")
    if not (name := getattr(kind, "name", "")):
        raise SeqrlError(f"{kind.__name__} has no `name` to be saved under. Give the class one.")
    if name in BUILT_IN and kind is not method_loader(name)():
        raise SeqrlError(
            f"{kind.__name__} would be saved, and loaded again, as the built-in '{name}'. Give "
            "the class a `name` of its own."
        )
    if preset and given is not kind:
        raise SeqrlError(f"A preset would replace the settings of {name}. Give one or the other.")
    task = known.name if (known := task_of_env(env or "")) else None
    method = kind.paper(task) if preset else kind() if given is kind else given
    changes = with_none(settings)
    if str(changes.get("critic")).lower() == "true":
        if "critic" not in kind.model_fields:
            raise SeqrlError(f"{name} takes no critic. Use a return-conditioned method: slimdt.")
        changes = {"target_return": None} | changes  # a preset's would silence the critic
    elif "critic" not in kind.model_fields:
        changes.pop("critic", None)
    return method.replace(**changes) if changes else method
