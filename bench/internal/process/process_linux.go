// Package process runs a command on chosen cores of a network namespace, in a
// process group of its own, so that its children are measured and stopped with it.
package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/duet/duet/bench/internal/cpu"
	"github.com/duet/duet/internal/testkit/testnet"
)

// stopGrace is long enough for a profiler to write its file.
const stopGrace = 10 * time.Second

// A Command says what to run.
type Command struct {
	Args []string
	// Env adds to this process's environment.
	Env   []string
	Files []*os.File
	// Stdin and Stdout are optional. Output otherwise goes to [Process.Output].
	Stdin, Stdout *os.File
}

// A Process is a command that has been started.
type Process struct {
	name   string
	cmd    *exec.Cmd
	output strings.Builder
	done   chan struct{}
	err    error
}

// Start starts the command. The caller must call Stop.
func (c Command) Start(ns *testnet.Namespace, cores cpu.Cores) (*Process, error) {
	cmd := exec.Command("taskset", slices.Concat([]string{"--cpu-list", cores.String()}, c.Args)...)
	p := &Process{name: filepath.Base(c.Args[0]), cmd: cmd, done: make(chan struct{})}
	cmd.Env = slices.Concat(os.Environ(), []string{fmt.Sprint("GOMAXPROCS=", len(cores))}, c.Env)
	cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = c.Files, &p.output, &p.output
	if c.Stdin != nil {
		cmd.Stdin = c.Stdin
	}
	if c.Stdout != nil {
		cmd.Stdout = c.Stdout
	}
	// Should we be killed, SIGTERM lets nginx take its worker along.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.WaitDelay = time.Second // a child may hold the output open
	if err := ns.Start(cmd); err != nil {
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

// Run runs the command to its end, or ctx's, and returns its output.
func (c Command) Run(ctx context.Context, ns *testnet.Namespace, cores cpu.Cores) (string, error) {
	p, err := c.Start(ns, cores)
	if err != nil {
		return "", err
	}
	return p.Wait(ctx)
}

// Wait returns the output once the process ends, and stops it if ctx ends first.
func (p *Process) Wait(ctx context.Context) (string, error) {
	defer p.Stop()
	select {
	case <-ctx.Done():
		return "", fmt.Errorf("%s: %w", p.name, context.Cause(ctx))
	case <-p.done:
	}
	if p.err != nil {
		return "", p.Ended()
	}
	return p.Output(), nil
}

// ID is that of the process and of its group.
func (p *Process) ID() int { return p.cmd.Process.Pid }

// Output waits for the process to end, and returns what it printed.
func (p *Process) Output() string {
	<-p.done
	return p.output.String()
}

// Ended returns nil while the process runs, and then an error that tells how it ended.
func (p *Process) Ended() error {
	select {
	case <-p.done:
		return fmt.Errorf("%s ended (%v): %s", p.name, p.cmd.ProcessState, strings.TrimSpace(p.Output()))
	default:
		return nil
	}
}

// Signal signals the whole group, if any of it is left.
func (p *Process) Signal(s syscall.Signal) { _ = syscall.Kill(-p.ID(), s) }

// Stop ends the whole group, by force if it must, and waits for the process.
func (p *Process) Stop() {
	p.Signal(syscall.SIGTERM)
	p.Signal(syscall.SIGCONT)
	select {
	case <-p.done:
	case <-time.After(stopGrace):
	}
	p.Signal(syscall.SIGKILL)
	<-p.done
}
