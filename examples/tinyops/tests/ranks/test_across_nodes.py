"""Every rank runs this file, under torchrun."""

import os

import pytest
import torch
import torch.distributed as dist
from tinyops import join_group


@pytest.fixture(scope="module")
def device():
    yield join_group(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    dist.destroy_process_group()


def test_all_reduce(device):
    total = torch.ones(4, device=device)
    dist.all_reduce(total)
    assert total.tolist() == [dist.get_world_size()] * 4


def test_the_ranks_are_on_all_nodes(device):
    nodes = [None] * dist.get_world_size()
    dist.all_gather_object(nodes, os.environ["SLURMD_NODENAME"])
    assert len(set(nodes)) == int(os.environ["GROUP_WORLD_SIZE"]) > 1
