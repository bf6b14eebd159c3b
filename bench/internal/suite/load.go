//go:build linux

package suite

import (
	"context"
	"syscall"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

// A load is what a case's clients do.
type load interface {
	// programs are those that it runs.
	programs() []string
	open(*rig) (driver, error)
}

// A driver is a load on one rig.
type driver interface {
	// check makes a request and compares the answer. It is repeated until the server is up.
	check(context.Context) error
	// drive loads the server for d, and leaves the sample's Usage to the caller, but
	// for the ServerCPU and ServerMemory of a program that does the measured work itself.
	drive(ctx context.Context, d time.Duration) (measure.Sample, error)
	close()
}

// A residentDriver has a process that stays between turns, and must rest with the servers.
type residentDriver interface {
	signal(syscall.Signal)
}
