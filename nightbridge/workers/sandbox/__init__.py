"""A sandbox for code that is not the user's own. docs/sandbox.md states its limits.

`processes` and `child` are the caller's side. `template` is the warm process that forks each child, and
`confinement` locks a child in, with the rules of `paths` and `syscalls`.
"""

from nightbridge.workers.sandbox.child import Child
from nightbridge.workers.sandbox.confinement import unavailable
from nightbridge.workers.sandbox.processes import Sandbox

__all__ = ["Child", "Sandbox", "unavailable"]
