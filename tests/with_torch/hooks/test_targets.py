"""`targets.txt` lists what is patched, so that each new patch is a visible decision."""

import re
from pathlib import Path

import pytest

from fastframes.torch._hooks.registry import HOOKS

pytestmark = pytest.mark.holds_without_hooks
LIST = Path(__file__).with_name("targets.txt")


def patches_by_target():
    """Each target's patches, innermost first, with the hooks that have them."""
    found = {}
    for name, hook in HOOKS.items():
        for patch in hook.patches:
            found.setdefault(patch.target.name, {}).setdefault(patch, {})[name] = None
    return {
        target: sorted(patches.items(), key=lambda item: item[0].outermost)
        for target, patches in sorted(found.items())
    }


def listing():
    lines = []
    for target, patches in patches_by_target().items():
        lines.append(target)
        for patch, hooks in patches:
            roles = (f"{role}={each.__name__}" for role, each in patch.callbacks.items() if each)
            lines.append(f"    {', '.join(hooks)}: {', '.join(roles)}")
    return "\n".join(lines) + "\n"


def test_the_targets_and_the_order_of_their_callbacks():
    assert listing() == LIST.read_text(), f"if that is meant, run: python {__file__}"


def test_there_are_few_and_all_are_torchs_or_its_exporters():
    targets = patches_by_target()
    assert len(targets) <= 104
    packages = {re.split("[.:]", target)[0] for target in targets}
    assert packages == {"torch", "onnx_ir", "onnxscript", "os"}


if __name__ == "__main__":
    LIST.write_text(listing())
