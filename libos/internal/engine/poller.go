package engine

import (
	"fmt"
	"os"
	"time"

	"github.com/duet/duet/internal/tcpip"
)

// pollerPatience is how long a busy loop lets kernel sockets go unpolled.
const pollerPatience = 400 * time.Microsecond

// A pollerGuard keeps a busy loop from starving the process's kernel sockets.
// Go polls them only when a P has nothing to run, or else every 10 ms, and a
// goroutine that yields is still something to run. So the loop sends a byte
// through a pipe. If another P polls, the byte comes round unaided; if it has
// not come round in time, the loop blocks until it has.
type pollerGuard struct {
	pipe     *os.File
	returned chan struct{}
	inFlight bool
	checked  tcpip.Instant
	token    [1]byte
}

func newPollerGuard() (*pollerGuard, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("%w; raise the limit on open files", err)
	}
	g := &pollerGuard{pipe: w, returned: make(chan struct{}, 1)}
	go func() {
		defer close(g.returned)
		defer r.Close()
		for token := make([]byte, 1); ; post(g.returned) {
			if _, err := r.Read(token); err != nil {
				return
			}
		}
	}()
	return g, nil
}

func (g *pollerGuard) close() { _ = g.pipe.Close() }

// ran notes that the loop has slept, which lets the runtime poll.
func (g *pollerGuard) ran(now tcpip.Instant) { g.checked = now }

// starved reports whether the loop must call letRun.
func (g *pollerGuard) starved(now tcpip.Instant) bool {
	if since(now, g.checked) < pollerPatience {
		return false
	}
	if g.inFlight {
		select {
		case <-g.returned:
		default:
			return true
		}
	}
	g.send(now)
	return false
}

func (g *pollerGuard) letRun() {
	<-g.returned
	g.send(clock())
}

func (g *pollerGuard) send(now tcpip.Instant) {
	_, err := g.pipe.Write(g.token[:])
	g.inFlight, g.checked = err == nil, now
}
