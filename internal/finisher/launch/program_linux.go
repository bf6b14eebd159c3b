package launch

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// closingTime is how long a process is assumed to take to close its descriptors, on kernels without pidfd_open (before 5.3).
const closingTime = 50 * time.Millisecond

// A Program is the finisher's view of its parent. It implements links.Program.
type Program struct {
	ended chan struct{}
	// End says that the program has ended. Call it when its socket has.
	End func()
	// gone is closed once the kernel has also closed all its descriptors.
	gone chan struct{}
}

// watchProgram does not rely on the end of the socket alone, because a child that the program has forked may keep that open.
func watchProgram() *Program {
	p := &Program{ended: make(chan struct{}), gone: make(chan struct{})}
	p.End = sync.OnceFunc(func() { close(p.ended) })
	pidfd, err := unix.PidfdOpen(os.Getppid(), 0)
	go func() {
		defer close(p.gone)
		if err != nil {
			<-p.ended
			time.Sleep(closingTime)
			return
		}
		for ready := 0; ready <= 0; {
			ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
		}
		p.End()
	}()
	return p
}

// Ended is closed once the program has ended.
func (p *Program) Ended() <-chan struct{} { return p.ended }

// Ending reports that the program has ended, or is about to.
func (p *Program) Ending() bool {
	select {
	case <-p.ended:
		return true
	default:
		hungUp, _ := unix.Poll([]unix.PollFd{{Fd: programSocketFD, Events: unix.POLLRDHUP}}, 0)
		return hungUp > 0 || isExiting()
	}
}

// AwaitGone waits until the program no longer has the device open. One that has called exec closed it then.
func (p *Program) AwaitGone() {
	const limit = time.Second
	if isExiting() {
		select {
		case <-p.gone:
		case <-time.After(limit):
		}
	}
}

func isExiting() bool {
	status := make([]byte, 64<<10)
	n, err := unix.Pread(programStatusFD, status, 0)
	return err != nil || showsExit(string(status[:n]))
}

// showsExit reads proc_pid_status(5). A process gives up its memory before its descriptors, which may take long.
func showsExit(status string) bool {
	hasMemory := false
	for line := range strings.Lines(status) {
		key, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch key {
		case "VmSize":
			hasMemory = true
		case "CoreDumping":
			if value == "1" {
				return true
			}
		case "SigPnd", "ShdPnd":
			if pending, _ := strconv.ParseUint(value, 16, 64); pending&(1<<(unix.SIGKILL-1)) != 0 {
				return true
			}
		}
	}
	return !hasMemory
}
