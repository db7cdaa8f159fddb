"""What runs under Flower's FedAvg runs under our Strategy."""

import json
import shutil
import sys
from pathlib import Path

import flower_clients
import numpy as np
import pandas as pd
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, strategy as legacy_strategy
from flwr.serverapp.strategy import FedAvg
from support import BLOBS, distance, flat, train

import fl_ris
from fl_ris import InputError, OverTheAirStrategy, Settings
from fl_ris.clients import client_app
from fl_ris.engines.grid import DirectGrid
from fl_ris.messages.flower_internals import as_server_of
from fl_ris.tasks.learner import Learner

CLIENTS = Path(flower_clients.__file__)
IDEAL = {"engine": "local", "devices": 4, "scheme": "ideal", "weighting": "examples"}


def network():
    torch.manual_seed(0)
    return flower_clients.network()


def first_arrays(shape):
    if shape == "scikit":
        return ArrayRecord([np.zeros((1, 4)), np.zeros(1)])
    return ArrayRecord(
        network().state_dict() if shape == "named" else flower_clients.as_list(network())
    )


def run(strategy, shape, rounds=3, **keywords):
    with fl_ris.open_grid(Settings(**IDEAL, client=f"{CLIENTS}:{shape}")) as grid:
        return strategy.start(grid, first_arrays(shape), rounds, **keywords)


def by_examples(name):
    return lambda stated: {name: sum(n * m[name] for n, m in stated) / sum(n for n, _ in stated)}


def under_fedavg(shape):
    """The weights, and the training and evaluation metrics by round. A NumPyClient needs the FedAvg
    of Flower's legacy server."""
    if shape != "legacy":
        result = run(FedAvg(), shape)
        return (
            result.arrays.to_numpy_ndarrays(),
            result.train_metrics_clientapp,
            result.evaluate_metrics_clientapp,
        )
    from flwr.server import ServerConfig
    from flwr.server.compat import start_grid

    weights = []
    strategy = legacy_strategy.FedAvg(
        initial_parameters=ndarrays_to_parameters(first_arrays(shape).to_numpy_ndarrays()),
        fit_metrics_aggregation_fn=by_examples("train_loss"),
        evaluate_fn=lambda round, arrays, config: weights.append(arrays),
        inplace=False,
    )
    with fl_ris.open_grid(Settings(**IDEAL, client=f"{CLIENTS}:legacy")) as grid:
        history = start_grid(grid=grid, strategy=strategy, config=ServerConfig(num_rounds=3))
    trained = {r: {"train_loss": v} for r, v in history.metrics_distributed_fit["train_loss"]}
    return weights[-1], trained, {r: {"loss": v} for r, v in history.losses_distributed}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("shape", ["named", "listed", "scikit", "legacy"])
def test_under_ideal_a_client_gives_fedavgs_weights_metrics_and_evaluation(shape):
    weights, trained, evaluated = under_fedavg(shape)
    ours = run(OverTheAirStrategy(Settings(**IDEAL), fraction_evaluate=1.0), shape)
    for found, expected in zip(ours.arrays.to_numpy_ndarrays(), weights, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert not np.allclose(weights[-1], first_arrays(shape).to_numpy_ndarrays()[-1], atol=1e-3)
    pairs = (ours.train_metrics_clientapp, trained), (ours.evaluate_metrics_clientapp, evaluated)
    for found, expected in pairs:
        assert list(found) == list(expected) == [1, 2, 3]
        for round, metrics in expected.items():
            assert metrics
            for name, value in metrics.items():
                assert found[round][name] == pytest.approx(value, rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "told"),
    [
        ("named", {}),
        ("listed", {"buffers": [6, "7"]}),
        ("listed", {"model": network()}),
        ("legacy", {"model": network()}),
    ],
)
def test_under_a_radio_statistics_and_frozen_layers_stay_exact(shape, told):
    radio = Settings(**IDEAL | {"scheme": "II"})
    noisy, exact = (
        run(OverTheAirStrategy(radio, **told), shape, 1),
        run(OverTheAirStrategy(Settings(**IDEAL)), shape, 1),
    )
    pairs = zip(noisy.arrays.to_numpy_ndarrays(), exact.arrays.to_numpy_ndarrays(), strict=True)
    same = [np.allclose(*pair, rtol=0, atol=1e-6) for pair in pairs]
    names = np.array(list(network().state_dict()))
    assert set(names[same]) == {
        "0.weight",
        "0.bias",
        "2.running_mean",
        "2.running_var",
        "2.num_batches_tracked",
    }


@pytest.mark.parametrize(
    ("values", "keywords", "message"),
    [
        ({"scheme": "II"}, {}, "may be statistics"),
        ({"optimizer": "adam"}, {}, "may be statistics"),
        ({"scheme": "II"}, {"buffers": [99]}, "buffers names 99"),
        ({"scheme": "II"}, {"model": torch.nn.Linear(2, 2)}, "are not the model's"),
        ({}, {"min_available_nodes": 5}, "the settings have 4 devices"),
        ({"participation": 0.25}, {"fraction_train": 0.5}, "give only one of them"),
        ({"devices": 5}, {}, "4 nodes host 4 of 5 devices"),
        (
            {"scheme": "I", "weighting": "equal", "schedule": "theorem4", "smoothness": 1},
            {"buffers": []},
            "does not cover your own client",
        ),
    ],
)
def test_what_the_strategy_cannot_know_is_refused_with_the_way_out(values, keywords, message):
    with pytest.raises(InputError, match=message):
        run(OverTheAirStrategy(Settings(**IDEAL | values), **keywords), "listed")


def test_a_legacy_server_is_told_the_way_out():
    parts = ServerAppComponents(strategy=OverTheAirStrategy(Settings(**IDEAL)))
    with fl_ris.open_grid(Settings(**IDEAL, client=f"{CLIENTS}:legacy")) as grid:
        context = Context(grid.run.run_id, 1, {}, RecordDict(), {})
        with pytest.raises(InputError, match=r"call strategy\.start"):
            ServerApp(server_fn=lambda context: parts)(grid, context)


class FlowersGrid(DirectGrid):
    """Like Flower's own runtime: node ids say nothing of partitions, and nothing is added."""

    def __init__(self, app, partitions):
        super().__init__(Settings(), 100)
        self.app, self.configs, self.killed = app, {}, set()
        for node, partition in partitions.items():
            self.configs[node] = {"partition-id": partition, "num-partitions": len(partitions)}

    def get_node_ids(self):
        return list(self.configs)

    def _deliver(self, messages, timeout_s):
        return list(map(self._answer, messages))

    def _answer(self, message):
        if (node := message.metadata.dst_node_id) in self.killed:
            return Message(Error(5, "node unavailable"), reply_to=message)
        try:
            return self.app(
                message, Context(1, node, self.configs[node], RecordDict(), {"way": "by-partition"})
            )
        except Exception as error:
            return Message(Error(2, str(error)), reply_to=message)


@pytest.fixture(autouse=True)
def identity():
    with as_server_of(1):
        yield


def test_device_k_is_partition_k_or_settings_for_each_device_are_refused():
    settings = Settings(devices=3, device_distances=[10, 50, 200], learning_rate=1)
    order, arrays = {5: 2, 7: 0, 9: 1}, ArrayRecord({"w": torch.ones(1)})
    with pytest.raises(InputError, match=r"device_distances could land.*as_device"):
        OverTheAirStrategy(settings).start(FlowersGrid(flower_clients.shrinking, order), arrays, 1)

    grid, strategy = (
        FlowersGrid(fl_ris.as_device(flower_clients.shrinking), order),
        OverTheAirStrategy(settings),
    )
    grid.configs[9]["distance-m"] = 40
    strategy.start(grid, arrays, 1)
    np.testing.assert_allclose(strategy.updates.vectors[:, 0], [0.1, 0.3, 0.5], rtol=1e-6)
    assert strategy.aggregator.placement.devices.distance_m.tolist() == [10, 40, 200]


@pytest.mark.parametrize(
    "app", [client_app, flower_clients.shrinking, fl_ris.as_device(flower_clients.shrinking)]
)
def test_a_node_that_restarts_rejoins_while_flower_lists_the_old_one_but_a_twin_does_not(app):
    settings = Settings(task=BLOBS, devices=2)
    grid, strategy = (
        FlowersGrid(app, {5: 0, 7: 1}),
        OverTheAirStrategy(settings, on_fault=lambda fault: None),
    )
    arrays, seen = ArrayRecord(Learner(settings).model.state_dict()), []
    for round in (1, 2, 3, 4):
        if round == 2:
            grid.killed.add(7)
            grid.configs[8] = grid.configs[7]
        if round == 3:
            grid.configs[9] = grid.configs[5]
        messages = strategy.configure_train(round, arrays, ConfigRecord(), grid)
        arrays, metrics = strategy.aggregate_train(round, grid.send_and_receive(messages))
        seen.append(
            (list(strategy.roster.members), metrics["devices"], [f.node for f in strategy.faults])
        )
    assert seen == [([5, 7], 2, []), ([5, 8], 2, []), ([5, 8], 2, [9]), ([5, 8], 2, [])]


def test_fedavgs_keywords_act():
    app, seen = flower_clients.ClientApp(), []

    @app.train()
    def train(message, context):
        seen.append(partition := context.node_config["partition-id"])
        assert message.content["hyper"]["epochs"] == 2
        return flower_clients.reply(
            message, [message.content["model"]["0"].numpy() + partition], rows=partition + 1
        )

    strategy = OverTheAirStrategy(
        Settings(devices=5, scheme="ideal"),
        fraction_train=0.7,
        min_available_nodes=5,
        weighted_by_key="rows",
        arrayrecord_key="model",
        configrecord_key="hyper",
        train_metrics_aggr_fn=lambda contents, key: MetricRecord({"replies": len(contents)}),
    )
    grid = FlowersGrid(app, {node + 2: node for node in range(5)})
    result = strategy.start(
        grid, ArrayRecord([np.zeros(1)]), 1, train_config=ConfigRecord({"epochs": 2})
    )
    assert len(seen) == result.train_metrics_clientapp[1]["replies"] == 3  # FedAvg rounds down
    assert result.arrays["0"].numpy() == pytest.approx(np.average(seen, weights=np.add(seen, 1)))


def shrinking(way, **options):
    stated = "".join(f", {key}={value}" for key, value in options.items())
    return {"task": BLOBS, "scheme": "ideal", "client": f"{CLIENTS}:shrinking(way={way}{stated})"}


START = flat(Learner(Settings(task=BLOBS)).model)


def test_a_second_start_goes_on_and_a_schedule_spans_its_rounds():
    settings, arrays = Settings(task=BLOBS, engine="local", optimizer="adam"), None
    start = ArrayRecord(Learner(settings).model.state_dict())
    with fl_ris.open_grid(settings) as grid:
        whole = OverTheAirStrategy(settings).start(grid, start, 6).arrays
        strategy = OverTheAirStrategy(settings)
        for _ in range(2):
            arrays = strategy.start(grid, arrays or start, 3).arrays
        cosine = OverTheAirStrategy(settings.replace(schedule="cosine")).start(grid, start, 4)
    torch.testing.assert_close(
        arrays.to_torch_state_dict(), whole.to_torch_state_dict(), rtol=0, atol=0
    )
    steps = [metrics["learning_rate"] for metrics in cosine.train_metrics_clientapp.values()]
    assert steps == pytest.approx(0.05 * np.cos(np.pi * np.arange(4) / 8) ** 2)


def test_a_schedule_acts_though_the_client_ignores_lr():
    model = train(**shrinking("plainly"), schedule="inverse-sqrt", rounds=3).model
    np.testing.assert_allclose(
        flat(model), START * np.prod(1 - 0.1 / np.sqrt([1, 2, 3])), rtol=1e-5
    )


def test_the_model_may_hold_more_than_the_arrays():
    adapter = {name: value for name, value in network().state_dict().items() if name[0] == "4"}
    settings = Settings(**shrinking("plainly"), engine="local")
    with fl_ris.open_grid(settings) as grid:
        result = OverTheAirStrategy(settings, network()).start(grid, ArrayRecord(adapter), 2)
    torch.testing.assert_close(
        result.arrays.to_torch_state_dict(), {k: 0.81 * v for k, v in adapter.items()}
    )


def test_layers_that_clients_keep_are_left_alone_even_under_a_radio():
    found = flat(train(**shrinking("keeps-head"), rounds=2).model)
    np.testing.assert_allclose(found, [*0.81 * START[:-3], *START[-3:]], rtol=1e-5)
    noisy = flat(train(**shrinking("keeps-head") | {"scheme": "II"}).model)
    np.testing.assert_array_equal(noisy[-3:], START[-3:])
    assert train(**shrinking("one-keeps-bias"), rounds=1).metrics["devices"].tolist() == [3]


def test_the_seed_reaches_torch_numpy_and_random_by_node_and_round():
    first, again, other = (
        train(**shrinking("draws"), devices=1, seed=s).metrics[list("abc")] for s in (0, 0, 1)
    )
    assert first.equals(again)
    two_nodes = train(**shrinking("draws"), devices=2).metrics[list("abc")]
    assert len(set(np.ravel([first, other, two_nodes]))) == 3 * 5 * 3


def test_a_clients_state_lasts_through_resume(tmp_path):
    train(**shrinking("remembers draws"), rounds=2, participation=0.5, out=tmp_path)
    whole = train(**shrinking("remembers draws"), participation=0.5)
    assert distance(fl_ris.resume(tmp_path, rounds=5).model, whole.model) == 0
    np.testing.assert_allclose(
        flat(train(**shrinking("remembers"), rounds=3).model), START * 0.9 * 0.89 * 0.88, rtol=1e-5
    )


def test_on_ray_a_client_is_seeded_is_heard_and_keeps_its_state_when_its_worker_dies(
    tmp_path, capsys
):
    from fl_ris.engines.ray_session import ray_session

    way = "remembers draws dies prints"
    with ray_session(None):
        ours = train(**shrinking(way, mark=tmp_path / "a"), devices=2, nodes=2, engine="ray")
        printed = capsys.readouterr()
        settings = Settings(**shrinking(way, mark=tmp_path / "b"), devices=2, weighting="examples")
        with fl_ris.open_grid(settings) as grid:
            model = Learner(settings).model
            theirs = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord(model.state_dict()), 5)
    assert len(list(tmp_path.iterdir())) == 2
    assert "out of 1 in 2" in printed.out
    assert "err of 0 in 5" in printed.err
    assert distance(ours.model, train(**shrinking("remembers draws"), devices=2).model) == 0
    model.load_state_dict(theirs.arrays.to_torch_state_dict())
    assert (
        distance(
            model, train(**shrinking("remembers draws"), devices=2, weighting="examples").model
        )
        < 1e-6
    )


def test_a_clients_metrics_are_recorded_beside_ours(tmp_path):
    train(**shrinking("reports"), rounds=1, out=tmp_path)
    metrics = fl_ris.resume(tmp_path, rounds=3).metrics
    assert metrics[["nmse", "client_nmse"]].to_numpy().tolist() == [[0, 7]] * 3
    assert metrics["'=part"].tolist() == [(1 * 20 + 2 * 30 + 3 * 40) / 100] * 3
    assert json.loads(metrics["later_metrics"][1]) == {"late": 3}


def test_options_reach_the_train_config_and_an_error_has_its_place_and_a_hint(tmp_path):
    assert train(**shrinking("reads", epochs=2), rounds=1).metrics["epochs"].tolist() == [2]
    with pytest.raises(
        fl_ris.QuorumLost, match=r"'epochs' \(flower_clients.py, line \d+\).*KEY=VALUE"
    ):
        train(**shrinking("reads"), out=tmp_path)
    assert pd.read_csv(tmp_path / "faults.csv")["reason"].str.contains("flower_clients.py").all()


def test_under_flwr_run_unset_keys_reach_a_client_as_the_runs_settings():
    class RunConfigured(FlowersGrid):
        def _answer(self, message):
            unset = {"client": settings.client, "batch-size": "", "seed": ""}
            node = message.metadata.dst_node_id
            return client_app(message, Context(1, node, self.configs[node], RecordDict(), unset))

    settings = Settings(**shrinking("reads", epochs=2), devices=1)
    result = OverTheAirStrategy(settings).start(
        RunConfigured(None, {5: 0}), ArrayRecord({"w": torch.ones(1)}), 1
    )
    assert result.train_metrics_clientapp[1]["rows"] == 8


@pytest.mark.parametrize("form", ["demo_{}/client_app.py", "demo_{}.client_app"])
def test_a_client_in_a_package_loads_with_its_projects_config(tmp_path, monkeypatch, form):
    name = form.format("file" if form.endswith(".py") else "module")
    package = tmp_path / name.replace("/", ".").partition(".")[0]
    package.mkdir()
    (package / "__init__.py").touch()
    shutil.copy(CLIENTS, package / "task.py")
    (package / "client_app.py").write_text(
        f"import {package.name}.task\nfrom .task import shrinking"
    )
    (tmp_path / "pyproject.toml").write_text(
        '[tool.flwr.app.config]\nway = "reads"\nbatch-size = 32'
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    values = {"task": BLOBS, "rounds": 1, "client": f"{name}:shrinking(epochs=2)"}
    with pytest.raises(InputError, match="as in --batch-size 32"):
        train(**values)
    assert train(**values, batch_size=64).metrics["rows"].tolist() == [64]
