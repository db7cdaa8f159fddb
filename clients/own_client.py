"""Finds the ClientApp that the setting `client` names, and gives it its run config."""

import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Any

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fl_ris.errors import InputError
from fl_ris.messages import envelopes, protocol
from fl_ris.messages.flower_internals import flatten_dict
from fl_ris.settings import Settings, plugins
from fl_ris.settings.names import short_name
from fl_ris.tasks.generators import seeded

from .device_app import as_device


def forward(name: str, message: Message, context: Context) -> Message:
    """Its run config is its project's, then the run's settings, then the options in its name."""
    app, project_config = _loaded(name, context.run_id)
    stated = {key: value for key, value in context.run_config.items() if value != ""}
    run_config = project_config | stated | envelopes.take_settings(message)
    run_config |= protocol.client_options(name) | {"client": ""}
    inner = Context(context.run_id, context.node_id, context.node_config, context.state, run_config)
    reply = app(message, inner)
    context.state = inner.state
    if reply.has_error() and (reason := reply.error.reason or "").startswith("KeyError"):
        hint = f'if that is a key of its config, give it as "{name.partition("(")[0]}(KEY=VALUE)"'
        return Message(Error(reply.error.code, f"{reason}; {hint}"), reply_to=message)
    return reply


@lru_cache(maxsize=1)
def _loaded(name: str, run_id: int) -> tuple[ClientApp, dict[str, Any]]:
    return as_device(_find_app(name)), _project_config(name)


def _find_app(name: str) -> ClientApp:
    with seeded(0, "import"):  # a process imports it once, whatever the seeds of its runs
        found = plugins.find("client", name)
    if not isinstance(found, ClientApp):
        raise InputError(
            f"the client {short_name(name)} is a {type(found).__name__}; "
            "expected a flwr.clientapp.ClientApp"
        )
    return found


def _project_config(name: str) -> dict[str, Any]:
    """[tool.flwr.app.config] of the pyproject.toml nearest to the client's file."""
    source = plugins.source_file(name)
    files = (folder / "pyproject.toml" for folder in (source.parents if source else ()))
    file = next(filter(Path.is_file, files), None)
    if file is None:
        return {}
    with plugins.blame(f"cannot read {file}"):
        project = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        config = project.get("tool", {}).get("flwr", {}).get("app", {}).get("config", {})
        return dict(flatten_dict(config))


def check_client(settings: Settings) -> None:
    """Raise if the client cannot be loaded, or a default of ours would hide its project's value."""
    if not settings.client:
        return
    _find_app(settings.client)
    ours, options = protocol.run_config(settings), protocol.client_options(settings.client)
    stated = {name.replace("_", "-") for name in settings.model_fields_set} | options.keys()
    theirs = {k: v for k, v in _project_config(settings.client).items() if k not in stated}
    if clashes := [key for key, value in theirs.items() if value not in ("", ours.get(key, value))]:
        flags = " ".join(f"--{key} {theirs[key]}" for key in clashes)
        raise InputError(
            f"the client's pyproject.toml sets {', '.join(clashes)}, and fl-ris has other "
            f"defaults; state which count, as in {flags}, or as options of the client alone"
        )
