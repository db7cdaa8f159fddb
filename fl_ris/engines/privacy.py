"""Keeps Flower and Ray on this machine. By default both listen on the network and call home."""

import site
from pathlib import Path

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what binds Ray to loopback
}
HOME_VARIABLES = ("HOME", "USERPROFILE")  # the second is Windows'


def ray_environment(home: Path) -> dict[str, str]:
    """Even with statistics off, Ray asks cloud metadata addresses unless this file is in HOME."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    homes = dict.fromkeys(HOME_VARIABLES, str(home))
    return {**SWITCHES, **homes, "PYTHONUSERBASE": site.getuserbase()}
