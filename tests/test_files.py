"""Users' files, as people really save them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import EXAMPLES, distance, train

import fl_ris
from fl_ris import InputError, Settings
from fl_ris.radio.placement import place
from fl_ris.settings.toml_files import read_config

SAVED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows line ends": lambda text: text.replace("\n", "\r\n"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper case": str.upper,
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n", 3),
    "title": lambda text: "Site survey, spring\n\n" + text,
    "padded cells": lambda text: text.replace(",", " , "),
    "trailing delimiters": lambda text: text.replace("\n", ",\n"),
}


def flowers():
    rng = np.random.default_rng(0)
    rows = [
        f"{n % 2 * 4 + rng.normal():.2f},{('rose', 'iris')[n % 2]},{rng.normal():.2f}"
        for n in range(100)
    ]
    return "\n".join(["length,label,width", *rows, ""])


def written(path, text):
    path.write_bytes(text.encode())
    return str(path)


@pytest.mark.parametrize("way", SAVED)
def test_tables_read_like_clean_ones(tmp_path, way):
    geometry = (EXAMPLES / "geometry.csv").read_text().replace("-40", "-40.5")
    clean, saved = (
        Settings(geometry=written(tmp_path / "g.csv", t)) for t in (geometry, SAVED[way](geometry))
    )
    assert saved == clean
    clean, saved = (
        train(task=written(tmp_path / "t.csv", t), rounds=2)
        for t in (flowers(), SAVED[way](flowers()))
    )
    assert distance(saved.model, clean.model) == 0


def test_geometry_places_the_senders(tmp_path):
    text = (
        "Role,X (m),Y (m),Power "
        "(dBm)\nRIS,10,10,\nserver,10,110,\ndevice,-20,10,10\ninterferer,10,60,\n"
    )
    settings = Settings(geometry=written(tmp_path / "g.csv", text), interferer_power_dbm=20)
    placement = place(settings)
    assert settings.server_distance_m == 100
    np.testing.assert_allclose(
        [placement.devices.position_m, placement.interferers.position_m], [[30j], [50]], atol=1e-9
    )
    np.testing.assert_allclose(
        [placement.devices.power_mw, placement.interferers.power_mw], [[10], [100]]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("role,x_m,y_m\ndevice,1,far\n", "line 2: 'far' in column y_m is not a finite number"),
        ("role;x_m;y_m\ndevice;1,234;5\n", "line 2: '1,234' in column x_m is ambiguous"),
        ("role;x_m;y_m\ndevice;1,5;1.234\n", "line 2: '1.234' in column y_m is ambiguous"),
        ("role;x_m;y_m\ndevice;876;1\ndevice;1.133;1\n", "'1.133' beside whole numbers"),
        ("role,x_m,y_m\ndevice,1,5,20\n", "line 2: expected 3 cells, found 4"),
        ("role,x_m,y_m\nrobot,1,5\n", "line 2: the role 'robot'"),
        ("role,x_m,y_m,power_db\ndevice,1,5,0\n", "did you mean power_dbm"),
        ("role,x_m,y_m,power_dbm\ndevice,1,5,0\ndevice,9,5,\n", "for every device or for none"),
        ("kind,x_m,y_m\ndevice,1,5\n", "no column named 'role'"),
        ("x_m,role,y_m\n#N/A,device,5\n", "line 2: '#N/A' in column x_m"),
        ('role,x_m,y_m\n"device,1,5\ndevice,2,5\n', "line 2: a quotation mark"),
        ("", "no column named 'role'"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        Settings(geometry=written(tmp_path / "g.csv", text))


def test_own_data_is_learned_from_a_table_and_from_an_npz(tmp_path):
    table = written(tmp_path / "t.csv", flowers().replace("label", "species"))
    frame = pd.read_csv(table)
    np.savez(
        tmp_path / "t.npz",
        X=frame[["length", "width"]].to_numpy(),
        y=frame["species"].to_numpy(str),
    )
    values = {"rounds": 40, "learning_rate": 0.2, "devices": 4}
    from_table, from_npz = (
        train(task=f"{table}(label=Species)", **values),
        train(task=str(tmp_path / "t.npz"), **values),
    )
    assert from_table.summary["test_accuracy"] >= 0.9
    assert distance(from_npz.model, from_table.model) == 0


def test_toml_as_people_save_it(tmp_path):
    path = tmp_path / "c.toml"
    written(
        path,
        '\ufeff# mine\r\nScheme = "own.py:Mine"\r\n\r\npower-dbm = -5\r\ndata_dir = "data"\r\n',
    )
    assert read_config(path) == {
        "scheme": f"{tmp_path}/own.py:Mine",
        "power_dbm": -5,
        "data_dir": f"{tmp_path}/data",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"elemnts = 4", "unknown setting 'elemnts' (did you mean elements?)"),
        (b"", "holds no settings"),
        (b"rounds = true", "should not be true or false"),
        (b"seed = 1\nscheme = II", "line 2"),
        (b"[radio]\nelements = 4", "not under [radio]"),
        (b"power_dbm = 1\npower-dbm = 2", "power_dbm twice"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_toml_is_refused_with_the_cause(cli, tmp_path, content, message):
    (tmp_path / "c.toml").write_bytes(content)
    code, output = cli("--config", tmp_path / "c.toml", "--out", tmp_path / "run")
    assert (code, message in output) == (2, True), output


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(5), r"the shape \(5,\); expected K rows"),
        (np.ones((0, 5)), "expected K rows|no .npy file"),
        (np.ones((2, 5), complex), "expected real numbers"),
        (np.array([[1, 2], [3, np.inf]]), "non-finite value in row 1, column 1"),
        (np.zeros((2, 5)), "NMSE is undefined"),
    ],
)
def test_a_bad_gradient_file_is_refused(tmp_path, array, message):
    np.save(tmp_path / "g.npy", array)
    with pytest.raises(InputError, match=message):
        fl_ris.mse(gradients=tmp_path / "g.npy")


def test_nothing_of_a_users_is_unpickled(tmp_path):
    trap = np.array([[Trap(tmp_path / "sprung")]])
    np.save(tmp_path / "g.npy", trap)
    np.savez(tmp_path / "t.npz", x=trap, y=[0])
    (tmp_path / "cifar-10-batches-py").mkdir()
    for name in ("test_batch", "batches.meta", *(f"data_batch_{n}" for n in range(1, 6))):
        (tmp_path / "cifar-10-batches-py" / name).write_bytes(pickle.dumps(trap))
    with pytest.raises(InputError, match="pickled objects"):
        fl_ris.mse(gradients=tmp_path / "g.npy")
    with pytest.raises(InputError, match="plain arrays"):
        train(task=str(tmp_path / "t.npz"))
    with pytest.raises(InputError, match="not the publisher's"):
        train(task="cifar10", data_dir=tmp_path)
    assert not (tmp_path / "sprung").exists()
