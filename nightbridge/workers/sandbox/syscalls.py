"""The system calls that a sandboxed process may make, enforced by seccomp. Every other one fails with EPERM.

This list alone forbids sockets, programs, new processes, signals and changes to files' metadata, so the sandbox is
as tight under the first version of Landlock, which knows only how to forbid opening files, as under the latest.
"""

import errno
import os

_HARMLESS = {
    "memory": "brk mmap munmap mremap mprotect madvise mincore membarrier get_mempolicy set_mempolicy mbind",
    "open descriptors": "read readv pread64 write writev lseek close dup dup2 dup3 getdents64 recvfrom sendto shutdown",
    "looking at paths": "stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getcwd",
    "waiting": "poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 pipe pipe2 pause",
    "threads": "futex set_robust_list set_tid_address rseq sched_yield sched_getaffinity getcpu exit exit_group",
    "scheduling": "sched_getparam sched_getscheduler sched_get_priority_max sched_get_priority_min",
    "its own signals": "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer",
    "time": "clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage",
    "facts": "getpid gettid getppid getuid geteuid getgid getegid getrlimit uname sysinfo getrandom",
}
_CLONE_THREAD = 0x10000
_PR_SET_NAME, _PR_GET_NAME = 15, 16
_IOCTL_KIND = 0xFF00
_GPU_IOCTL_KINDS = (0x4600, 0x0000, 0x0700, 0x4700)  # NVIDIA's driver, its unified memory (two), and WSL's


def restrict(gpu: bool) -> None:
    """Forbid every thread of this process all other calls."""
    import fcntl
    import termios

    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    rules.set_attr(seccomp.Attr.CTL_TSYNC, 1)

    def allow(name: str, *conditions: seccomp.Arg) -> None:
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # each architecture lacks some
            rules.add_rule(seccomp.ALLOW, name, *conditions)

    def equal(argument: int, value: int) -> seccomp.Arg:
        return seccomp.Arg(argument, seccomp.EQ, value)

    def masked(argument: int, mask: int, value: int) -> seccomp.Arg:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    for name in " ".join(_HARMLESS.values()).split():
        allow(name)
    for name, flags in (("open", 1), ("openat", 2)):
        # Landlock decides which files. Before Linux 6.2 it let a file that was opened for reading be truncated.
        allow(name, masked(flags, os.O_ACCMODE | os.O_TRUNC, os.O_RDONLY))
        allow(name, masked(flags, os.O_ACCMODE, os.O_WRONLY))
        allow(name, masked(flags, os.O_ACCMODE, os.O_RDWR))
    allow("clone", masked(0, _CLONE_THREAD, _CLONE_THREAD))
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")  # its flags cannot be checked; libc then uses clone
    allow("kill", equal(0, os.getpid()))
    allow("tgkill", equal(0, os.getpid()))
    allow("sched_setaffinity", equal(0, 0))
    allow("prlimit64", equal(0, 0), equal(2, 0))  # reading its own limits
    for option in (_PR_SET_NAME, _PR_GET_NAME):
        allow("prctl", equal(0, option))
    for command in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL):
        allow("fcntl", equal(1, command))
    for request in (termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX):
        allow("ioctl", masked(1, 0xFFFFFFFF, request))
    if gpu:
        for kind in _GPU_IOCTL_KINDS:
            allow("ioctl", masked(1, _IOCTL_KIND, kind))
    rules.load()
