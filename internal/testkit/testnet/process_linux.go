package testnet

import (
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
)

// parentThread runs jobs on a thread that lasts as long as the process: the
// kernel sends Pdeathsig when the thread that forked ends (prctl(2)).
var parentThread = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

// Start starts cmd inside the namespace. When this process ends, the command
// gets SIGKILL, or the Pdeathsig that it already names: a command with children
// of its own, such as nginx, needs one that lets it stop them.
func (ns *Namespace) Start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	if cmd.SysProcAttr.Pdeathsig == 0 {
		cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	}
	started := make(chan error)
	parentThread() <- func() { started <- ns.Do(cmd.Start) }
	return <-started
}

// Run runs cmd inside the namespace and returns its output and errors, mixed.
func (ns *Namespace) Run(cmd *exec.Cmd) (string, error) {
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := ns.Start(cmd); err != nil {
		return "", err
	}
	err := cmd.Wait()
	return output.String(), err
}
