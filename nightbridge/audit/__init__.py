"""What a translator keeps of motion and order, against what the encoder's tokens held."""

from nightbridge.audit.auditing import audit

__all__ = ["audit"]
