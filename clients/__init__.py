"""The devices' side: a Flower ClientApp that computes updates. Import it as `fl_ris.clients`."""

from .app import app as client_app
from .device_app import as_device
from .own_client import check_client
from .trainer import Trainer

__all__ = ["Trainer", "as_device", "check_client", "client_app"]
