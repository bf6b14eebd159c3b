//go:build amd64 || arm64

package finisher

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// allowedCalls serve Go's runtime, the C library's threads, and descriptors that the process already has.
var allowedCalls = []uint32{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_RECVMSG, unix.SYS_SENDMSG, unix.SYS_CLOSE, unix.SYS_PREAD64, unix.SYS_LSEEK,
	unix.SYS_ACCEPT4, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_GETSOCKOPT, unix.SYS_FSTAT, unix.SYS_FSTATFS,
	unix.SYS_MEMFD_CREATE, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_SYSINFO, unix.SYS_GETRLIMIT,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE, unix.SYS_BRK,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2, unix.SYS_PSELECT6, unix.SYS_PPOLL,
	unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_CLOCK_GETTIME, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_RESTART_SYSCALL,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_GETRANDOM, unix.SYS_RSEQ, unix.SYS_SET_ROBUST_LIST, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
}

// filterSystemCalls makes every other call fail with ENOSYS, in all threads and for good.
// So the process can open no file or socket, start no process, and signal none but itself.
func filterSystemCalls() error {
	raw, err := bpf.Assemble(systemCallFilter())
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, instruction := range raw {
		filter[i] = unix.SockFilter{Code: instruction.Op, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K}
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	// The kernel may lack seccomp, or a service manager's own filter may forbid it.
	if errno != 0 && errno != unix.ENOSYS && errno != unix.EPERM {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}

func systemCallFilter() []bpf.Instruction {
	// These are offsets in struct seccomp_data. Both processors are little-endian.
	const number, architecture, firstArgument, secondArgument = 0, 4, 16, 24
	allow, refuse := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}, bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	native := uint32(unix.AUDIT_ARCH_X86_64)
	if runtime.GOARCH == "arm64" {
		native = unix.AUDIT_ARCH_AARCH64
	}
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: architecture, Size: 4}, bpf.JumpIf{Val: native, SkipTrue: 1}, refuse,
		bpf.LoadAbsolute{Off: number, Size: 4},
	}
	for _, call := range allowedCalls {
		program = append(program, bpf.JumpIf{Val: call, SkipFalse: 1}, allow)
	}
	allowIf := func(call, argument uint32, test bpf.JumpTest, values ...uint32) {
		program = append(program, bpf.JumpIf{Val: call, SkipFalse: uint8(2*len(values) + 2)}, bpf.LoadAbsolute{Off: argument, Size: 4})
		for _, value := range values {
			program = append(program, bpf.JumpIf{Cond: test, Val: value, SkipFalse: 1}, allow)
		}
		program = append(program, refuse)
	}
	allowIf(unix.SYS_CLONE, firstArgument, bpf.JumpBitsSet, unix.CLONE_THREAD)
	allowIf(unix.SYS_PRLIMIT64, firstArgument, bpf.JumpEqual, 0)
	allowIf(unix.SYS_TGKILL, firstArgument, bpf.JumpEqual, uint32(os.Getpid()))
	allowIf(unix.SYS_FCNTL, secondArgument, bpf.JumpEqual,
		unix.F_DUPFD_CLOEXEC, unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL, unix.F_GET_SEALS, unix.F_ADD_SEALS)
	return append(program, refuse)
}
