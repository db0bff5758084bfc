import copy

import pytest
import torch

from sparring.training.optimizer import OPTIMIZERS, Optimizer


def update(model, optimizer, number):
    """As in PPO, the critic learns alone at first."""
    model.requires_grad_(number >= 2)
    model.critic.requires_grad_(True)
    loss = sum((parameter + number).sin().sum() for parameter in model.parameters())
    optimizer.step([optimizer.gradients(loss)], 0.01)


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("taken", [0, 1, 3])
def test_a_loaded_state_gives_the_same_updates(model, kind, taken):
    optimizer = Optimizer(model, 1.0, kind)
    for number in range(taken):
        update(model, optimizer, number)
    twin = copy.deepcopy(model)
    resumed = Optimizer(twin, 1.0, kind)
    resumed.load(optimizer.state())
    for number in range(taken, 5):
        update(model, optimizer, number)
        update(twin, resumed, number)
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), atol=0, rtol=0)
