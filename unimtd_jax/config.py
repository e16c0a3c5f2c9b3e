"""Frozen configurations and the presets. Every field is a flag of `unimtd train`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from unimtd_jax.errors import InputError, unknown_name

BENCHMARK_FAMILIES = ("forecast", "holes", "scatter", "middle", "agents")
FAMILIES = (*BENCHMARK_FAMILIES, "occlusion", "camera")


def _field(default: Any, doc: str, low: float = 0, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"doc": doc, "range": (low, high)})


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    window: int = _field(50, "Frames that the model sees at once.", 10)
    patch: int = _field(10, "Frames per token.", 1)
    knots: int = _field(2, "Spline control points that the decoder gives per token.", 1)
    width: int = _field(64, "Features per token.", 1)
    blocks: int = _field(3, "Encoder blocks.", 1)
    heads: int = _field(4, "Attention heads.", 1)
    mlp_width: int = _field(128, "Hidden features of a block's MLP.", 1)
    recurrent: bool = _field(False, "An LSTM over time in place of attention (a baseline).")
    masking: bool = _field(True, "Unidirectional attention: hidden tokens are not attended to.")
    nearness: bool = _field(True, "Attention over agents learns a bias towards near ones.")
    removal: bool = _field(True, "Open the most confident hidden tokens after each block.")
    scorer_layers: int = _field(1, "LSTM layers of the removal scorer.", 1)
    scorer_width: int = _field(8, "Features of the removal scorer.", 1)
    experts: int = _field(4, "Global experts per block; 0 for none.")
    expert_width: int = _field(64, "Hidden features of an expert.", 1)
    adaptive_router: bool = _field(True, "More experts for more hidden agents; else top-2.")
    blockwise_router: bool = _field(False, "Count what removal leaves hidden, block by block.")
    capacity: float = _field(0.75, "Share of a scene's agents that one expert takes.", 0.01, 1)
    anchor: bool = _field(True, "Predict a correction to interpolation, not positions.")
    hypotheses: int = _field(20, "Weighted starts for sampling; 1 starts from the estimate.", 1)
    cdiff: bool = _field(True, "Refine the starts by cached diffusion.")
    corrector: bool = _field(True, "Before diffusion, fit each start to the agents beside it.")
    radius_noise: bool = _field(True, "Diffuse departures in radii; else positions in spreads.")
    gated_denoiser: bool = _field(True, "Predict a gated clean state; else the noise, as printed.")
    cdiff_steps: int = _field(5, "Denoising steps: the last ones of the schedule.", 1)
    noise_steps: int = _field(200, "Length of the linear noise schedule.", 2)
    last_beta: float = _field(0.02, "Where the noise schedule ends.", 1e-4, 0.999)
    from_noise: bool = _field(False, "Plain diffusion: ignore the decoder's starts.")
    cosines: int = _field(12, "Cosines that CDiff works on; 0 for single frames.")
    denoiser_width: int = _field(32, "Features of the denoiser.", 1)
    identities: bool = _field(True, "Learn who each slot is, if the corpus has identities.")
    relative: bool = _field(False, "Centre and scale each window: no unit and no court.")
    centred: bool = _field(False, "Centre each window, but keep the data's unit and rate.")
    turned: bool = _field(False, "See each agent, and its neighbours, along its own heading.")
    precise: bool = _field(False, "More bends, and a free correction that scales with the radius.")
    guided: bool = _field(False, "Start from the guides' fill, and learn how far to trust it.")
    symmetric: bool = _field(False, "Treat a scene and its mirror images on the court alike.")
    remat: bool = _field(False, "Recompute each block in the backward pass, to save memory.")


@dataclasses.dataclass(frozen=True)
class FilterConfig:
    kind: str = _field("cycle", "cycle; or to compare with: printed, one_to_one or encoder.")
    width: int = _field(48, "Features of each LSTM.", 1)
    components: int = _field(2, "Gaussians in the prediction's mixture.", 1)
    metres: bool = _field(False, "Work in the data's unit, on the paper's simulator alone.")
    frames: int = _field(40, "Length of a training track.", 20)
    pretraining: float = _field(0.03, "Share of the steps for each predictor-only stage.", 0, 0.5)
    distance: float = _field(3.0, "Weight of the distance term beside the likelihoods.")


@dataclasses.dataclass(frozen=True)
class LossConfig:
    unseen: float = _field(1.0, "Weight of agents that are never observed.")
    sparse: float = _field(0.0, "0 weighs all hidden points alike, and 1 all scenes.", 0, 1)
    relative: float = _field(0.0, "1 weighs each scene by its error over its own radius.", 0, 1)
    damping: float = _field(0.5, "0 weighs plain distance, and 1 distance over gap depth.", 0, 1)
    acceleration: float = _field(0.5, "Weight of the estimate's error in acceleration.")
    per_agent: float = _field(1.0, "Weight of each agent's best start.")
    per_scene: float = _field(0.05, "Weight of each scene's best start.")
    final: float = _field(0.0, "Extra weight of a forecast's last point, for the best start.")
    endpoint: float = _field(0.0, "Weight of each forecast's best last point, of any start.")
    path_length: float = _field(0.3, "Weight of the best start's error in path length.")
    alignment: float = _field(0.02, "Weight of the twin encoder's alignment.")
    twin_every: int = _field(8, "The twin encoder sees one scene in this many.", 1)
    balance: float = _field(0.01, "Weight of the experts' balance.")


@dataclasses.dataclass(frozen=True)
class SceneConfig:
    masks: tuple[float, ...] = _field((1, 1, 1, 1, 1, 0, 0), f"Odds of: {', '.join(FAMILIES)}.")
    shares: tuple[float, ...] = _field((), "Odds of each --data source; by default equal.")
    agents: int = _field(32, "Most agents in a training scene.", 1)
    stretch: float = _field(0.0, "Random change of a scene's size, as a share.", 0, 1)
    zoom: float = _field(0.0, "Deviation of the log of a random scale on each scene.", 0, 2)
    jitter: float = _field(0.0, "Most noise on an agent of one court, in mean steps.")
    displace: float = _field(0.1, "With identities, move each agent by this many spreads.")
    slowest: float = _field(1.0, "Smallest step through the source's frames.", 0.01)
    lowest_fps: float = _field(0.0, "Skip frames down to this rate; 0 never skips.")
    haste: float = _field(1.0, "Above 1, favours skipping many frames over skipping few.", 0.01)
    shaky: float = _field(0.0, "Share of scenes seen by a moving camera, and with noise.", 0, 1)
    nearby: float = _field(0.0, "Share of crowded scenes that keep neighbours, not anyone.", 0, 1)
    backwards: float = _field(0.0, "Share of scenes that are played backwards.", 0, 1)
    past: int = _field(0, "Above 0, every scene is a forecast from this many frames.")
    horizons: float = _field(0.0, "Share of forecasts that hide everyone from one frame on.", 0, 1)
    guided: float = _field(0.5, "With --model.guided, the share of scenes that have guides.", 0, 1)
    recordings: int = _field(12, "Stretches of the data that the guides are run on for those.", 1)
    validation: float = _field(0.08, "Share of the training clips held out.", 0.001, 0.5)
    device_megabytes: float = _field(2048.0, "Larger corpora visit the device in parts.", 0.01)


@dataclasses.dataclass(frozen=True)
class MeshConfig:
    data: int = _field(0, "Devices that split the batch alone; 0 for all that are left.")
    expert: int = _field(1, "Devices that split the experts.", 1)
    params: int = _field(1, "Devices that split the weights and the optimiser's state.", 1)


@dataclasses.dataclass(frozen=True)
class Config:
    task: str = _field("complete", "What to train: complete or filter; or from Python, a module.")
    steps: int = _field(3000, "Optimiser steps.", 1)
    batch_size: int = _field(32, "Scenes per forward pass, over all devices.", 1)
    accumulate: int = _field(1, "Forward passes per optimiser step.", 1)
    learning_rate: float = _field(3e-3, "Peak learning rate.")
    weight_decay: float = _field(0.05, "Decoupled decay of the weight matrices.")
    averaging: float = _field(0.995, "Decay of the moving average of the weights.", 0, 1)
    precision: str = _field("auto", "float32, bfloat16, or auto: bfloat16 on accelerators.")
    seed: int = _field(0, "Seeds the weights, the batches and the noise.", 0, 2**31 - 1)
    log_every: int = _field(25, "Steps between log lines.", 1)
    save_every: int = _field(1000, "Steps between validations and checkpoints.", 1)
    keep_best: bool = _field(True, "Export the weights that validate best, rather than the last.")
    calibrate: bool = _field(True, "Scale the radius, and so the samples, on validation clips.")
    model: ModelConfig = ModelConfig()
    filter: FilterConfig = FilterConfig()
    loss: LossConfig = LossConfig()
    scenes: SceneConfig = SceneConfig()
    mesh: MeshConfig = MeshConfig()


def fields(config: Any, prefix: str = "") -> dict[str, tuple[Any, Mapping[str, Any]]]:
    """Each leaf's value and metadata, by dotted name."""
    found: dict[str, tuple[Any, Mapping[str, Any]]] = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            found |= fields(value, f"{prefix}{field.name}.")
        else:
            found[prefix + field.name] = (value, field.metadata)
    return found


def flatten(config: Config) -> dict[str, Any]:
    return {name: value for name, (value, _) in fields(config).items()}


def override(config: Config, changes: Mapping[str, Any]) -> Config:
    """`config` with new values for some dotted names, checked."""
    known = fields(config)
    for name, value in changes.items():
        if name not in known:
            raise unknown_name("config field", name, known)
        value = tuple(value) if isinstance(value, list) else value
        low, high = known[name][1]["range"]
        numbers = () if isinstance(value, str) else value if isinstance(value, tuple) else (value,)
        if not all(low <= number <= high for number in numbers):
            raise InputError(f"--{name} must lie between {low:g} and {high:g}, not {value}.")
        group, _, leaf = name.rpartition(".")
        if group:
            leaf, value = group, dataclasses.replace(getattr(config, group), **{leaf: value})
        config = dataclasses.replace(config, **{leaf: value})
    _check(config)
    return config


def _check(config: Config) -> None:
    model = config.model
    for what, name, known in (
        ("task", config.task, ("complete", "filter", "module")),
        ("precision", config.precision, ("auto", "float32", "bfloat16")),
        ("kind of filter", config.filter.kind, ("cycle", "printed", "one_to_one", "encoder")),
    ):
        if name not in known:
            raise unknown_name(what, name, known)
    for holds, rule in (
        (model.window % model.patch == 0, "--model.patch must divide --model.window"),
        (model.width % model.heads == 0, "--model.heads must divide --model.width"),
        (
            model.denoiser_width % model.heads == 0,
            "--model.heads must divide --model.denoiser_width",
        ),
        (model.knots <= model.patch, "--model.knots cannot exceed --model.patch"),
        (model.cosines <= model.window, "--model.cosines cannot exceed --model.window"),
        (config.scenes.past < model.window, "--scenes.past must be less than --model.window"),
        (
            not model.guided or (model.relative and model.anchor),
            "--model.guided needs --model.relative and --model.anchor",
        ),
        (
            not model.cosines or (model.radius_noise and model.gated_denoiser),
            "Without --model.radius_noise or --model.gated_denoiser, --model.cosines must be 0",
        ),
        (
            model.cdiff_steps <= model.noise_steps,
            "--model.cdiff_steps cannot exceed --model.noise_steps",
        ),
        (
            len(config.scenes.masks) == len(FAMILIES) and sum(config.scenes.masks) > 0,
            f"--scenes.masks needs odds for each of {', '.join(FAMILIES)}",
        ),
    ):
        if not holds:
            raise InputError(f"{rule}.")


_LITERAL = {"model.anchor": False, "model.hypotheses": 1}
_BASELINE = _LITERAL | {
    "model.masking": False,
    "model.removal": False,
    "model.experts": 0,
    "model.cdiff": False,
    "loss.alignment": 0.0,
}
_FILTER = {"task": "filter", "batch_size": 128, "weight_decay": 0.0, "precision": "float32"}

PRESETS: dict[str, Mapping[str, Any]] = {
    "default": {},
    "tiny": {
        "steps": 600,
        "batch_size": 16,
        "model.width": 32,
        "model.blocks": 2,
        "model.heads": 2,
        "model.mlp_width": 64,
        "model.expert_width": 16,
        "model.denoiser_width": 16,
    },
    "paper": _LITERAL
    | {
        "steps": 100_000,
        "learning_rate": 5e-4,
        "loss.twin_every": 1,
        "model.patch": 1,
        "model.knots": 1,
        "model.width": 384,
        "model.blocks": 4,
        "model.heads": 8,
        "model.mlp_width": 4608,
        "model.scorer_layers": 3,
        "model.scorer_width": 96,
        "model.experts": 12,
        "model.expert_width": 384,
        "model.nearness": False,
        "model.blockwise_router": True,
        "model.capacity": 1.0,
        "model.corrector": False,
        "model.radius_noise": False,
        "model.gated_denoiser": False,
        "model.last_beta": 0.05,
        "model.cosines": 0,
        "model.denoiser_width": 384,
    },
    "general": {
        "model.relative": True,
        "model.identities": False,
        "model.turned": True,
        "model.precise": True,
        "model.guided": True,
        "loss.unseen": 0.1,
        "loss.sparse": 0.6,
        "loss.relative": 0.7,
        "loss.acceleration": 0.2,
        "loss.final": 0.2,
        "scenes.masks": (1.4, 0.3, 0.3, 0.1, 0.15, 5, 2),
        "scenes.agents": 14,
        "scenes.stretch": 0.2,
        "scenes.slowest": 0.5,
        "scenes.lowest_fps": 0.8,
        "scenes.haste": 1.5,
        "scenes.shaky": 0.2,
        "scenes.nearby": 0.7,
        "scenes.backwards": 0.25,
        "scenes.horizons": 0.85,
    },
    "forecast": {
        "steps": 2000,
        "batch_size": 192,
        "weight_decay": 0.2,
        "keep_best": False,
        "calibrate": False,  # So few clips are held out that they would mislead.
        "model.window": 20,
        "model.patch": 5,
        "model.blocks": 2,
        "model.centred": True,
        "model.turned": True,
        "model.precise": True,
        "model.corrector": False,
        "model.cdiff_steps": 1,
        "loss.damping": 0.0,
        "loss.acceleration": 0.0,
        "loss.per_agent": 4.0,
        "loss.per_scene": 0.0,
        "loss.endpoint": 2.0,
        "loss.path_length": 0.0,
        "scenes.past": 8,
        "scenes.agents": 2,
        "scenes.nearby": 1.0,
        "scenes.zoom": 0.3,
        "scenes.jitter": 0.2,
        "scenes.backwards": 0.4,
        "scenes.validation": 0.04,
    },
    "transformer": _BASELINE,
    "lstm": _BASELINE | {"model.recurrent": True},
    "pedestrian": _FILTER | {"filter.metres": True, "filter.frames": 28},
    "filter_paper": _FILTER
    | {
        "filter.kind": "printed",
        "filter.metres": True,
        "filter.frames": 20,
        "filter.pretraining": 1 / 6,
    },
    "online": _FILTER | {"scenes.lowest_fps": 2.0},
}


def preset(name: str, changes: Mapping[str, Any] | None = None) -> Config:
    if name not in PRESETS:
        raise unknown_name("preset", name, PRESETS)
    return override(Config(), {**PRESETS[name], **(changes or {})})


@dataclasses.dataclass(frozen=True)
class Court:
    """What a model that is tied to one corpus knows of it, in the corpus's unit."""

    origin: tuple[float, ...]  # Subtracted, in float64, before the model sees a position.
    spread: float  # Root mean square distance of a position from the origin.
    pace: float  # Mean step per frame.
    fps: float  # 0 where unknown.
    unit: str
    team: tuple[int, ...]  # Of each slot; empty where slots have no fixed team.
    identities: bool
