"""The uplink over the air: a scheme designs, and the scene adds everyone's signals up."""

from dataclasses import replace

import numpy as np

from fl_ris.aggregation.coding import Transmission
from fl_ris.aggregation.designs import check_budget, checked
from fl_ris.aggregation.memory import Ledger
from fl_ris.aggregation.uplink import Reception, Uplink
from fl_ris.arrays import Real, read_only
from fl_ris.errors import InputError
from fl_ris.radio.fading import Paths
from fl_ris.radio.hardware import with_phase_cancelled
from fl_ris.radio.placement import Senders, reads_of_powers
from fl_ris.radio.scene import Fading, Scene
from fl_ris.radio.superposition import Gains, superpose
from fl_ris.radio.updates import Updates
from fl_ris.randomness import Draws, complex_normal
from fl_ris.schemes.base import Csi, Design, Link, Scheme, has_own_theory
from fl_ris.settings import plugins
from fl_ris.settings.names import checked_name, short_name
from fl_ris.system.machine import require_memory
from fl_ris.theory.error import ErrorParts


class Air(Uplink):
    """Training calls `send` once a round. Monte Carlo may call its steps on batches of trials."""

    def __init__(self, scheme: Scheme, scene: Scene) -> None:
        super().__init__(scene.settings, len(scene.placement.interferers))
        self.scheme, self.scene, settings = scheme, scene, scene.settings
        self.enforces_budget = True  # `check_scheme` measures an excess instead
        self.departures: list[str] = []  # the settings that rule the closed form out in any round
        own_channel = plugins.find("channel", checked_name("channel", scheme.channel))
        self.has_own_channel = type(scene.channel) is own_channel and scene.channel.is_built_in
        if scene.channel.kind != own_channel.kind:
            raise InputError(
                f"{self.label} needs a channel of the kind {own_channel.kind}; "
                f"{scene.label} is of the kind {scene.channel.kind}"
            )
        require_memory(
            64 * (settings.devices + self.interferers) * scene.elements
            + scheme.memory_bytes(settings.selected_devices),
            f"{self.label} with devices = {settings.devices:,}, interferers = "
            f"{self.interferers:,} and {scene.elements:,} elements",
        )

    def reads(self) -> set[str]:
        scene, settings = self.scene, self.settings
        names = super().reads() | self.scheme.reads(settings) | scene.reads()
        names |= scene.receiver.reads() | {"channel", "bandwidth_hz"}
        names |= {"gradient_bound", "power_sharing"}
        if scene.surface:
            names |= {"phase_noise_rad", "phase_bits"}
        if not scene.channel.is_normalised:
            names.add("interferers")
        if self.scheme.budget != "none" or self.interferers or settings.power_sharing == "layers":
            names |= reads_of_powers(settings, self.interferers > 0)
        return names

    def send(
        self, sent: Transmission, fading: Fading | None, draws: Draws, ledger: Ledger
    ) -> Reception:
        assert fading
        symbols, signals = sent.symbols, self.attack_signals(sent, draws)
        fading, link = fading.of(symbols.devices), self.link(symbols, ledger)
        design = self.design(link, fading.known, draws, ledger)
        gains = self.gains(design, link, fading, draws)
        terms = superpose(gains, symbols.vectors, signals, _unit_noise(draws, link.dimension))

        power_mw = radiated_mw(design, link)[0]
        return Reception(
            vector=terms.total[0],
            senders=symbols.devices[power_mw > 0],
            channel_uses=link.dimension * self.scene.receiver.slots(len(symbols.devices)),
            energy_mj=float(power_mw.sum()) / self.settings.bandwidth_hz,
            terms=terms,
            budget_used=power_mw / link.power_mw,
            theory=self.theory(sent, link, signals),
        )

    def link(self, symbols: Updates, ledger: Ledger) -> Link:
        scene, surface = self.scene, self.scene.surface
        bound = self.settings.gradient_bound or float(symbols.norms.max())
        return Link(
            amplitudes=read_only(scene.path_amplitudes[symbols.devices]),
            power_mw=read_only(scene.placement.devices.power_mw[symbols.devices]),
            norms=read_only(np.minimum(symbols.norms, bound)),  # rounding may exceed a clip
            bound=bound,
            weights=symbols.weights,
            interference_mw=float(scene.interferer_reach @ scene.interferer_reach),
            noise_mw=scene.receiver.noise_mw,
            elements=scene.elements,
            dimension=symbols.vectors.shape[1],
            coherence=(surface.coherence(1), surface.coherence(2)) if surface else (1.0, 1.0),
            settings=self.settings,
            state=ledger.state_of("scheme"),
        )

    def design(self, link: Link, known: Paths, draws: Draws, ledger: Ledger) -> Design:
        """The scheme's choice, checked, and with a leading axis of trials on every array."""
        if not link.norms.any() and self.scheme.budget != "none":  # G = 0, so ĝ = 0
            silence = Design(np.zeros(len(link.norms)), np.inf, np.ones(link.elements, complex))
            return checked(silence, link, draws.trials, needs_steering=True)
        csi = Csi(known.server, known.senders, known.direct, draws)
        with plugins.blame(self.label, self.scheme.design):
            design = self.scheme.design(link, csi)
            design = checked(design, link, draws.trials, self.scene.channel.kind != "scalar")
            if self.enforces_budget:
                check_budget(design, link, self.scheme.budget)
            ledger.keep("scheme", design.state)
            ledger.record({name: float(np.mean(value)) for name, value in design.metrics.items()})
        return design

    def gains(self, design: Design, link: Link, fading: Fading, draws: Draws) -> Gains:
        """h_i = β_i h_pᴴ Θ h_r,i of (7), times the sender's transmit factor."""
        scene, steering = self.scene, design.steering
        assert steering is not None
        if scene.surface:
            with plugins.blame(self.label, self.scheme.design):
                steering = scene.surface.realised(steering, draws)
        devices, interferers = fading.devices.gains(steering), fading.interferers.gains(steering)
        if design.cancel_phase:
            devices = with_phase_cancelled(devices, self.settings.device_phase_error_rad, draws)
        if self.attack.cancels_phase:
            interferers = with_phase_cancelled(interferers, 0, draws)
        return Gains(
            devices=link.amplitudes * design.transmit * devices,
            interferers=scene.interferer_reach * interferers,
            noise_std=scene.receiver.noise_std(steering, len(link.norms)),
            denoiser=np.asarray(design.denoiser, np.float64),
        )

    def departures_of(self, sent: Transmission) -> list[str]:
        """The settings under which the scheme's closed form does not hold in this round."""
        found = [*self.departures, *sent.changed_by]
        return [name for name in found if name not in self.scheme.tolerates]

    def theory(self, sent: Transmission, link: Link, signals: Real) -> ErrorParts | None:
        """The scheme's closed-form error, where it has one that applies."""
        if self.departures_of(sent) or not link.norms.any() or not has_own_theory(self.scheme):
            return None
        heard_mw = float(np.sum(self.scene.interferer_reach**2 * signals.any(axis=1)))
        with plugins.blame(self.label, self.scheme.theory):
            heard = replace(link, interference_mw=heard_mw)
            return self.scheme.theory(heard, sent.symbols.mean_norm)

    def describe(self) -> str:
        scene, placement = self.scene, self.scene.placement
        if scene.channel.is_normalised:
            return (
                f"channel {scene.channel_name}: fading of unit power, no path loss, no interferers"
            )
        receiver = {
            "ris": f"a RIS of {scene.elements} elements",
            "array": f"no RIS, {scene.elements} antennas",
            "scalar": "no RIS, one antenna",
        }[scene.channel.kind]
        text = f"{receiver}, devices at {_dbm(placement.devices)}, {self.interferers} interferers"
        if not self.interferers:
            return text
        return f"{text} ({short_name(self.settings.attack)}, {_dbm(placement.interferers)})"


def radiated_mw(design: Design, link: Link) -> Real:
    """p_k ‖x_k‖², [trials, devices]."""
    return (np.abs(design.transmit) * link.norms) ** 2


def _unit_noise(draws: Draws, symbols: int) -> Real:
    """Standard normal, [1, symbols]: the real and imaginary parts of complex draws."""
    pairs = complex_normal(draws.stream("noise"), (1, (symbols + 1) // 2))
    return pairs.view(np.float32)[:, :symbols] * np.float32(np.sqrt(2))


def _dbm(senders: Senders) -> str:
    low, high = 10 * np.log10([senders.power_mw.min(), senders.power_mw.max()])
    return f"{low:.3g} dBm" if low == high else f"{low:.3g} to {high:.3g} dBm"
