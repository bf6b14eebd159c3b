//go:build linux

package suite

import (
	"context"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/bench/internal/process"
)

// generate runs a load generator to its end, on the client's side.
func generate(ctx context.Context, r *rig, args []string) (string, error) {
	return process.Command{Args: args}.Run(ctx, r.client, loadCore)
}

// generateFor interrupts, after d, a generator that counts in whole seconds.
// It tells how long the generator's worker had run by then.
func generateFor(ctx context.Context, r *rig, args []string, d time.Duration) (output string, ran time.Duration, err error) {
	p, err := process.Command{Args: args}.Start(r.client, loadCore)
	if err != nil {
		return "", 0, err
	}
	// Before it has a worker, an interrupt would kill it.
	watchThreads(ctx, p, func(threads procfs.Procs) bool { return len(threads) > 1 })
	start := time.Now()
	if p.Ended() == nil && sleep(ctx, d) == nil {
		ran = time.Since(start)
		p.Signal(syscall.SIGINT)
	}
	output, err = p.Wait(ctx)
	return output, ran, err
}

// generateHeld is for a generator whose worker pins itself to the first core,
// which is the server's. The worker is moved back.
func generateHeld(ctx context.Context, r *rig, args []string) (string, error) {
	p, err := process.Command{Args: args}.Start(r.client, loadCore)
	if err != nil {
		return "", err
	}
	var home unix.CPUSet
	for _, core := range loadCore {
		home.Set(core)
	}
	watchThreads(ctx, p, func(threads procfs.Procs) bool {
		for _, thread := range threads {
			var now unix.CPUSet
			if thread.PID != p.ID() && unix.SchedGetaffinity(thread.PID, &now) == nil && now != home {
				return unix.SchedSetaffinity(thread.PID, &home) == nil
			}
		}
		return false
	})
	return p.Wait(ctx)
}

// watchThreads returns once done is true, or the process or ctx has ended.
func watchThreads(ctx context.Context, p *process.Process, done func(procfs.Procs) bool) {
	for p.Ended() == nil && ctx.Err() == nil {
		if threads, err := procfs.AllThreads(p.ID()); err == nil && done(threads) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
