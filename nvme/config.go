package nvme

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/duet/duet/nvme/internal/block"
)

const (
	defaultTimeout = 30 * time.Second
	// With reservedMemory, this stays below the usual RLIMIT_MEMLOCK of 8 MiB.
	defaultMemory = 4 << 20
	defaultDepth  = 128

	maxMemory = 1 << 40
	maxQueues = 256
	maxDepth  = 4096
)

// Config is how a device is opened. A field left zero takes its default.
type Config struct {
	// Dial opens the connections of NVMe/TCP. The default uses the kernel's
	// sockets; libos.DialContext uses Duet's stack.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// ReadOnly makes every write fail with an error that matches syscall.EROFS.
	ReadOnly bool
	// NoDiscard keeps discards from the device, so that an image keeps the space that it has.
	NoDiscard bool
	// Timeout bounds the opening, and each command with any resets and
	// reconnects that it needs. The default is 30 s. On file: the kernel's own
	// timeouts apply instead.
	Timeout time.Duration
	// Memory is how many bytes Device.Alloc can hand out. The default is 4 MiB.
	Memory int
	// Queues and Depth are the Info.Queues and Info.Depth to ask for; a device
	// may grant fewer. The defaults are GOMAXPROCS+1 and 128.
	Queues, Depth int
}

// takeOptions moves the options that every transport has from options to c.
func (c *Config) takeOptions(options url.Values) error {
	for name, values := range options {
		var (
			err     error
			example string
		)
		value := values[0]
		switch name {
		case "timeout":
			c.Timeout, err = time.ParseDuration(value)
			example = "5s"
		case "readonly":
			var on bool
			on, err = strconv.ParseBool(cmp.Or(value, "true"))
			// A URL cannot grant what the program has given up.
			c.ReadOnly = c.ReadOnly || on
			example = "true"
		case "discard":
			var on bool
			on, err = strconv.ParseBool(cmp.Or(value, "true"))
			c.NoDiscard, example = !on, "false"
		case "memory":
			var size uint64
			size, err = humanize.ParseBytes(value)
			c.Memory = int(min(size, maxMemory+1))
			example = "64MiB"
		case "queues":
			c.Queues, err = strconv.Atoi(value)
			example = "4"
		case "depth":
			c.Depth, err = strconv.Atoi(value)
			example = "128"
		default:
			continue
		}
		if err != nil {
			return fmt.Errorf("bad value %q for option %s; write it like %s=%s", value, name, name, example)
		}
		delete(options, name)
	}
	return nil
}

// forTransport checks c, and fills in its defaults.
func (c Config) forTransport() (block.Config, error) {
	switch {
	case c.Timeout < 0:
		return block.Config{}, fmt.Errorf("timeout is %v; make it positive", c.Timeout)
	case c.Memory < 0 || c.Memory > maxMemory:
		return block.Config{}, fmt.Errorf("memory is out of range; ask for at most %s", humanize.IBytes(maxMemory))
	case c.Queues < 0 || c.Queues > maxQueues:
		return block.Config{}, fmt.Errorf("queues is %d; ask for 1 to %d", c.Queues, maxQueues)
	case c.Depth < 0 || c.Depth > maxDepth:
		return block.Config{}, fmt.Errorf("depth is %d; ask for 1 to %d", c.Depth, maxDepth)
	}
	if c.Dial == nil {
		c.Dial = new(net.Dialer).DialContext
	}
	return block.Config{
		Memory:   roundUp(reservedMemory+cmp.Or(c.Memory, defaultMemory), os.Getpagesize()),
		Queues:   cmp.Or(c.Queues, min(runtime.GOMAXPROCS(0)+1, maxQueues)),
		Depth:    cmp.Or(c.Depth, defaultDepth),
		Timeout:  cmp.Or(c.Timeout, defaultTimeout),
		ReadOnly: c.ReadOnly,
		Dial:     c.Dial,
	}, nil
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
