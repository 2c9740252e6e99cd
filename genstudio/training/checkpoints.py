"""Saving and restoring the engines of a run, in safetensors."""

from collections.abc import Callable

from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.progress import say
from genstudio.training.engine import Engine
from genstudio.training.run import Run, State
from genstudio.training.task import Objective, Tensors
from genstudio.training.world import World


def restore(
    run: Run, objectives: dict[str, Objective], start: Callable[[Objective], Engine], world: World
) -> dict[str, Engine]:
    """Start an engine for each objective, from the run's checkpoint if it has one."""
    folder, state = run.latest(), run.state()
    if world.total([state.step]) != [state.step * world.size]:
        raise StudioError(f"the ranks find different checkpoints in {run.folder}; every host must share that folder")
    engines = {}
    for name, objective in objectives.items():
        if folder:
            objective.model.load_state_dict(store.read_tensors(folder / f"{name}.safetensors")[0])
        engines[name] = engine = start(objective)
        if folder and engine.name == state.engine:
            engine.restore_optimizer(store.read_tensors(folder / f"{name}-optimizer-{world.rank}.safetensors")[0])
    if folder:
        say(f"Resuming from step {state.step:,}.")
        if engine.name != state.engine:
            say(
                f"It was saved by {state.engine} and goes on with {engine.name}. The weights, the schedule and the "
                "place in the data are kept; the optimizer's moments are rebuilt from zero."
            )
    return engines


def save(run: Run, engines: dict[str, Engine], state: State, world: World) -> Tensors:
    """Write a checkpoint, and give the model's weights. Until it is whole, the one before it stays in force."""
    weights = {name: engine.weights() for name, engine in engines.items()}
    folder = run.checkpoint(state.step)

    def write() -> None:
        for name, engine in engines.items():
            optimizer = engine.optimizer_state()
            if not all(tensor.isfinite().all() for tensor in (*weights[name].values(), *optimizer.values())):
                raise diverged(run, f"the weights are no longer finite at step {state.step:,}")
            folder.mkdir(parents=True, exist_ok=True)
            store.write_tensors(folder / f"{name}-optimizer-{world.rank}.safetensors", optimizer)
            if world.rank == 0:
                store.write_tensors(folder / f"{name}.safetensors", weights[name])

    try:
        world.each(write)
        world.first(lambda: run.commit(state))
    except (StudioError, OSError):
        world.first(run.drop_spare_checkpoints)  # a full disk gets its space back
        raise
    return weights["model"]


def diverged(run: Run, what: str) -> StudioError:
    kept = f"the save from step {run.state().step:,} is kept" if run.latest() else "nothing was saved"
    return StudioError(f"{what}, so training stopped; {kept}. Try lower values of train.muon_lr and train.adamw_lr")
