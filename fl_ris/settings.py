"""Every setting, declared once. Flags, TOML keys, the Python API and Flower's run config follow."""

import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from fl_ris import plugins
from fl_ris.errors import InputError, explain
from fl_ris.geometry import read_geometry

MAX_DEVICES = 1_000_000
MAX_ELEMENTS = 1_000_000
MAX_ROUNDS = 100_000_000

_REGRESSION = {"devices": 500, "rounds": 300, "learning_rate": 0.05, "eval_every": 1}
_TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "mnist": {"eval_every": 50},
    "fashion-mnist": {"eval_every": 50},
    "cifar10": {"rounds": 2000, "eval_every": 100},
    "songs": {**_REGRESSION, "energy_exponent": 1.0},
    "ridge": {**_REGRESSION, "energy_exponent": 1.0},
    "localization": {**_REGRESSION, "devices": 200, "learning_rate": 2.0, "node_energy": 0.1},
}


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",") if value else ()
    return (value,) if isinstance(value, int | float) else value


Dbm = Annotated[float, Field(ge=-200, le=200)]
Metres = Annotated[float, Field(ge=1, le=1e7)]
Distances = Annotated[tuple[Metres, ...] | None, BeforeValidator(_split_commas)]
Angles = Annotated[tuple[float, ...] | None, BeforeValidator(_split_commas)]
Powers = Annotated[tuple[Dbm, ...] | None, BeforeValidator(_split_commas)]


def setting(default: Any, help: str, **limits: Any) -> Any:
    return Field(default, description=help, **limits)


def _choices(kind: str) -> str:
    return ", ".join(plugins.BUILT_IN[kind]) + ", or file.py:Object"


class Group(BaseModel):
    """Frozen, validated values. A subclass's docstring is its heading in `--help`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(explain(error, type(self).model_fields)) from None

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_values(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("should not be true or false")
        return value

    @field_validator("*")
    @classmethod
    def _absolute_paths(cls, value: Any) -> Any:
        return value.expanduser().resolve() if isinstance(value, Path) else value


class _Run(Group):
    """Run"""

    scheme: str = setting("I", f"How updates are summed: {_choices('scheme')}.")
    rounds: int = setting(
        500, "Training rounds (cifar10: 2000; GBMA's tasks: 300).", ge=1, le=MAX_ROUNDS
    )
    eval_every: int = setting(
        10, "Rounds between evaluations (mnist: 50; cifar10: 100; GBMA's tasks: 1).", ge=1
    )
    label: str | None = setting(None, "The run's name in reports.", max_length=200)


class Local(Group):
    """Task and devices"""

    task: str = setting(
        "mnist-5k", f"Data and model: a .csv, .npz or .mat file, {_choices('task')}."
    )
    seed: int = setting(0, "Decides every random draw.", ge=0, lt=2**63)
    devices: int = setting(
        20, "Devices, K (songs and ridge: 500; localization: 200).", ge=1, le=MAX_DEVICES
    )
    data_dir: Path | None = setting(
        None, "Read data sets here and download nothing. Default: FL_RIS_DATA, else a user cache."
    )
    split: Literal["two-labels", "iid", "dirichlet"] = setting(
        "two-labels", "How examples are dealt to the devices (your own data file: iid)."
    )
    dirichlet_alpha: float = setting(0.5, "Concentration of the dirichlet split.", ge=1e-3, le=1e6)
    batch_size: int = setting(50, "Examples in a device's mini-batch.", ge=1, le=10**9)
    local_steps: int = setting(1, "SGD steps on a device in each round.", ge=1, le=10**6)
    proximal_mu: float = setting(0.0, "Weight of FedProx's proximal term in local steps.", ge=0)
    accelerator: Literal["cpu", "cuda"] = setting("cpu", "Where gradients are computed.")
    threads: int | None = setting(
        None, "Threads in a process. Default: its share of the cores, at most 8.", ge=1, le=1024
    )


class Learning(Group):
    """Learning"""

    learning_rate: float = setting(
        0.005,
        "Step size (localization: 2; ridge: 0.05; songs: 0.05 for gbma, fdm and ideal, else 0.01).",
        gt=0,
        le=1e12,
    )
    schedule: Literal["constant", "cosine", "inverse-sqrt", "theorem4"] = setting(
        "constant", "How the step size changes; theorem4 replaces it with 1/(ϖ√T)."
    )
    smoothness: float | None = setting(None, "L of the loss, for theorem4.", gt=0)
    dissimilarity: float = setting(1.0, "ξ of the gradients, for theorem4.", ge=1)
    optimizer: Literal["sgd", "momentum", "adam"] = setting("sgd", "The server's optimiser.")
    momentum: float = setting(0.9, "Momentum, or Adam's β₁.", ge=0, lt=1)
    weighting: Literal["equal", "examples"] = setting(
        "equal", "Target weights: 1/K, or by number of examples as in FedAvg."
    )
    participation: float = setting(1.0, "Share of the devices drawn for each round.", gt=0, le=1)


class _Radio(Group):
    """Radio"""

    interferers: int = setting(10, "Interferers, M.", ge=0, le=MAX_DEVICES)
    elements: int = setting(256, "Elements of the RIS, N.", ge=1, le=MAX_ELEMENTS)
    power_dbm: Dbm = setting(0.0, "A device's power for its whole vector, in dBm.")
    interferer_power_dbm: Dbm | None = setting(
        None, "An interferer's power in dBm. Default: the devices' power."
    )
    attack: str = setting("zero-gradient", f"What interferers send: {_choices('attack')}.")
    channel: str | None = setting(None, f"{_choices('channel')}. Default: the scheme's own.")
    noise_dbm_per_hz: float = setting(-140.0, "Noise density in dBm/Hz.", ge=-400, le=100)
    bandwidth_hz: float = setting(1e6, "Bandwidth in Hz.", ge=1, le=1e15)
    antennas: int = setting(64, "Antennas at the server, for bev-ro.", ge=1, le=MAX_ELEMENTS)
    gradient_bound: float | None = setting(
        None, "A fixed G, which clips. Default: each round's largest norm.", ge=1e-12, le=1e12
    )
    power_sharing: Literal["none", "layers"] = setting(
        "none", "Whether power is shared between the model's layers to cut the noise."
    )


class _Geometry(Group):
    """Geometry"""

    server_distance_m: Metres = setting(200.0, "From the RIS to the server, in metres.")
    radius_m: Metres = setting(300.0, "Radius of the disk around the RIS, in metres.")
    device_distances: Distances = setting(
        None, "Metres from the RIS, comma-separated. Default: uniform over the disk."
    )
    interferer_distances: Distances = setting(None, "Likewise for the interferers.")
    device_angles_deg: Angles = setting(None, "Degrees from the server's direction, at the RIS.")
    interferer_angles_deg: Angles = setting(None, "Likewise for the interferers.")
    device_powers_dbm: Powers = setting(None, "One power in dBm for each device.")
    interferer_powers_dbm: Powers = setting(None, "Likewise for the interferers.")
    geometry: Path | None = setting(
        None, "A CSV table (role, x_m, y_m, power_dbm) that sets these."
    )
    path_loss_exponent: float = setting(2.2, "Of each hop through the RIS.", ge=0, le=8)
    direct_exponent: float = setting(3.5, "Of a straight path to the server.", ge=0, le=8)
    reference_loss_db: float = setting(0.0, "Loss of each hop at 1 m, in dB.", ge=-100, le=150)
    shadowing_db: float = setting(0.0, "Deviation of log-normal shadowing, in dB.", ge=0, le=30)


class Impairments(Group):
    """Impairments (the defaults give the papers' models)"""

    phase_noise_rad: float = setting(0.0, "RIS phases err uniformly in ± this.", ge=0, le=3)
    phase_bits: int | None = setting(None, "Bits of a RIS phase. Default: exact.", ge=1, le=16)
    rician_factor: float = setting(0.0, "Line-of-sight over scattered power.", ge=0, le=1e6)
    element_correlation: float = setting(0.0, "Correlation of adjacent elements.", ge=0, lt=1)
    round_correlation: float = setting(0.0, "Correlation of fading in adjacent rounds.", ge=0, le=1)
    direct_loss_db: float | None = setting(
        None, "Adds a path beside the RIS, with this extra loss. Default: blocked.", ge=0, le=400
    )
    estimation_error: float = setting(
        0.0, "Share of a channel estimate's power that is error.", ge=0, le=1
    )
    device_phase_error_rad: float = setting(
        0.0, "A device's own phase correction errs uniformly in ± this.", ge=0, le=math.pi
    )


class _Gbma(Group):
    """GBMA and fdm"""

    node_energy: float | None = setting(
        None, "E_N. Default: 1 (songs and ridge: 1/N; localization: 0.1).", ge=1e-30, le=1e30
    )
    energy_exponent: float | None = setting(None, "ε of the law E_N = N^(ε-2).", ge=-2, le=6)
    noise_std: float = setting(1.0, "σ_w, the deviation of the receiver's noise.", ge=0, le=1e15)
    gains: Literal["faded", "equal"] = setting(
        "faded", "Rayleigh (Rician with a rician-factor), or all 1."
    )


class Execution(Group):
    """Engine and faults"""

    engine: Literal["ray", "local", "flower"] = setting(
        "ray", "Ray workers, this process, or a real Flower federation on loopback."
    )
    nodes: int | None = setting(
        None, "Flower nodes that host the devices. Default: one for each worker.", ge=1, le=10_000
    )
    ray_address: str | None = setting(None, "HOST:PORT of a Ray cluster to join.")
    client: str | None = setting(None, "Your own Flower ClientApp: module:app or file.py:app.")
    timeout_s: float = setting(600.0, "Seconds that a node may take for a round.", gt=0, le=1e6)
    quorum: float = setting(0.5, "Stop if a smaller share of the devices answers.", ge=0, le=1)
    checkpoint_every_s: float = setting(5.0, "Seconds between checkpoints.", ge=0)


class Trials(Group):
    """Monte Carlo"""

    trials: int = setting(
        2000, "Draws of the channels for each point and placement.", ge=2, le=10**9
    )
    placements: int = setting(1, "Placements, summed up by median and quantiles.", ge=1, le=10**5)
    gradients: Path | None = setting(
        None, "A .npy or .mat of K rows and D columns. Default: the task's real gradients."
    )
    warmup_rounds: int = setting(
        300, "Ideal rounds that lead to the task's gradients.", ge=1, le=MAX_ROUNDS
    )


GROUPS = (_Run, Local, Learning, _Radio, _Geometry, Impairments, _Gbma, Execution)
NAMED = ("scheme", "task", "attack", "channel", "client")
LISTS = {
    f"{role}_{quantity}": f"{role}s"
    for role in ("device", "interferer")
    for quantity in ("distances", "angles_deg", "powers_dbm")
}


def merged(settings: "Settings | None", values: Mapping[str, Any]) -> dict[str, Any]:
    """What a function of the API was given: a `Settings`, values by name, or both."""
    if not isinstance(settings, Settings | None):
        raise InputError(f"give {settings!r} by name, as in scheme=..., or give a fl_ris.Settings")
    return {**(settings.given() if settings else {}), **values}


class Settings(Execution, _Gbma, Impairments, _Geometry, _Radio, Learning, Local, _Run):
    """Everything that decides a run. Bad values raise `InputError`."""

    def __init__(self, **values: Any) -> None:
        values = {name: value for name, value in values.items() if value is not None}
        if "geometry" in values:
            table = read_geometry(Path(str(values.pop("geometry"))).expanduser())
            for name in sorted(table.keys() & values.keys()):
                raise InputError(f"{name} is set by the geometry file too; give only one")
            values |= table
        super().__init__(**values)
        self._fill_defaults()
        self._check_together()

    def replace(self, **changes: Any) -> Self:
        """A copy with changes. Defaults that follow the task are worked out anew."""
        return type(self)(**{**self.given(), **changes})

    def given(self) -> dict[str, Any]:
        """The values that were stated, without the defaults."""
        return self.model_dump(exclude_unset=True)

    def idle(self, among: Collection[str] = ()) -> dict[str, str]:
        """Why settings have no effect: those `among`, or else those that were changed."""
        is_gbma = (
            bool(self.channel) or self.scheme.startswith(("gbma", "fdm")) or ":" in self.scheme
        )
        switches = {
            "dirichlet_alpha": (self.split == "dirichlet", "the split dirichlet"),
            "momentum": (self.optimizer != "sgd", "the optimizer momentum or adam"),
            "proximal_mu": (self.local_steps > 1, "local_steps above 1"),
            "smoothness": (self.schedule == "theorem4", "the schedule theorem4"),
            "dissimilarity": (self.schedule == "theorem4", "the schedule theorem4"),
            "learning_rate": (self.schedule != "theorem4", "a schedule other than theorem4"),
            **dict.fromkeys(("noise_std", "gains"), (is_gbma, "the scheme gbma or fdm")),
            "attack": (self.interferers > 0, "interferers"),
            "interferer_power_dbm": (self.interferers > 0, "interferers"),
        }
        fields = type(self).model_fields
        among = among or [name for name in switches if getattr(self, name) != fields[name].default]
        return {
            name: f"{name} has no effect without {switch}"
            for name, (is_on, switch) in switches.items()
            if name in among and not is_on
        }

    def values(self) -> dict[str, Any]:
        """All that are set, by default or not, ready for JSON and TOML."""
        return self.model_dump(mode="json", exclude_none=True)

    def only(self, *groups: type[Group]) -> dict[str, Any]:
        """The values of some groups, ready for JSON."""
        names = {name for group in groups for name in group.model_fields}
        return self.model_dump(mode="json", include=names, exclude_none=True)

    @field_validator(*NAMED, mode="before")
    @classmethod
    def _known_names(cls, value: Any, info: ValidationInfo) -> Any:
        return plugins.checked_name(str(info.field_name), value)

    def _fill_defaults(self) -> None:
        task = plugins.Name.parse(self.task)
        defaults: Mapping[str, Any] = _TASK_DEFAULTS.get(task.source, {})
        if task.source == "songs" and self.scheme not in ("gbma", "fdm", "ideal"):
            defaults = {**defaults, "learning_rate": 0.01}  # an outlier sets G: I diverges at 0.05
        elif task.is_data:
            defaults = {"split": "iid"}  # two-labels trims every label to the rarest one
        elif task.attribute:
            declared = getattr(plugins.find("task", self.task), "defaults", {})
            defaults = Settings(**declared).given()
        if os.environ.get("FL_RIS_DATA"):
            defaults = {**defaults, "data_dir": Path(os.environ["FL_RIS_DATA"]).resolve()}
        stated = set(self.model_fields_set)
        if stated & (energy := {"node_energy", "energy_exponent"}):
            stated |= energy
        # Written past pydantic, so that they do not count as stated.
        self.__dict__.update({k: v for k, v in defaults.items() if k not in stated})

    def _check_together(self) -> None:
        for name, counted in LISTS.items():
            values, count = getattr(self, name), getattr(self, counted)
            if values is not None and len(values) != count:
                raise InputError(f"{name} has {len(values)} values, but {counted} = {count}")
        if self.device_powers_dbm and self.power_dbm:
            raise InputError("power_dbm has no effect where each device has its own power")
        if self.interferer_powers_dbm and self.interferer_power_dbm is not None:
            raise InputError("interferer_power_dbm has no effect where each has its own power")
        is_unstated = self.interferer_power_dbm is None and not self.interferer_powers_dbm
        if self.device_powers_dbm and self.interferers and is_unstated:
            raise InputError("each device has its own power, so state the interferers' power too")
        if self.nodes and self.nodes > self.devices:
            raise InputError(f"nodes = {self.nodes} is more than devices = {self.devices}")
        if self.node_energy is not None and self.energy_exponent is not None:
            raise InputError("give node_energy or energy_exponent, not both")
        if self.schedule == "theorem4" and self.smoothness is None:
            raise InputError("the schedule theorem4 needs smoothness, the L of the loss")
        if self.gradient_bound and self.power_sharing == "layers":
            raise InputError(
                "power_sharing rescales the updates, so gradient_bound cannot be fixed"
            )
        if self.ray_address and self.engine != "ray":
            raise InputError(f"ray_address needs the engine ray, not {self.engine}")
        if self.client and (self.local_steps > 1 or self.proximal_mu):
            raise InputError("local_steps and proximal_mu do not reach your own client")
