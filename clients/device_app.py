"""A user's ClientApp as one device of a run."""

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from fl_ris.errors import InputError, located
from fl_ris.messages import envelopes, flower_internals, protocol
from fl_ris.settings import plugins
from fl_ris.tasks.generators import reseed

from .node_config import NodePlace

_ENROL = f"query.{protocol.ENROL}"


class DeviceApp(ClientApp):
    """Enrols for the app, seeds it, and carries its `context.state` where the server keeps it."""

    def __init__(self, app: ClientApp) -> None:
        super().__init__()
        self._app = app

    def __call__(self, message: Message, context: Context) -> Message:
        is_enrolment = message.metadata.message_type == _ENROL
        if is_enrolment and not flower_internals.handles(self._app, _ENROL):
            return Message(self._enrolment(context).to_content(), reply_to=message)
        if turn := envelopes.take_turn(message):
            node = NodePlace.of(context.node_config).partition_id
            purpose = f"client {message.metadata.message_type}"
            reseed(turn.seed, purpose, turn.round, context.node_id if node is None else node)
        state = envelopes.take_state(message)
        if state is not None:
            context.state = flower_internals.records_from_bytes(state)
        try:
            reply = self._app(message, context)
            if not isinstance(reply, Message):
                raise TypeError(f"the client gave a {type(reply).__name__}; expected a Message")
            if state is not None and reply.has_content():
                with plugins.blame("its context.state cannot be saved"):
                    envelopes.put_state(reply, flower_internals.records_to_bytes(context.state))
        except (Exception, SystemExit) as error:
            failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, located(error))
            return Message(failure, reply_to=message)
        return reply

    def _enrolment(self, context: Context) -> protocol.Enrolment:
        try:
            place = NodePlace.of(context.node_config)
        except InputError as error:
            return protocol.Enrolment(problem=str(error))
        return protocol.Enrolment(
            kind="legacy" if flower_internals.is_legacy(self._app) else "message",
            first_device=place.partition_id,
            examples=[1],  # it states their number with each update
            distance_m=place.distance_m,
            power_dbm=place.power_dbm,
        )


def as_device(app: ClientApp) -> ClientApp:
    """The app, able to tell `OverTheAirStrategy` its node's `partition-id`, `distance-m` and
    `power-dbm`, and seeded by it. fl-ris's own engines do this for you."""
    return app if isinstance(app, DeviceApp) else DeviceApp(app)
