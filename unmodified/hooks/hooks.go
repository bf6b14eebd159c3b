package hooks

import (
	_ "embed"

	"github.com/duet/duet/unmodified/stdedit"
)

var (
	//go:embed inject/syscall.go.txt
	syscallSource string
	//go:embed inject/poll.go.txt
	pollSource string
	//go:embed inject/net.go.txt
	netSource string
	//go:embed inject/runtime.go.txt
	runtimeSource string
)

// Packages returns the changes, which fit every supported release of Go.
func Packages() []stdedit.Package {
	return []stdedit.Package{
		{Path: "syscall", Edits: syscallEdits(), Files: []stdedit.File{{Name: "duet_syscall.go", Source: syscallSource}}},
		{Path: "internal/syscall/unix", Edits: unixEdits()},
		{Path: "internal/poll", Edits: pollEdits(), Files: []stdedit.File{{Name: "duet_poll.go", Source: pollSource}}},
		{Path: "net", Edits: netEdits(), Files: []stdedit.File{{Name: "duet_net.go", Source: netSource}}},
		{Path: "runtime", Edits: runtimeEdits(), Files: []stdedit.File{{Name: "duet_runtime.go", Source: runtimeSource}}},
	}
}

func syscallEdits() []stdedit.Edit {
	// The first test is written out, so that most kinds of call cost two branches and no function call.
	const mayClaim = "if (a1>>30 == 1 || duetCalls[trap%duetTraps]&duetNotFirst != 0) && "
	direct := map[string]string{"RawSyscall6": "duetKernelSyscall"}
	return []stdedit.Edit{{
		Func:      "Syscall",
		Signature: "func Syscall(trap, a1, a2, a3 uintptr) (r1, r2 uintptr, err Errno)",
		Prologue:  mayClaim + "duetClaims(trap, a1, a2, a3) { return duetSyscall(trap, a1, a2, a3, 0, 0, 0) }",
		Calls:     direct,
	}, {
		Func:      "Syscall6",
		Signature: "func Syscall6(trap, a1, a2, a3, a4, a5, a6 uintptr) (r1, r2 uintptr, err Errno)",
		Prologue:  mayClaim + "duetClaims(trap, a1, a2, a3) { return duetSyscall(trap, a1, a2, a3, a4, a5, a6) }",
		Calls:     direct,
	}, {
		Func:      "RawSyscall6",
		Signature: "func RawSyscall6(trap, a1, a2, a3, a4, a5, a6 uintptr) (r1, r2 uintptr, err Errno)",
		Prologue:  mayClaim + "duetCanHandle() && duetClaims(trap, a1, a2, a3) { return duetSyscall(trap, a1, a2, a3, a4, a5, a6) }",
	}, {
		Func:      "forkExec",
		Signature: "func forkExec(argv0 string, argv []string, attr *ProcAttr) (pid int, err error)",
		Prologue:  "if duetCheckExec != nil { if err := duetCheckExec(argv0, attr); err != nil { return 0, err } }",
	}, {
		Func:      "Exec",
		Signature: "func Exec(argv0 string, argv []string, envv []string) (err error)",
		Prologue:  "if duetCheckExec != nil { if err := duetCheckExec(argv0, nil); err != nil { return err } }",
	}, {
		Func: "forkAndExecInChild1",
		Signature: "func forkAndExecInChild1(argv0 *byte, argv, envv []*byte, chroot, dir *byte, attr *ProcAttr, sys *SysProcAttr, pipe int) " +
			"(pid uintptr, pidfd int32, err1 Errno, mapPipe [2]int, locked bool)",
		Calls: map[string]string{"runtime_AfterForkInChild": "duetAfterForkInChild"},
	}, {
		Func:      "Errno.Error",
		Signature: "func (e Errno) Error() string",
		Prologue:  "if e == duetNeedsKernel { return duetNeedsKernelText }; if e == duetUnread { return duetUnreadText }",
	}, {
		Func:      "Errno.Is",
		Signature: "func (e Errno) Is(target error) bool",
		Prologue:  "if e == duetNeedsKernel { return target == EOPNOTSUPP || EOPNOTSUPP.Is(target) }; if e == duetUnread { return target == EBUSY }",
	}}
}

func unixEdits() []stdedit.Edit {
	return []stdedit.Edit{{
		// It would go to the kernel through the runtime, past package syscall.
		Func:      "Fcntl",
		Signature: "func Fcntl(fd int, cmd int, arg int) (int, error)",
		Prologue: `if fd>>30 == 1 || cmd == syscall.F_DUPFD_CLOEXEC {
			r, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), uintptr(cmd), uintptr(arg))
			if errno != 0 { return -1, errno }
			return int(r), nil
		}`,
	}}
}

func pollEdits() []stdedit.Edit {
	return []stdedit.Edit{{
		Func:      "pollDesc.init",
		Signature: "func (pd *pollDesc) init(fd *FD) error",
		Prologue:  "if fd.isDuet() { pd.setDuet(fd.Sysfd); return nil }; if fd.isOnVolume() { return syscall.EPERM }",
	}, {
		Func:      "pollDesc.close",
		Signature: "func (pd *pollDesc) close()",
		Prologue:  "if pd.isDuet() { pd.runtimeCtx = 0 }",
	}, {
		Func:      "pollDesc.evict",
		Signature: "func (pd *pollDesc) evict()",
		Prologue:  "if pd.isDuet() { duetEvict(pd.duetFD()); return }; defer pd.duetDeadlineSet(time.Unix(1, 0), 'r'+'w')",
	}, {
		Func:      "pollDesc.prepare",
		Signature: "func (pd *pollDesc) prepare(mode int, isFile bool) error",
		Prologue:  "if pd.isDuet() { return duetPrepare(pd.duetFD(), mode) }",
	}, {
		Func:      "pollDesc.wait",
		Signature: "func (pd *pollDesc) wait(mode int, isFile bool) error",
		Prologue: `if pd.isDuet() { return duetWait(pd.duetFD(), mode) }
			if duetAwaitShared != nil && duetAwaitShared(pd.duetKernelFD(), mode) { return pd.prepare(mode, isFile) }`,
	}, {
		Func:      "setDeadlineImpl",
		Signature: "func setDeadlineImpl(fd *FD, t time.Time, mode int) error",
		Prologue:  "if fd.isDuet() { return fd.duetSetDeadline(t, mode) }; defer fd.pd.duetDeadlineSet(t, mode)",
	}, {
		Func:      "FD.Read",
		Signature: "func (fd *FD) Read(p []byte) (int, error)",
		Prologue:  "if fd.isDuet() && fd.IsStream && !fd.isFile { return fd.duetRead(p) }",
	}, {
		Func:      "FD.Write",
		Signature: "func (fd *FD) Write(p []byte) (int, error)",
		Prologue:  "if fd.isDuet() && fd.IsStream && !fd.isFile { return fd.duetWrite(p) }",
	}, {
		// The caller then copies through a buffer.
		Func:      "Splice",
		Signature: "func Splice(dst, src *FD, remain int64) (written int64, handled bool, err error)",
		Prologue:  "if dst.isDuet() || src.isDuet() || dst.isOnVolume() || src.isOnVolume() { return 0, false, nil }",
	}}
}

func netEdits() []stdedit.Edit {
	return []stdedit.Edit{{
		Func: "internetSocket",
		Signature: "func internetSocket(ctx context.Context, net string, laddr, raddr sockaddr, sotype, proto int, mode string, " +
			"ctrlCtxFn func(context.Context, string, string, syscall.RawConn) error) (fd *netFD, err error)",
		Calls: map[string]string{"socket": "duetSocket"},
	}, {
		Func:      "netFD.accept",
		Signature: "func (fd *netFD) accept() (netfd *netFD, err error)",
		Rename:    "kernelAccept",
	}, {
		Func:      "Resolver.preferGo",
		Signature: "func (r *Resolver) preferGo() bool",
		Prologue:  "if duetResolves != nil && duetResolves() { return true }",
	}, {
		Func:      "Resolver.dial",
		Signature: "func (r *Resolver) dial(ctx context.Context, network, server string) (Conn, error)",
		Prologue:  "if (r == nil || r.Dial == nil) && duetResolves != nil && duetResolves() { r = &Resolver{Dial: duetDialNameServer} }",
	}, {
		Func:      "interfaceTable",
		Signature: "func interfaceTable(ifindex int) ([]Interface, error)",
		Rename:    "kernelInterfaceTable",
	}, {
		Func:      "interfaceAddrTable",
		Signature: "func interfaceAddrTable(ifi *Interface) ([]Addr, error)",
		Rename:    "kernelInterfaceAddrTable",
	}}
}

func runtimeEdits() []stdedit.Edit {
	return []stdedit.Edit{{
		Func:      "runExitHooks",
		Signature: "func runExitHooks(code int)",
		Prologue:  "if duetBeforeExit != nil { duetBeforeExit() }",
	}, {
		Func:      "Stack",
		Signature: "func Stack(buf []byte, all bool) int",
		Calls:     map[string]string{"tracebackothers": "duetTracebackOthers"},
	}, {
		Func:      "gcComputeStartingStackSize",
		Signature: "func gcComputeStartingStackSize()",
		Rename:    "gcAverageStartingStackSize",
	}}
}
