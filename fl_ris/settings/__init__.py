"""Every setting, declared once. Flags, TOML keys, the Python API and Flower's run config follow."""

from fl_ris.settings.settings import Settings, Setup

__all__ = ["Settings", "Setup"]
