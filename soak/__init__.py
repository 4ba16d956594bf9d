"""A soak and stress tester for MinerU document-parsing services."""

__version__ = "0.3.1"
