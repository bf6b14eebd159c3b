package pci

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/duet/duet/nvme/internal/spec"
)

const (
	// adminEntries fills a page, which some controllers insist on.
	adminEntries = spec.PageSize / spec.CommandSize
	// enableDelay is for drives that miss an enable which comes right after they stopped.
	enableDelay = 100 * time.Microsecond
	// The register that is waited for is read at intervals that double between these.
	firstPause, lastPause = 10 * time.Microsecond, 2 * time.Millisecond
)

var (
	errGone  = errors.New("the controller does not answer, as if it had been removed; check dmesg, and open it again")
	errFatal = errors.New("the controller reports a fatal status")
)

// A controller is the registers and the admin queue. One goroutine at a time uses it.
type controller struct {
	hw    hardware
	caps  spec.Capabilities
	admin ring
	// page receives the data of admin commands.
	page   region
	lastID uint16
	// needsReset says that it is stopped, or cannot be trusted with a command.
	needsReset bool
	// whileWaiting is called again and again during a wait, which its error ends.
	whileWaiting func() error
}

func (c *controller) read(r spec.Register) uint32 { return c.hw.Read32(uint32(r)) }

func (c *controller) write(r spec.Register, value uint32) { c.hw.Write32(uint32(r), value) }

// write64 writes the low half first. Not every bus carries 64 bits at once.
func (c *controller) write64(r spec.Register, value uint64) {
	c.write(r, uint32(value))
	c.write(r+4, uint32(value>>32))
}

func (c *controller) state() spec.State { return spec.State(c.read(spec.RegCSTS)) }

func (c *controller) configuration() spec.Configuration {
	return spec.Configuration(c.read(spec.RegCC))
}

func (c *controller) configure(cc spec.Configuration) { c.write(spec.RegCC, uint32(cc)) }

func (c *controller) readCapabilities() error {
	if size := c.hw.RegisterBytes(); size < int(spec.RegDoorbells) {
		return fmt.Errorf("the controller has only %d bytes of registers; check dmesg for a BAR that was not assigned", size)
	}
	if c.state().Gone() {
		return errGone
	}
	c.caps = spec.Capabilities(c.read(spec.RegCAP)) | spec.Capabilities(c.read(spec.RegCAP+4))<<32
	return c.caps.Check()
}

// await polls until done, and returns the last state.
func (c *controller) await(limit time.Duration, what string, done func(spec.State) bool) (spec.State, error) {
	began := time.Now()
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		// Time is judged before the look, so that a pause of this process is not the controller's fault.
		err := c.whileWaiting()
		if err == nil && time.Since(began) > limit {
			err = os.ErrDeadlineExceeded
		}
		switch state := c.state(); {
		case state.Gone():
			return state, errGone
		case done(state):
			return state, nil
		case err != nil:
			return state, fmt.Errorf("wait %v for the controller to %s: %w", time.Since(began).Round(time.Millisecond), what, err)
		}
		time.Sleep(pause)
	}
}

func readyOrFatal(s spec.State) bool { return s.Ready() || s.Fatal() }

// disable resets the controller, which drops its queues and their commands.
func (c *controller) disable() error {
	c.needsReset = true
	if cc := c.configuration(); cc&spec.Enable != 0 {
		// To clear CC.EN while it is still starting is undefined. If it never does start, noStep is lost.
		_, _ = c.await(c.caps.ReadyTimeout(), "finish starting", readyOrFatal)
		c.configure(cc &^ (spec.Enable | spec.Shutdown))
	}
	_, err := c.await(c.caps.ReadyTimeout(), "stop", func(s spec.State) bool { return !s.Ready() })
	return err
}

// enable starts a disabled controller, as "Memory-based Controller Initialization" says.
func (c *controller) enable() error {
	if err := c.hw.SetBusMaster(true); err != nil {
		return err
	}
	c.admin.rewind()
	c.write(spec.RegAQA, (adminEntries-1)<<16|(adminEntries-1))
	c.write64(spec.RegASQ, c.admin.commandAddress)
	c.write64(spec.RegACQ, c.admin.completionAddress)
	c.configure(spec.Settings)
	time.Sleep(enableDelay)
	// A fatal status from before the reset may stay until the controller is ready.
	stale := c.state().Fatal()
	c.configure(spec.Settings | spec.Enable)
	state, err := c.await(c.caps.ReadyTimeout(), "start", func(s spec.State) bool { return s.Ready() || s.Fatal() && !stale })
	if err == nil && state.Fatal() {
		err = errFatal
	}
	c.needsReset = err != nil
	return err
}

// shutDown makes the controller write its cache, so that power may be cut.
func (c *controller) shutDown(limit time.Duration) error {
	c.configure(c.configuration() | spec.Shutdown)
	_, err := c.await(limit, "shut down", spec.State.ShutDown)
	return err
}
