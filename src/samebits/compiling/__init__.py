"""torch.compile's backend "samebits": any model, with eager's bytes."""

from .report import CompileReport, GraphReport, compile_report

__all__ = ["CompileReport", "GraphReport", "compile_report"]
