"""One training run on any Grid: rounds, evaluation, and an orderly end."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from fl_ris.aggregation import step
from fl_ris.analysis import effects
from fl_ris.analysis.forecast import forecast
from fl_ris.analysis.link_budget import link_budget
from fl_ris.errors import Diverged, FlRisError, QuorumLost, describe
from fl_ris.messages import protocol
from fl_ris.messages.envelopes import ClientStates
from fl_ris.runs.checkpoint import Checkpoint
from fl_ris.runs.files import write_atomically
from fl_ris.runs.folder import RUN_COLUMNS, RunFolder
from fl_ris.runs.identity import identity_of
from fl_ris.runs.recorder import LATER_METRICS, Recorder, record_enrolment, saved_progress
from fl_ris.runs.watcher import Header, Watcher
from fl_ris.settings import Settings, plugins
from fl_ris.system.interrupts import uninterrupted
from fl_ris.system.machine import (
    numeric_libraries_on_one_thread,
    require_memory,
    return_if_large,
    reusing_freed_memory,
)
from fl_ris.tasks.examples import Federation
from fl_ris.tasks.generators import seeded
from fl_ris.tasks.layout import ModelState
from fl_ris.tasks.learner import Learner, training_flags
from fl_ris.tasks.rehearsal import rehearse

from .roster import Fault
from .strategy import OverTheAirStrategy

_DIVERGED_LOSS = 1e6  # times the first round's loss, or times 1 if that is less


class Training:
    """Building it checks the settings against the task, and touches no folder."""

    def __init__(self, settings: Settings, wait_s: float = 0.0) -> None:
        self.settings = settings
        if not torch.cuda.is_available():  # the nodes may have GPUs though the server has none
            settings = settings.model_copy(update={"accelerator": "cpu"})
        with numeric_libraries_on_one_thread(), training_flags(settings.accelerator):
            self.learner = learner = Learner(settings)
            dimension = learner.layout.dimension
            self.strategy = OverTheAirStrategy(self.settings, learner.model, wait_s=wait_s)
            require_memory(
                4 * dimension * (5 * settings.devices + 3 * settings.interferers),
                f"the updates of devices = {settings.devices:,} with {dimension:,} parameters",
            )
            with plugins.blame(learner.label):
                federation = learner.task.deal(settings)
                if not settings.client:
                    train = federation.train.to(settings.accelerator)
                    rehearse(settings, train, federation.shards)
            self.identity = identity_of(settings, with_data=True)
            self.notes = [*self._notes_on(federation), *effects.notes(self.settings)]
            self.notes += self.strategy.aggregator.notes(settings.rounds)
            self._unread = effects.certainly_unread(self.settings, self.identity.settings)
            self._test = federation.test.to(settings.accelerator)
            self._initial_state = learner.state()
            self.scores = list(self.evaluate(self._initial_state))
        self.strategy.reserved_metrics |= {"test_accuracy", LATER_METRICS, *self.scores}

    def _notes_on(self, federation: Federation) -> Iterator[str]:
        """On the data, and on settings that this data and model leave nothing to do."""
        settings, sizes = self.settings, federation.shards.sizes
        if not settings.client:
            yield from federation.notes
            if settings.weighting == "examples" and sizes.min() == sizes.max() > 1:
                yield "weighting has no effect: all devices hold the same number of examples"
        if settings.power_sharing == "layers" and len(self.learner.layout.layers) == 1:
            yield "power_sharing has no effect: the model has one layer"

    def evaluate(self, state: ModelState) -> dict[str, float]:
        self.learner.load(state)
        with (
            training_flags(self._test.inputs.device.type),
            torch.no_grad(),
            seeded(self.settings.seed, "evaluation"),
            plugins.blame(self.learner.label),
        ):
            scores = self.learner.task.evaluate(self.learner.model.eval(), self._test)
            if not scores or scores.keys() & set(RUN_COLUMNS) - {"test_accuracy"}:
                raise ValueError(
                    f"evaluate must give scores by names of its own, not {list(scores)}"
                )
            return {name: float(value) for name, value in scores.items()}

    def starting_point(self, folder: RunFolder) -> Checkpoint:
        settings, layout = self.settings, self.learner.layout
        frozen = layout.buffer_names & dict(self.learner.model.named_parameters()).keys()
        folder.check_unchanged(self.identity, settings.rounds)
        saved = saved_progress(folder, self._initial_state, frozen)
        return (saved and replace(saved, files=self.identity.contents)) or Checkpoint(
            round=0,
            state=self._initial_state,
            moments=step.no_moments(settings, layout.dimension, layout.dtype),
            marks=((0, 0), (0, 0)),
            settings=self.identity.settings,
            first_round={},
            training_s=0,
            files=self.identity.contents,
            client_states={},
            round_state={},
            rounds_sent=np.zeros(settings.devices, np.int64),
        )

    def run(self, grid: Grid, folder: RunFolder, watcher: Watcher) -> None:
        """Start or continue in a folder that the caller has locked.

        However it ends, the last whole round is saved.
        """
        start = self.starting_point(folder)
        with numeric_libraries_on_one_thread(), reusing_freed_memory():
            self.strategy.enrol(grid)
            if not folder.config.exists():  # first, so that whatever a kill leaves can be resumed
                folder.write_settings(self.settings)
            record_enrolment(folder, self.strategy.roster.describe())
            columns = list(dict.fromkeys([*RUN_COLUMNS, *self.scores]))
            recorder = Recorder(folder, self.settings, columns, start)
            try:
                self._train(grid, recorder, watcher)
            except KeyboardInterrupt:
                self._close(folder, recorder, "interrupted")
                raise
            except Diverged as error:
                message = f"the run diverged: {error}. {self._likely_cause(recorder.reached)}"
                self._close(folder, recorder, "diverged", message)
                raise Diverged(message) from None
            except Exception as error:
                status = "stopped" if isinstance(error, QuorumLost) else "failed"
                with suppress(FlRisError):  # on a full disk, the first message says it all
                    self._close(folder, recorder, status, describe(error))
                raise
            self._close(folder, recorder, "finished")

    def _train(self, grid: Grid, recorder: Recorder, watcher: Watcher) -> None:
        settings, strategy, start = self.settings, self.strategy, recorder.reached

        def on_fault(fault: Fault) -> None:
            recorder.fault(**vars(fault))
            watcher.warn(str(fault))

        strategy.moments, strategy.round_state = start.moments, start.round_state
        strategy.on_fault, rounds_sent = on_fault, start.rounds_sent
        arrays, first = protocol.pack(self.learner.layout.arrays_of(start.state)), start.first_round
        client_states = ClientStates(start.client_states)
        for round in range(start.round + 1, settings.rounds + 1):
            messages = list(strategy.configure_train(round, arrays, ConfigRecord(), grid))
            return_if_large(4 * settings.devices * len(start.state.weights))
            replies = self._exchange(grid, messages, client_states)
            arrays, metrics = strategy.aggregate_train(round, replies)
            del replies  # or they would outlast the next round's
            row: dict[str, Any] = {"round": round, **metrics}
            assert strategy.outcome
            if round == 1:
                expected = forecast(strategy.aggregator, strategy.outcome)
                first = {
                    "loss": row["train_loss"],
                    "forecast": asdict(expected) if expected else {},
                }
            if "budget" not in first:
                budget = link_budget(strategy.aggregator, strategy.outcome)
                first = first | {"budget": asdict(budget) if budget else {}}
            rounds_sent = rounds_sent.copy()
            rounds_sent[strategy.outcome.reception.senders] += 1
            if round == start.round + 1:
                watcher.started(self._header(first), start.round, settings.rounds)
            if row["train_loss"] > _DIVERGED_LOSS * max(1.0, first["loss"]):
                raise Diverged(
                    f"the training loss reached {row['train_loss']:.3g} in round {round}"
                )
            if round % settings.eval_every == 0 or round == settings.rounds:
                row |= self.evaluate(strategy.state)
            recorder.round(
                row,
                state=strategy.state,
                moments=strategy.moments,
                first_round=first,
                client_states=client_states.saved,
                round_state=strategy.round_state,
                rounds_sent=rounds_sent,
            )
            watcher.advanced(round, self.scores[0], row.get(self.scores[0]))

    def _exchange(
        self, grid: Grid, messages: list[Message], client_states: ClientStates
    ) -> Iterable[Message]:
        send = partial(grid.send_and_receive, timeout=self.settings.timeout_s)
        if not self.settings.client:
            return send(messages)
        members = self.strategy.roster.members
        devices = {node: m.devices.start for node, m in members.items() if m.is_known}
        return client_states.exchange(messages, send, devices)

    def _header(self, first_round: dict[str, Any]) -> Header:
        return Header(
            settings=self.settings,
            parameters=self.learner.layout.dimension,
            nodes=len(self.strategy.roster.members),
            radio=self.strategy.aggregator.uplink.describe(),
            notes=self.notes,
            forecast=first_round["forecast"],
            budget=first_round["budget"],
        )

    def _likely_cause(self, reached: Checkpoint) -> str:
        step_size = f"the learning rate {self.settings.learning_rate:g}"
        first = reached.first_round.get("forecast", {})
        if first.get("is_biased") and first["bias"] > 1:
            return f"The likely cause is a squared bias of {first['bias']:.3g} times ‖g‖²"
        if (nmse := first.get("nmse", 0)) > 100:
            return (
                f"The likely cause is the channel's error, {nmse:.3g} times the update's power: "
                f"raise the transmit power or lower {step_size}"
            )
        return f"The likely cause is that {step_size} is too large"

    def _close(self, folder: RunFolder, recorder: Recorder, status: str, message: str = "") -> None:
        with uninterrupted():
            recorder.stop()
            scores = self.evaluate(recorder.reached.state)
            self.learner.load(recorder.reached.state)  # a forward pass may have changed it
            weights = io.BytesIO()
            torch.save({k: v.cpu() for k, v in self.learner.model.state_dict().items()}, weights)
            write_atomically(folder.model, weights.getvalue())
            recorder.summarise({"status": status, "message": message, **scores, **self._about()})

    def _about(self) -> dict[str, Any]:
        aggregator = self.strategy.aggregator
        return {
            "score": self.scores[0],
            "higher_is_better": self.learner.task.higher_is_better,
            "nodes": len(self.strategy.roster.members),
            "notes": self.notes,
            "radio": aggregator.uplink.describe(),
            "declared_unbiased": aggregator.is_declared_unbiased,
            "unread": self._unread,
        }
