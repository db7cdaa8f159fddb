"""Makes flags from the declared settings. They arrive as text, which the settings validate."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeVar

import cyclopts

from fl_ris.settings.groups import Group, help_text

Command = TypeVar("Command", bound=Callable[..., Any])


def with_flags(
    *groups: type[Group], only: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Stand a flag for each setting in the place of a command's `**flags`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = list(signature.parameters.values())[:-1]
        for order, group in enumerate(groups):
            heading = cyclopts.Group(group.__doc__ or "", sort_key=order)
            for name in group.model_fields:
                if name in (only or [name]) and name not in without:
                    flag = cyclopts.Parameter(
                        help=help_text(group, name),
                        group=heading,
                        allow_leading_hyphen=True,
                        metavar="",
                    )
                    annotation = Annotated[str | None, flag]
                    kind = inspect.Parameter.KEYWORD_ONLY
                    parameters.append(
                        inspect.Parameter(name, kind, default=None, annotation=annotation)
                    )
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate
