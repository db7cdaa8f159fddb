"""What a Ray worker takes over from the process that it works for."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from fl_ris.engines.privacy import HOME_VARIABLES


@dataclass(frozen=True)
class Caller:
    home: str | None  # on this machine; our own instance starts its workers with a private one
    import_paths: list[str]

    @classmethod
    def of(cls, ray_address: str | None) -> "Caller":
        return cls(None if ray_address else str(Path.home()), list(sys.path))

    def adopt(self) -> None:
        if self.home:
            os.environ.update(dict.fromkeys(HOME_VARIABLES, self.home))
        sys.path += [path for path in self.import_paths if path not in sys.path]
