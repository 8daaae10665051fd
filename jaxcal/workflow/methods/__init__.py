"""``calibrate`` with a chosen method, on one emulator or straight on a fast simulator."""

from jaxcal.workflow.methods.routes import calibrate_by

__all__ = ["calibrate_by"]
