"""Sorts a round's replies into sound updates and faults."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from flwr.app import Message, RecordDict

from fl_ris.arrays import Index, Real, row_norms
from fl_ris.errors import Diverged, QuorumLost, describe
from fl_ris.messages.protocol import Reply
from fl_ris.radio.updates import Updates
from fl_ris.settings import Settings
from fl_ris.tasks.layout import Layout, ModelState

from . import buffers, exchange, foreign
from .roster import Fault, by_node, error_text

_NOT_FINITE = "its update is not finite"


@dataclass(frozen=True)
class Answer:
    """What one node has sent."""

    reply: Reply
    examples: Real  # the weight of each of its devices
    content: RecordDict | None = None  # from a user's client, with its metrics
    returned: frozenset[str] = frozenset()  # the arrays that a user's client sent back

    def only(self, rows: Index) -> "Answer":
        return Answer(self.reply.part(rows), self.examples[rows], self.content, self.returned)


@dataclass
class Collection:
    """What was asked of the nodes in one round, and what has come of it."""

    settings: Settings
    layout: Layout
    weight_key: str  # under which users' clients state their number of examples
    round: int
    state: ModelState  # the model that was sent
    lr: float  # the step size that users' clients were told
    invited: Index
    faults: list[Fault]
    requests: dict[int, exchange.Request]
    client_contents: list[RecordDict] = field(default_factory=list)  # of the sound replies
    _answers: list[Answer] = field(default_factory=list)
    _norms: list[Real] = field(default_factory=list)  # of each answer's vectors
    _without_examples: int = 0

    def take(self, replies: Iterable[Message]) -> None:
        messages = by_node((request.message for request in self.requests.values()), replies)
        answers = {}
        for node, request in self.requests.items():
            try:
                if answer := self._read(messages.get(node), request):
                    answers[node] = answer
            except Exception as error:  # whatever a client sends, the others go on
                reason = str(error) if type(error) is ValueError else describe(error)
                self._leave_out(node, request.devices, reason)
        returned = frozenset().union(*(answer.returned for answer in answers.values()))
        for node, answer in answers.items():
            if answer.content is not None and (missing := returned - answer.returned):
                reason = f"it left out {min(missing)}, which others sent"
                self._leave_out(node, answer.reply.devices, reason)
            else:
                self._keep_finite(node, answer)
        if sum(len(request.devices) for request in self.requests.values()) < len(self.invited):
            hosted = [d for request in self.requests.values() for d in request.devices.tolist()]
            self._leave_out(0, np.setdiff1d(self.invited, hosted), "no node hosts them")

    def sound(self) -> tuple[Updates, Reply]:
        """The sound rows, in the devices' order. Raises below the quorum."""
        answers, self._answers = self._answers, []
        self._check_quorum(sum(len(answer.examples) for answer in answers))
        reply = self._joined([answer.reply for answer in answers])
        examples = np.concatenate([answer.examples for answer in answers])
        weights = examples / examples.sum()
        updates = Updates(reply.vectors, reply.devices, weights, self.layout.layers)
        return updates.with_norms(np.concatenate(self._norms)), reply

    def _joined(self, replies: list[Reply]) -> Reply:
        if len(replies) == 1:
            return replies[0]
        counts = [len(reply.devices) for reply in replies]
        return Reply(
            devices=np.concatenate([reply.devices for reply in replies]),
            vectors=np.concatenate([reply.vectors for reply in replies]),
            losses=np.concatenate([reply.losses for reply in replies]),
            buffers=buffers.joined([r.buffers for r in replies], counts, self.state.buffers),
        )

    def _leave_out(self, node: int, devices: Index, reason: str) -> None:
        self.faults.append(Fault(self.round, node, tuple(devices.tolist()), reason))

    def _keep_finite(self, node: int, answer: Answer) -> None:
        reply, norms = answer.reply, row_norms(answer.reply.vectors)
        sound = np.isfinite(norms) & buffers.are_sound(reply, self.state.buffers)
        if not sound.all():
            self._leave_out(node, reply.devices[~sound], _NOT_FINITE)
            answer = answer.only(np.flatnonzero(sound))
        if sound.any():
            self._answers.append(answer)
            self._norms.append(norms[sound])
            if answer.content is not None:
                self.client_contents.append(answer.content)

    def _read(self, message: Message | None, asked: exchange.Request) -> Answer | None:
        """None for a client that has no examples, and so no weight."""
        if message is None or message.has_error():
            raise ValueError(error_text(message))
        member, content = asked.member, message.content
        examples, is_weighted = np.ones(len(asked.devices)), self.settings.weighting == "examples"
        if member.kind == "fl-ris":
            if is_weighted:
                examples *= np.take(member.stated.examples, asked.devices - member.devices.start)
            return Answer(exchange.read_ours(content, asked.devices, self.layout), examples)

        if member.kind == "legacy":
            content = foreign.from_legacy(content, self.weight_key)
        if is_weighted:
            examples *= foreign.examples_of(content, self.weight_key)
        if examples[0] == 0:
            self._without_examples += 1
            return None
        if not 0 < examples[0] < math.inf:
            raise ValueError(f"weighting by examples needs {self.weight_key} in its metrics")
        arrays = foreign.returned_arrays(content, self.layout)
        reply = foreign.as_update(arrays, content, asked.devices, self.layout, self.state, self.lr)
        return Answer(reply, examples, content, frozenset(arrays))

    def _check_quorum(self, answered: int) -> None:
        invited, quorum = len(self.invited) - self._without_examples, self.settings.quorum
        if answered >= max(quorum * invited - 1e-9, 1):
            return
        if not invited:
            raise QuorumLost(f"no client that was invited in round {self.round} has any examples")
        first = next((fault for fault in self.faults if fault.reason != _NOT_FINITE), None)
        if first is None:
            raise Diverged(
                f"{invited - answered} of {invited} updates are not finite in round {self.round}"
            )
        raise QuorumLost(
            f"only {answered} of {invited} devices answered in round {self.round}, below the "
            f"quorum of {quorum:.0%} (node {first.node}: {first.reason})"
        )
