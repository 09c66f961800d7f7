"""Programs in which all is well. Each also has a planted cut, which must be the only finding."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastframes.torch as fft

pytestmark = pytest.mark.filterwarnings("ignore:fastframes", "ignore::UserWarning")
X = torch.linspace(-1, 1, 32).view(8, 4)


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))


def sgd(*models):
    return torch.optim.SGD([each for model in models for each in model.parameters()], 0.01)


def frozen(planted):
    model = network()
    model[0].requires_grad_(False)
    optimizer = sgd(model)
    for _ in range(3):
        (model(X).sum() + planted()).backward()
        optimizer.step()


def with_a_teacher(planted):
    student, teacher = network(), network()
    optimizer = sgd(student)
    for _ in range(3):
        with torch.no_grad():
            target = teacher(X)
        ((student(X) - target).square().mean() + planted()).backward()
        optimizer.step()


def with_a_teacher_in_the_optimizer(planted, update=None):
    student = network()
    teacher = copy.deepcopy(student).train(update is not None)
    optimizer = sgd(student, teacher)
    for _ in range(3):
        ((student(X) - teacher(X).detach()).square().mean() + planted()).backward()
        optimizer.step()
        for own, theirs in zip(teacher.parameters(), student.parameters(), strict=True):
            if update:
                update(own, theirs)


def with_an_average_in_place(planted):
    with_a_teacher_in_the_optimizer(planted, lambda own, theirs: own.data.lerp_(theirs.data, 0.1))


def with_an_assigned_average(planted):
    def update(own, theirs):
        own.data = 0.9 * own.data + 0.1 * theirs.data

    with_a_teacher_in_the_optimizer(planted, update)


def gan(planted, generator_steps=(2,)):
    generator, critic = network(), network()
    optimizers = sgd(generator), sgd(critic)
    for step in range(3):
        (critic(generator(X).detach()).mean() + planted()).backward()
        optimizers[1].step()
        if step in generator_steps:
            critic(generator(X)).mean().neg().backward()
            optimizers[0].step()


def gan_whose_generator_has_not_had_its_turn(planted):
    gan(planted, ())


def straight_through_and_logged(planted):
    model, history = network(), []
    optimizer = sgd(model)
    for _ in range(3):
        soft = model(X)
        hard = soft + (soft.round() - soft).detach()
        history += soft.mean().item(), soft.detach().numpy(), soft.argmax()
        (hard.sum() + planted()).backward()
        optimizer.step()


def with_experts(planted):
    experts = nn.ModuleList(network() for _ in range(3))
    optimizer = sgd(experts)
    for expert in experts:
        (expert(X).sum() + planted()).backward()
        optimizer.step()
        optimizer.zero_grad()


def checkpointed(planted):
    model = network()
    optimizer = sgd(model)
    for is_reentrant in (True, False):
        hidden = checkpoint(model[1:], model[0](X), use_reentrant=is_reentrant)
        (hidden.sum() + planted()).backward()
        optimizer.step()


def with_a_gradient_penalty(planted):
    model, x = nn.Bilinear(4, 4, 1, bias=False), X.clone().requires_grad_()
    optimizer = sgd(model)
    (slope,) = torch.autograd.grad(model(x, x).sum(), x, create_graph=True)
    (slope.square().sum() + planted()).backward()
    optimizer.step()


def stepped_in_backward(planted):
    model = network()
    optimizers = {each: torch.optim.SGD([each]) for each in model.parameters()}

    def step(parameter):
        optimizers[parameter].step()
        parameter.grad = None

    for each in optimizers:
        each.register_post_accumulate_grad_hook(step)
    (model(X).sum() + planted()).backward()


def moved_between_steps(planted):
    model = network()
    model(X)
    optimizer = sgd(model.double())
    (model(X.double()).sum() + planted()).backward()
    optimizer.step()


def of_plain_tensors(planted):
    weight = torch.ones(4, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for _ in range(2):
        ((X @ weight).sum() + planted()).backward()
        optimizer.step()


@pytest.mark.parametrize(
    "program",
    [
        *(frozen, with_a_teacher, with_a_teacher_in_the_optimizer, with_an_average_in_place),
        *(with_an_assigned_average, gan, gan_whose_generator_has_not_had_its_turn),
        *(straight_through_and_logged, with_experts, checkpointed, stepped_in_backward),
        *(moved_between_steps, of_plain_tensors, with_a_gradient_penalty),
    ],
)
def test_only_the_planted_cut_is_found(program):
    lost = nn.Bilinear(4, 4, 1, bias=False)
    optimizer = sgd(lost)
    with fft.find_lost_gradients() as recording:
        program(lambda: lost(X, X).sum().detach())
        optimizer.step()
    assert [each.name.rpartition(".")[2] for each in recording.lost_gradients] == ["weight"]
    assert "detach()" in recording.lost_gradients[0].stack[-1].line


@pytest.mark.holds_without_hooks
def test_a_subclass_knows_data_and_detach_as_it_does_without():
    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    known, tensor = [torch.Tensor.data.__get__, torch.Tensor.detach], X.as_subclass(Spy)
    seen = []
    with fft.find_lost_gradients():
        assert type(tensor.data) is type(tensor.detach()) is Spy
        torch.utils.swap_tensors(nn.Parameter(X.clone()).sin().detach(), X.clone())
    assert seen == known
    assert "data" not in vars(torch.Tensor)
