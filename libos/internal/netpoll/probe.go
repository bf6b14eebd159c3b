package netpoll

import (
	"fmt"
	"os"

	"github.com/duet/duet/internal/system/notify"
)

// A Probe tells whether Go has polled the kernel's sockets. Go does that only when a processor has
// nothing to run, or else every 10 ms, and a loop that yields is still something to run. So the loop writes a
// byte to a pipe, which a goroutine reads. The byte arrives only once some processor has polled.
type Probe struct {
	pipe     *os.File
	returned chan struct{}
	inFlight bool
	token    [1]byte
}

// NewProbe returns a probe with no byte on its way.
func NewProbe() (*Probe, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("%w; raise the limit on open files", err)
	}
	p := &Probe{pipe: w, returned: make(chan struct{}, 1)}
	go func() {
		defer close(p.returned)
		defer r.Close()
		for token := make([]byte, 1); ; notify.Send(p.returned) {
			if _, err := r.Read(token); err != nil {
				return
			}
		}
	}()
	return p, nil
}

// Close ends the probe's goroutine.
func (p *Probe) Close() { _ = p.pipe.Close() }

// Renew writes the next byte, or reports false if the last one has not arrived.
func (p *Probe) Renew() bool {
	if p.inFlight {
		select {
		case <-p.returned:
		default:
			return false
		}
	}
	p.send()
	return true
}

// Await blocks until the last byte has arrived, and writes the next.
func (p *Probe) Await() {
	<-p.returned
	p.send()
}

func (p *Probe) send() {
	_, err := p.pipe.Write(p.token[:])
	p.inFlight = err == nil
}
