//go:build linux

package suite

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
)

// A ringLoad is the program ringload, on the other end of a ring rig.
type ringLoad struct {
	program string
	args    []string
}

func (l ringLoad) programs() []string { return []string{l.program} }

func (l ringLoad) open(r *rig) (driver, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "ringload"), os.NewFile(uintptr(ends[1]), "bench")
	defer theirs.Close()
	client, err := process.Command{
		Args:  append([]string{l.program, "--server", r.target()}, l.args...),
		Env:   []string{"DUET_DIR=" + r.dir, "GNET_LOGGING_LEVEL=2"}, // or gnet greets on standard output
		Files: r.files, Stdin: theirs, Stdout: theirs,
	}.Start(r.client, loadCore)
	if err != nil {
		_ = ours.Close()
		return nil, err
	}
	return ringDriver{client, ours, json.NewDecoder(ours)}, nil
}

type ringDriver struct {
	client  *process.Process
	control *os.File
	results *json.Decoder
}

// check makes one request on each connection. The client compares every body.
func (r ringDriver) check(ctx context.Context) error {
	sample, err := r.drive(ctx, 0)
	if err == nil && sample.Traffic.Failures > 0 {
		return fmt.Errorf("%d requests got a wrong answer or none", sample.Traffic.Failures)
	}
	return err
}

func (r ringDriver) drive(ctx context.Context, d time.Duration) (sample measure.Sample, err error) {
	defer context.AfterFunc(ctx, func() { _ = r.control.Close() })()
	if err = json.NewEncoder(r.control).Encode(d); err == nil {
		err = r.results.Decode(&sample.Traffic)
	}
	if err != nil {
		r.client.Stop()
		return sample, fmt.Errorf("%w; %w", err, r.client.Ended())
	}
	return sample, nil
}

func (r ringDriver) signal(s syscall.Signal) { r.client.Signal(s) }

func (r ringDriver) close() {
	r.client.Stop()
	_ = r.control.Close()
}
