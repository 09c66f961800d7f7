"""The pieces that programs are made of.

A lane takes a tensor `x` of its own and computes `r`. After `#`, a line lists the operators that
only it can make, derivatives and decompositions included, or a constant that only its guards hold.
`@` stands for the lane's number.
"""

from typing import NamedTuple


class Lane(NamedTuple):
    lines: str
    definitions: str = ""  # At the top level of the file.
    layers: str = ""  # In `__init__`.
    needs: str = ""  # What a stage must be able to trace.


# `{f}`, `{g}` and `{h}` become three of these, and `{F}`, `{G}` and `{H}` their operators.
UNARY = {
    "sin": "sin cos",
    "tanh": "tanh tanh_backward",
    "sigmoid": "sigmoid sigmoid_backward",
    "exp": "exp",
    "sinh": "sinh cosh",
    "relu": "relu threshold_backward",
    "atan": "atan",
}

# `{GRAD}` and `{VMAP}` become the calls with which those transforms switch modes.
MODE_SWITCHES = {
    "GRAD": "_saved_tensors_hooks_disable _saved_tensors_hooks_enable _grad_increment_nesting "
    "_grad_decrement_nesting set_inplace_requires_grad_allowed",
    "VMAP": "lazy_load_decompositions _vmap_increment_nesting _vmap_decrement_nesting",
}

LANES = {
    "chain": Lane("""
        a = x.{f}()  # {F}
        b = torch.{g}(a)  # {G}
        r = b.{h}()  # {H}
    """),
    "fork": Lane("""
        a = x.{f}()  # {F}
        b = a.{g}()  # {G}
        c = a.{h}()  # {H}
        r = torch.maximum(b, c)  # maximum masked_fill
    """),
    "views": Lane("""
        a = x.{f}()  # {F}
        b = a.transpose(0, 1)  # transpose permute
        c = b.unsqueeze(0)  # unsqueeze squeeze
        d = c.flip(1)  # flip
        r = d.{g}()  # {G}
    """),
    "write through a view": Lane("""
        a = x.clone()
        v = a.select(1, 2)  # select select_backward select_scatter
        v.{f}_()  # {F} copy select_scatter
        r = a.{g}()  # {G}
    """),
    "write under a view": Lane("""
        a = x.clone()
        v = a.transpose(0, 1).unsqueeze(0)  # transpose permute unsqueeze squeeze
        a.{f}_()  # {F}
        b = x.{h}()  # {H}
        c = v.{g}()  # {G}
        r = c + b.sum()
    """),
    "write through and under a view": Lane("""
        a = x.clone()
        v = a.narrow(1, 1, 2)  # narrow slice slice_backward
        v.fmod_(9)  # fmod copy
        a.{g}_()  # {G}
        r = v.{h}()  # {H}
    """),
    "write to a buffer": Lane(
        """
        a = x.{f}()  # {F}
        self.seen@.sub_(a.detach().amax(0))  # amax copy
        r = a.{g}()  # {G}
        """,
        layers="self.register_buffer('seen@', torch.zeros(4))",
    ),
    "layers": Lane(
        """
        a = self.linear@(x)  # linear addmm mm t permute
        b = self.norm@(a)  # layer_norm native_layer_norm native_layer_norm_backward var_mean rsqrt
        r = b.{f}()  # {F}
        """,
        layers="self.linear@, self.norm@ = nn.Linear(4, 4), nn.LayerNorm(4)",
    ),
    "convolution": Lane(
        """
        a = x[:, :, None, None]  # unsqueeze squeeze slice
        b = self.conv@(a)  # conv2d convolution convolution_backward
        c = self.pool@(b)  # max_pool2d max_pool2d_with_indices max_pool2d_with_indices_backward \
            unsqueeze
        r = c.{f}()  # {F}
        """,
        layers="self.conv@, self.pool@ = nn.Conv2d(4, 4, 1, padding=1), nn.MaxPool2d(2)",
    ),
    "several results": Lane("""
        a = x.{f}()  # {F}
        b, c = a.split(2, dim=1)  # split split_with_sizes cat slice
        d, _ = b.sort(dim=1)  # sort scatter
        r = torch.maximum(d, c)  # maximum masked_fill
    """),
    "sizes": Lane("""
        a = x.{f}()  # {F}
        b = a.reshape(x.shape[0], 2, 2)  # reshape view sym_size
        torch._assert(x.shape[0] < 6000, "")  # 6000 5999
        r = b.{g}()  # {G}
    """),
    "branch on a size": Lane(
        """
        a = x.{f}()  # {F}
        if a.shape[0] * a.shape[0] != 49:  # 49
            a = a.{g}()  # {G}
        if a.shape[0] < 5000:  # 5000 4999
            a = a.flip(0)  # flip
        r = a.{h}()  # {H}
        """,
        needs="values",
    ),
    "mask": Lane(
        """
        a = x.{f}()  # {F}
        b = a[x > 0]  # gt index index_put
        torch._check(b.shape[0] <= 4001)  # 4001
        r = b.{g}()  # {G}
        """,
        needs="unbacked",
    ),
    "item": Lane(
        """
        n = x.argmax().item()  # argmax item _local_scalar_dense
        a = x.{f}()  # {F}
        torch._check(n != 4003)  # 4003
        b = torch.arange(n + 2)  # arange
        c = b.{g}()  # {G}
        r = a.sum() + c.sum()
        """,
        needs="unbacked",
    ),
    "cond": Lane(
        """
        a = x.{f}()  # {F}
        r = torch.cond(a.mean() > 0, yes@, no@, (a,))  # mean gt
        """,
        definitions="""
        def yes@(t):
            return t.{g}()  # {G}
        def no@(t):
            u = t.flip(0)  # flip
            return u.{h}()  # {H}
        """,
        needs="ops",
    ),
    "loop": Lane(
        """
        a = x.detach().{f}()  # {F}
        _, b = while_loop(again@, step@, (torch.zeros((), dtype=torch.long), a))
        r = b.{h}() + x  # {H}
        """,
        definitions="""
        def again@(i, t):
            return i < 3  # lt
        def step@(i, t):
            u = t.{g}()  # {G}
            return i + 1, u
        """,
        needs="ops",
    ),
    "region": Lane(
        """
        with torch.no_grad():  # _set_grad_enabled
            a = x.{f}()  # {F}
            b = a.{g}()  # {G}
        r = (b * x).{h}()  # {H}
        """,
        needs="region",
    ),
    "checkpoint": Lane(
        """
        a = checkpoint(twice@, x, use_reentrant=False)
        r = a.{h}()  # {H}
        """,
        definitions="""
        def twice@(t):
            u = t.{f}()  # {F}
            return u.{g}()  # {G}
        """,
        needs="autograd",
    ),
    "own backward": Lane(
        """
        a = Own@.apply(x)
        r = a.{h}()  # {H}
        """,
        definitions="""
        class Own@(torch.autograd.Function):
            @staticmethod
            def forward(ctx, t):
                return t.{f}()  # {F}
            @staticmethod
            def backward(ctx, gradient):
                return gradient.{g}()  # {G}
        """,
        needs="autograd",
    ),
    "grad": Lane(
        """
        a = torch.func.grad(loss@)(x)  # {GRAD}
        r = a.{h}()  # {H}
        """,
        definitions="""
        def loss@(t):
            u = t.{f}()  # {F}
            v = u.{g}()  # {G}
            return v.sum()
        """,
        needs="grad",
    ),
    "vmap": Lane(
        """
        a = torch.func.vmap(row@)(x)  # {VMAP}
        r = a.{h}()  # {H}
        """,
        definitions="""
        def row@(t):
            u = t.{f}()  # {F}
            return u.{g}()  # {G}
        """,
        needs="vmap",
    ),
}
