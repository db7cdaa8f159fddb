"""Plug-ins that the tests name, most of them broken on purpose."""

import os
import time
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from flwr.app import Message
from flwr.clientapp import ClientApp
from torch import nn

import fl_ris
from fl_ris.clients import client_app
from fl_ris.messages import protocol
from fl_ris.schemes.statistical import SchemeII


class Blobs(fl_ris.Task):
    """Small enough for thousands of rounds a second."""

    defaults: ClassVar = {
        "devices": 4,
        "batch_size": 8,
        "learning_rate": 0.05,
        "elements": 16,
        "split": "iid",
    }

    def data(self, data_dir):
        labels = torch.arange(300) % 3
        points = torch.randn(300, 5) + 2 * torch.eye(3, 5)[labels]
        return (points[:240], labels[:240]), (points[240:], labels[240:])

    def model(self):
        return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 3))


class Normalised(Blobs):
    """With a frozen layer that comes before the buffers."""

    def model(self):
        frozen = nn.Linear(5, 6).requires_grad_(False)
        return nn.Sequential(frozen, nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))


class WrongModel(Blobs):
    def model(self):
        return nn.Linear(7, 3)


class SeesGpus(Blobs):
    def model(self):
        import ray

        raise RuntimeError(f"the worker was given {len(ray.get_gpu_ids())} GPU")


class OverBudget(fl_ris.StatisticalScheme):
    def amplitudes(self, link):
        return 1.1 * link.reach / link.bound


class SlightlyBiased(SchemeII):
    def design(self, link, csi):
        design = super().design(link, csi)
        return replace(design, denoiser=design.denoiser * 1.02)


class WrongTheory(SchemeII):
    def theory(self, link, mean_norm):
        return fl_ris.ErrorParts(*(1.1 * part for part in super().theory(link, mean_norm)))


class WrongShape(SchemeII):
    def design(self, link, csi):
        return replace(super().design(link, csi), transmit=np.ones(99))


class Amplifying(SchemeII):
    def design(self, link, csi):
        design = super().design(link, csi)
        return replace(design, steering=2 * design.steering)


class WrongAttack(fl_ris.Attack):
    def signals(self, target):
        return np.ones(3)


class WrongChannel(fl_ris.RisChannel):
    def scatter(self, draws, purpose, senders, elements):
        return np.ones(3)


# Our client, but partition 1 misbehaves in round 2 as the option `fault` says.
faulty = ClientApp()
faulty.query(protocol.ENROL)(client_app)


@faulty.train()
def misbehave(message, context):
    fault, round = context.run_config["fault"], message.content["config"][protocol.ROUND]
    partition = context.node_config["partition-id"]
    if fault == "random" and np.random.default_rng([round, partition]).random() < 0.3:
        raise ConnectionError("dropped")
    if fault == "all" and round == 3:
        raise RuntimeError("power cut")
    answer = client_app(message, context)
    if (partition, round) != (1, 2):
        return answer
    reply = protocol.Reply.from_content(answer.content)
    match fault:
        case "raise":
            raise RuntimeError("=out of battery")
        case "hang":
            time.sleep(60)
        case "die":
            os._exit(1)
        case "shape":
            reply = replace(reply, vectors=reply.vectors[:, 1:])
        case "nan":
            reply = replace(reply, vectors=reply.vectors * np.float32("nan"))
        case "impostor":
            reply = replace(reply, devices=reply.devices - 1)
    return Message(reply.to_content(), reply_to=message)


# Every node claims the first device.
twins = ClientApp()


@twins.query(protocol.ENROL)
def claim_first(message, context):
    return Message(protocol.Enrolment(examples=[1]).to_content(), reply_to=message)
