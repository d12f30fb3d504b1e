"""The TorchSim model: `from dpaot.runtime.torchsim import TorchSimModel`. It needs the extra `torchsim`."""

from .integrations.torchsim import TorchSimModel

__all__ = ["TorchSimModel"]
