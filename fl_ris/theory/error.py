"""A mean squared error, split by its causes."""

from typing import NamedTuple


class ErrorParts(NamedTuple):
    """E‖ĝ - g‖² from the devices' coefficients, from the interferers, and from the noise."""

    computation: float
    interference: float
    noise: float

    @property
    def total(self) -> float:
        """computation + interference + noise."""
        return self.computation + self.interference + self.noise

    def over(self, power: float) -> "ErrorParts":
        """Normalised by ‖g‖²; undefined if that is zero."""
        return ErrorParts(*(float(part / power) if power else float("nan") for part in self))
