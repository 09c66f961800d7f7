"""Each way to cut a gradient off. A comment marks the line that a finding should end with."""

import functools

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastframes.torch as fft
from fastframes.torch._watching.torch_api import spare_key
from support import marks, notes

pytestmark = pytest.mark.filterwarnings("ignore:fastframes", "ignore::UserWarning")


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.first(x).tanh()
        return self.second(hidden)


class Net(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.encoder = Encoder()  # made
        self.head, self.way = nn.Linear(4, 1), way

    def forward(self, x):
        return self.head(x + self.way(self.encoder, x)).sum()


ENCODER = ", ".join(f"encoder.{a}.{b}" for a in ("first", "second") for b in ("weight", "bias"))


def by_argmax(encoder, x):
    classes = encoder(x).argmax(-1)  # cut
    return nn.functional.one_hot(classes, 4).float()


def by_a_cast(encoder, x):
    whole = encoder(x).long()  # cut
    return whole * 0.5


def by_detach(encoder, x):
    features = encoder(x)
    logged = features.detach().norm()
    kept = features.detach()  # cut
    return kept.flatten()[:4] + 0 * len(logged.shape)


def by_detach_in_place(encoder, x):
    features = encoder(x)
    features.detach_()  # cut
    return features * 2


def by_a_new_leaf(encoder, x):
    leaf = encoder(x).detach().requires_grad_()  # cut
    return leaf * 2


def by_data(encoder, x):
    values = encoder(x).data  # cut
    return values + 1


def by_item(encoder, x):
    number = encoder(x).sum().item()  # cut
    half = number / 2
    return x * half


def by_tolist(encoder, x):
    rows = encoder(x).tolist()  # cut
    return torch.tensor(rows)


def by_a_new_tensor(encoder, x):
    features = encoder(x)
    return torch.tensor([row.sum() for row in features])[:4]  # cut


def by_a_copy(encoder, x):
    features = encoder(x)
    return torch.tensor(features)  # cut


def by_numpy(encoder, x):
    array = encoder(x).detach().numpy()  # cut
    doubled = array * 2
    return torch.from_numpy(doubled)


def by_no_grad(encoder, x):
    with torch.no_grad():
        features = encoder(x)  # cut
    return features


@torch.no_grad()
def by_a_decorator(encoder, x):
    return encoder(x)  # cut


def by_a_checkpoint(encoder, x):
    return checkpoint(encoder, x, use_reentrant=True)  # cut


def timed(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Encoding(torch.autograd.Function):
    @classmethod
    @timed
    def forward(cls, ctx, encoder, x):
        return encoder(x)


@timed
def by_a_decorated_function(encoder, x):
    return Encoding.apply(encoder, x)  # cut


def by_storing(encoder, x):
    buffer = torch.zeros(8, 4)
    buffer[2:] = encoder(x)[2:].detach()  # cut
    return buffer


def by_wrapping(encoder, x):
    leaf = torch.autograd.Variable(encoder(x), requires_grad=True)
    return leaf * 2  # cut


def by_a_parameter(encoder, x):
    return x @ nn.Parameter(encoder(x)[:4])  # cut


class Rounds(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, gradient: None)


def by_a_backward(encoder, x):
    features = encoder(x)
    return Rounds.apply(features)  # cut


class Scales(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, scale: x * scale)
    backward = staticmethod(lambda ctx, gradient: (None, gradient.sum()))


def by_a_backward_for_one_input(encoder, x):
    return Scales.apply(encoder(x), torch.ones((), requires_grad=True))  # cut


def only_logged(encoder, x):
    features = encoder(x)  # unreached
    print(features.mean().item(), features.detach().argmax())
    return x * 0.5 + torch.tensor([1.0, 2.0, 3.0, 4.0])


def never_called(encoder, x):
    return x


def train(model, forward=None, has_optimizer=True):
    optimizer = torch.optim.Adam(model.parameters()) if has_optimizer else None
    with fft.find_lost_gradients() as recording:
        for _ in range(2):
            (model if forward is None else forward)(torch.randn(8, 4)).backward()
            if optimizer:
                optimizer.step()
            model.zero_grad()
    return recording


def found(recording):
    lost = recording.lost_gradients
    return [(each.name, each.stack[-1].line.rpartition("# ")[2]) for each in lost]


WAYS = {
    by_argmax: "aten.argmax, which gives int64",
    by_a_cast: "a cast",
    by_detach: "detach()",
    by_detach_in_place: "detach()",
    by_a_new_leaf: "detach()",
    by_data: ".data",
    by_item: "item()",
    by_tolist: "tolist()",
    by_a_new_tensor: "torch.tensor()",
    by_a_copy: "a detached copy",
    by_numpy: "detach()",
    by_no_grad: "no_grad",
    by_a_decorator: "no_grad",
    by_a_checkpoint: "an autograd.Function",
    by_a_decorated_function: "an autograd.Function",
    by_storing: "detach()",
    by_wrapping: "a detached copy",
    by_a_parameter: "a detached copy",
    by_a_backward: "backward returns None",
    by_a_backward_for_one_input: "backward returns None",
    only_logged: "never reaches the loss",
    never_called: "never called",
}
MARKS = {only_logged: "unreached", never_called: "made"}


@pytest.mark.parametrize("has_optimizer", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_the_parameters_and_the_line(way, has_optimizer):
    if way in (by_a_copy, by_wrapping) and not spare_key.claim():
        pytest.skip("a dispatch mode sees the `detach` itself, and names that")
    with pytest.warns(RuntimeWarning, match="encoder.first.weight, .* got no gradient") as caught:
        recording = train(Net(way), has_optimizer=has_optimizer)
    assert found(recording) == [(ENCODER, MARKS.get(way, "cut"))]
    (warning,) = (str(each.message) for each in caught if each.category is RuntimeWarning)
    assert WAYS[way] in warning.partition("\n")[0]
    with pytest.raises(AssertionError, match="1 lost gradient, and the limit is 0"):
        recording.check(lost_gradients=0)


@pytest.mark.parametrize("way", [only_logged, never_called])
@pytest.mark.parametrize(
    "measure",
    [
        lambda parameters: sum(each.norm().item() for each in parameters),
        lambda parameters: nn.utils.parameters_to_vector(parameters).norm(),
    ],
    ids=["one by one", "together"],
)
def test_a_line_that_logs_the_weights_is_not_blamed(way, measure):
    model = Net(way)

    def forward(x):
        measure(model.parameters())
        return model(x)

    assert found(train(model, forward)) == [(ENCODER, MARKS[way])]


def test_a_methods_use_of_its_models_own_parameter_is_no_logging():
    class Scaled(nn.Linear):
        def training_step(self, x):
            self(x) * self.scale.exp()  # unreached
            return self(x).sum()

    model = Scaled(4, 1)
    model.scale = nn.Parameter(torch.ones(()))
    assert found(train(model, model.training_step)) == [("scale", "unreached")]


def test_a_parameter_of_no_module_is_named_where_it_is_used_alone():
    model, scale = nn.Linear(4, 1), nn.Parameter(torch.ones(()))

    def forward(x):
        scale.exp()  # unreached
        return model(x).sum()

    recording = train(model, forward, has_optimizer=False)
    assert found(recording) == [("a parameter of no module", "unreached")]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("way", [by_argmax, by_detach, by_data, by_no_grad, never_called])
def test_in_compiled_code(way, backend):
    model = Net(way)
    recording = train(model, torch.compile(model, backend=backend))
    assert found(recording) == [(ENCODER, MARKS.get(way, "cut"))]
    assert len(recording.compiles) == 1 or torch.__version__ < "2.13"


@pytest.mark.skipif(torch.__version__ >= "2.14.dev0", reason="`apply` has no frame")
def test_a_function_whose_forward_is_an_object_is_named_where_it_is_applied():
    class Forward:
        def __call__(self, ctx, encoder, x):
            return encoder(x)

    class Applied(torch.autograd.Function):
        forward = Forward()

    def way(encoder, x):
        return Applied.apply(encoder, x)  # cut

    with pytest.warns(RuntimeWarning, match="an autograd.Function"):
        assert found(train(Net(way))) == [(ENCODER, "cut")]


def test_each_of_several_cuts_is_a_candidate():
    def both(encoder, x):
        features = encoder(x)
        scale = features.detach().std()  # one
        return (features > 0) * scale  # other

    recording = train(Net(both))
    assert sorted(found(recording)) == [(ENCODER, "one"), (ENCODER, "other")]
    assert all("candidate" in each.detail for each in recording._findings())


def test_only_what_lies_before_the_cut_is_lost():
    def between(encoder, x):
        return encoder.second(encoder.first(x).detach())  # cut

    assert found(train(Net(between))) == [("encoder.first.weight, encoder.first.bias", "cut")]


def test_a_parameter_that_its_module_does_not_use():
    class Scaled(nn.Linear):
        def __init__(self):
            super().__init__(4, 1)
            self.scale = nn.Parameter(torch.ones(1))  # made

    model = Scaled()
    assert found(train(model, lambda x: model(x).sum())) == [("scale", "made")]


def test_a_model_in_the_optimizer_that_is_never_called():
    used = Net(lambda encoder, x: encoder(x))
    idle = Encoder()  # made
    optimizer = torch.optim.SGD([*used.parameters(), *idle.parameters()])
    with fft.find_lost_gradients() as recording:
        used(torch.ones(4)).backward()
        optimizer.step()
    assert found(recording) == [(ENCODER.replace("encoder", "Encoder"), "made")]


def test_a_loss_that_needs_no_gradient_gets_the_cut_as_a_note():
    encoder, x = Encoder(), torch.ones(8, 4)
    with fft.find_lost_gradients():
        encoder(x).sum().backward()
        with pytest.raises(RuntimeError, match="element 0 of tensors") as caught:
            by_argmax(encoder, x).sum().backward()
    assert marks(caught.value) == ["cut"]
    assert "first.weight" in notes(caught.value)


def test_a_check_does_not_pass_blind():
    with fft.find_lost_gradients() as recording:
        Net(by_detach)(torch.ones(8, 4))
    with pytest.raises(RuntimeError, match="no backward pass ran"):
        recording.check(lost_gradients=0)
    assert found(train(Net(by_detach))) != []


def test_a_backward_that_returns_none_for_a_parameter():
    shift, scale = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(()))
    with pytest.warns(match="backward returns None"), fft.find_lost_gradients() as recording:
        Scales.apply(shift, scale).sum().backward()  # cut
    assert [each.stack[-1].line[-5:] for each in recording.lost_gradients] == ["# cut"]
