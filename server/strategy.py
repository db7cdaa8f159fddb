"""The Strategy that takes FedAvg's place: the channel does the averaging."""

import math
from collections import abc
from collections.abc import Callable, Iterable
from logging import INFO, WARNING
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result

from fl_ris.aggregation import step
from fl_ris.aggregation.memory import RoundState
from fl_ris.aggregation.round import Aggregator, Invitation, Outcome
from fl_ris.arrays import Real
from fl_ris.errors import Diverged, InputError
from fl_ris.messages import protocol
from fl_ris.messages.flower_internals import unchecked
from fl_ris.radio.placement import place
from fl_ris.radio.updates import Updates
from fl_ris.randomness import stream
from fl_ris.selections.base import Workload
from fl_ris.settings import Settings
from fl_ris.tasks.layout import Layout, ModelState

from . import buffers, exchange, foreign, roles
from .collection import Collection
from .keywords import with_fedavg_keywords
from .roster import Fault, Roster

if TYPE_CHECKING:
    from torch import nn


def log_fault(fault: Fault) -> None:
    log(WARNING, "%s", fault)


class OverTheAirStrategy(FedAvg):
    """Sums the clients' updates as `settings.scheme` would, and steps the model.

    It waits up to `wait_s` for nodes that host `settings.devices` devices. Only trained arrays go
    over the air: `model` tells which they are, or else `buffers` gives the names or positions of
    the others. It takes FedAvg's keywords, but evaluates only if `fraction_evaluate` is given.
    """

    def __init__(
        self,
        settings: Settings,
        model: "nn.Module | None" = None,
        *,
        buffers: abc.Collection[str | int] | None = None,
        fraction_evaluate: float = 0.0,
        wait_s: float = 300.0,
        on_fault: Callable[[Fault], None] = log_fault,
        **fedavg_keywords: Any,
    ) -> None:
        if model is not None and buffers is not None:
            raise InputError("give the model or buffers, not both")
        self.settings = settings = with_fedavg_keywords(settings, fedavg_keywords)
        train_mean = fedavg_keywords.pop("train_metrics_aggr_fn", None) or foreign.mean_metrics
        super().__init__(train_metrics_aggr_fn=train_mean, **fedavg_keywords)
        self.fraction_evaluate = fraction_evaluate  # set late: FedAvg logs a warning for zero
        self.wait_s, self.on_fault = wait_s, on_fault
        self.aggregator = Aggregator(settings)
        self.roster = Roster(settings)
        self.layout: Layout | None = None
        self.state = ModelState(np.empty(0), {})
        self.moments: Real | None = None  # the optimiser's; replaced, never changed in place
        self.round_state: RoundState = {}  # of the selection, the codecs and the scheme; likewise
        self.outcome: Outcome | None = None  # of the latest round
        self.faults: list[Fault] = []  # of the latest round
        self.reserved_metrics = {"round"}  # a client's metric of such a name gets a prefix
        self._model, self._buffers = model, buffers
        self._writer = exchange.Writer(settings, (self.arrayrecord_key, self.configrecord_key))
        self._options = protocol.client_options(settings.client or "")
        self._earlier_rounds, self._latest_round, self._rounds = 0, 0, settings.rounds
        self._step_size = 0.0  # the server's, in the latest round
        self._weights: Real | None = None  # of all devices, if the nodes have told them
        self._invitation: Invitation | None = None
        self._arrays: ArrayRecord | None = None
        self._collection: Collection | None = None
        self._fixed_step = self._theorem4_step()

    @property
    def updates(self) -> Updates | None:
        """Those of the latest round."""
        return self.outcome.updates if self.outcome else None

    def _theorem4_step(self) -> float | None:
        if self.settings.schedule != "theorem4":
            return None
        if any(member.kind != "fl-ris" for member in self.roster.members.values()):
            raise InputError("Theorem 4 does not cover your own client, so its step cannot be used")
        return step.theorem4_step(self.aggregator, self._rounds)

    def summary(self) -> None:
        log(INFO, "\t├──> Scheme %s, %d devices", self.settings.scheme, self.settings.devices)
        log(INFO, "\t└──> Radio: %s", self.aggregator.uplink.describe())

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        *arguments: Any,
        **keywords: Any,
    ) -> Result:
        """FedAvg's. A schedule spans `num_rounds`. A later call meets new fading and batches."""
        self._earlier_rounds, self._rounds = self._latest_round, num_rounds
        self._adopt(initial_arrays)
        self.enrol(grid)
        return super().start(grid, initial_arrays, num_rounds, *arguments, **keywords)

    def initialize_parameters(self, client_manager: object) -> NoReturn:
        """The first call that a legacy server makes."""
        raise InputError(
            "OverTheAirStrategy does not run under a server_fn; in a function marked @app.main(), "
            "call strategy.start(grid, initial_arrays, num_rounds). Your clients need no change"
        )

    def enrol(self, grid: Grid) -> None:
        """Learn which node hosts which devices. The first round does it if nobody has."""
        self.roster = Roster(self.settings)
        self.roster.gather(grid, 0 if getattr(grid, "has_all_nodes", False) else self.wait_s)
        self._place()
        self._fixed_step = self._theorem4_step()
        if not all(member.is_known for member in self.roster.members.values()):
            log(
                WARNING,
                "Some nodes do not say which device they are, so the seed decides neither their "
                "places nor their draws. Wrap their ClientApp as fl_ris.as_device(app).",
            )

    def _place(self) -> None:
        nodes = self.roster.describe()
        if self.settings.budgets_each_symbol and any("power_dbm" in n["stated"] for n in nodes):
            raise InputError("a node states its power for a whole vector, so the run must too")
        self.aggregator = Aggregator(self.settings, place(self.settings).as_stated(nodes))
        self._weights = self.roster.weights()

    def _adopt(self, arrays: ArrayRecord) -> Layout:
        """Take arrays from outside as the model."""
        named = protocol.unpack(arrays)
        self.layout = roles.layout_for(named, self._model, self._buffers, self.settings)
        try:
            self.state, self._arrays = self.layout.state_of(named), arrays
        except ValueError as error:
            raise InputError(f"the arrays are not the model's: {error}") from None
        return self.layout

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """An `lr` in `config` takes the place of the settings' learning rate."""
        layout = self.layout if self.layout and arrays is self._arrays else self._adopt(arrays)
        if not self._latest_round and not self.roster.members:
            self.enrol(grid)
        round = self._latest_round = self._earlier_rounds + server_round
        members = self.roster.members
        self.outcome, self.faults = None, self.roster.admit(grid, round)
        if self.roster.members is not members:  # a node has come or gone
            self._place()

        # The schedule acts on the server's step, since a user's client may not heed `lr`.
        values = {protocol.LEARNING_RATE: self.settings.learning_rate, **self._options, **config}
        lr = self._fixed_step or values[protocol.LEARNING_RATE]
        if not (isinstance(lr, int | float) and 0 < lr < math.inf):
            raise InputError(f"lr = {lr!r}: should be a positive number")
        self._step_size = lr * step.decay(self.settings, round, (server_round - 1) / self._rounds)
        values[protocol.ROUND] = server_round

        draws, workload = self.aggregator.draws(round), Workload(self._weights, layout.dimension)
        self._invitation = self.aggregator.begin(draws, self.round_state, workload)
        invited, requests, writer = self._invitation.devices, {}, self._writer
        for node, member in self.roster.members.items():
            low, high = invited.searchsorted([member.devices.start, member.devices.stop])
            if len(devices := invited[low:high]):
                if member.kind == "fl-ris":
                    message = writer.to_our_node(
                        node, member, devices, arrays, round, self._step_size
                    )
                else:
                    message = writer.to_users_client(node, member, "train", arrays, values, round)
                requests[node] = exchange.Request(message, member, devices)
        self._collection = Collection(
            self.settings,
            layout,
            self.weighted_by_key,
            round,
            self.state,
            lr,
            invited,
            self.faults,
            requests,
        )
        return [request.message for request in requests.values()]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """Raises `QuorumLost` or `Diverged`, and leaves the model as it was, if it cannot step."""
        collection, invitation = self._collection, self._invitation
        assert collection and invitation, "configure_train comes first"
        collection.take(replies)
        for fault in self.faults:
            self.on_fault(fault)
        updates, reply = collection.sound()
        layout, weights = collection.layout, updates.weights
        with np.errstate(over="ignore", invalid="ignore"):
            outcome = self.aggregator.finish(invitation, updates)
            stepped, moments = self._stepped(outcome.estimate, layout, collection.round)
            metrics = self._metrics(outcome, float(weights @ reply.losses), collection)

        averaged = {name: buffers.mean(rows, weights) for name, rows in reply.buffers.items()}
        self.state, self.moments = ModelState(stepped, {**self.state.buffers, **averaged}), moments
        self.outcome, self.round_state = outcome, outcome.state
        self._arrays = protocol.pack(layout.arrays_of(self.state))
        return self._arrays, unchecked(MetricRecord, metrics)

    def _stepped(self, estimate: Real, layout: Layout, round: int) -> tuple[Real, Real]:
        """The new weights, and the optimiser's new moments."""
        moments = self.moments
        if moments is None or moments.shape[1] != layout.dimension:
            moments = step.no_moments(self.settings, layout.dimension, layout.dtype)
        direction, moments = step.direction(self.settings, estimate, moments, round)
        weights = (self.state.weights - self._step_size * direction).astype(
            layout.dtype, copy=False
        )
        if not np.isfinite(weights).all():
            raise Diverged(f"the weights are not finite after round {round}")
        return weights, moments

    def _metrics(self, outcome: Outcome, loss: float, collection: Collection) -> dict[str, Any]:
        """Ours, then those that parts have added, then the clients'."""
        ours = outcome.metrics() | {"learning_rate": self._step_size}
        reserved, added = self.reserved_metrics | ours.keys(), outcome.added_metrics
        built_in = {"clipped_share"} if self.aggregator.coder.clips else set()
        for name in added.keys() & (reserved | {"train_loss"}) - built_in:
            raise InputError(f"a part's metric {name!r} is a column already; rename it")
        stated = self._client_metrics(collection, reserved | added.keys())
        return {"train_loss": loss, **ours, **added, **stated}

    def _client_metrics(self, collection: Collection, reserved: set[str]) -> dict[str, Any]:
        if not collection.client_contents:
            return {}
        means = self.train_metrics_aggr_fn(collection.client_contents, self.weighted_by_key)
        return {f"client_{name}" if name in reserved else name: means[name] for name in means}

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """As FedAvg, with a seeded choice of the nodes, and for NumPyClients too."""
        if not self.fraction_evaluate:
            return []
        members, round = list(self.roster.members.items()), self._earlier_rounds + server_round
        count = max(int(len(members) * self.fraction_evaluate), self.min_evaluate_nodes)
        order = stream(self.settings.seed, "evaluators", round).permutation(len(members))
        values = {**self._options, **config, protocol.ROUND: server_round}
        return [
            self._writer.to_users_client(node, member, "evaluate", arrays, values, round)
            for node, member in (members[index] for index in sorted(order[:count]))
        ]

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        modern = [foreign.as_evaluation(reply, self.weighted_by_key) for reply in replies]
        return super().aggregate_evaluate(server_round, modern)
