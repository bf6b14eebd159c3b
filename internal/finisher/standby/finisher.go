package standby

import (
	"cmp"
	"log/slog"
	"reflect"
	"runtime"
	"sync"
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
)

// A finisher that keeps dying, or cannot be started, is tried again at intervals that double between these.
const (
	firstRestartDelay = 10 * time.Millisecond
	maxRestartDelay   = time.Minute
)

// A Finisher keeps a finisher process waiting for as long as the program has its link open.
type Finisher struct {
	name    links.Name
	options driver.Options
	memory  []int
	logger  *slog.Logger

	mu          sync.Mutex
	link        nic.Link
	addressing  Addressing
	child       *child // nil while there is none
	restart     *time.Timer
	delay       time.Duration
	warned      bool
	predecessor []int
}

// New describes the link, and the descriptors of the engine's connmem.Memory, which must stay open while there is a link.
// A nil logger is slog.Default().
func New(name links.Name, options driver.Options, memory []int, logger *slog.Logger) *Finisher {
	return &Finisher{name: name, options: options, memory: memory, logger: logger}
}

// SetPredecessor gives processes that start from now on the socket of a [links.Inheritance], or none.
func (f *Finisher) SetPredecessor(socket []int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.predecessor = socket
}

// SetLink returns once a finisher process is ready to take the link over. Given nil, it returns once there is none, and the link may then be closed.
func (f *Finisher) SetLink(link nic.Link) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.restart != nil {
		f.restart.Stop()
	}
	if f.child != nil {
		f.child.Stop()
	}
	f.link, f.child, f.delay = link, nil, firstRestartDelay
	f.start()
}

// Leave closes the link, and has the process finish the streams as if the program had ended.
// It keeps the blobs that they use from the garbage collector for as long as that takes.
func (f *Finisher) Leave(blobs []*connmem.Hold) {
	f.mu.Lock()
	defer f.mu.Unlock()
	link, c := f.link, f.child
	f.link, f.child = nil, nil
	if sharer, ok := link.(driver.Sharer); ok && c != nil {
		sharer.KeepClaimed()
	}
	_ = link.Close()
	if c != nil {
		c.HangUp()
		go func() {
			<-c.Exited
			runtime.KeepAlive(blobs)
		}()
	}
}

// SetAddressing passes on a change of addresses, routes or lease.
func (f *Finisher) SetAddressing(n Addressing) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.options.PortsOnly || reflect.DeepEqual(n, f.addressing) {
		return
	}
	f.addressing = n
	if f.child != nil && f.child.Conn.Send(order{Network: &n}) != nil {
		f.child.Stop() // its replacement is sent the new state
	}
}

// start needs the lock.
func (f *Finisher) start() {
	if f.link == nil || f.child != nil {
		return
	}
	c, err := f.startChild()
	if err != nil {
		if !f.warned {
			cmp.Or(f.logger, slog.Default()).Warn("duet: no finisher could be started, so data that is not yet acknowledged is lost when this program ends; "+
				"install the duet command on PATH and let the program run it, or call Shutdown before exiting", "link", f.name.String(), "error", err)
		}
		f.warned = true
		f.startLater()
		return
	}
	f.child = c
	go f.watch(c, time.Now())
}

func (f *Finisher) startLater() {
	f.restart = time.AfterFunc(f.delay, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.start()
	})
	f.delay = min(2*f.delay, maxRestartDelay)
}

func (f *Finisher) watch(c *child, began time.Time) {
	<-c.Exited
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.child != c {
		return
	}
	c.Stop()
	f.child = nil
	if time.Since(began) > time.Second {
		f.delay = firstRestartDelay
	}
	f.startLater()
}
