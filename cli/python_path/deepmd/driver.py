"""Where DeePMD-kit is installed, its entry point makes dpdata import this module."""

from dpaot.runtime.integrations.dpdata import DPDriver, register_as_deepmd_kit

__all__ = ["DPDriver"]

register_as_deepmd_kit()
