from torch.nn import Module
from torch.nn.modules import module as module_globals


def has_hooks(module: Module) -> bool:
    """Return whether calling ``module`` runs a hook, which an optimized path must not skip."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module_globals._global_forward_hooks
        or module_globals._global_forward_pre_hooks
    )
