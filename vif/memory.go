package vif

import (
	"errors"

	"github.com/duet/duet/vif/internal/control"
)

// Entrust gives netd the descriptors of the application's connection memory, now and at each later
// Open, so that it can finish the streams if the application dies. They must stay open as long.
func (c *Client) Entrust(memory []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.memory = memory
	c.entrust(c.current.Load())
}

func (c *Client) entrust(s *session) {
	if len(c.memory) == 0 {
		return
	}
	err := errors.New("its keeper is of an earlier release; restart netd, which keeps connections")
	if s.finishes {
		_, _, err = s.call(control.Request{Op: control.OpEntrust}, c.memory...)
	}
	if err != nil && !errors.Is(err, errKeeperGone) && !c.warned {
		c.warned = true
		c.log().Warn("duet: netd will not finish this program's streams if it ends without libos.Shutdown", "cause", err)
	}
}

// Inherited returns, once, the descriptors of the connection memory that a dead program left on the
// application's dedicated addresses. Adopt its streams before reading a frame and before Entrust, and close them.
func (c *Client) Inherited() []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	inherited := c.inherited
	c.inherited = nil
	return inherited
}
