package vif

import (
	"errors"

	"github.com/duet/duet/vif/internal/control"
)

// RegisterMemory gives netd the descriptors of the program's connection memory, so that netd can finish the streams if
// the program dies. The client sends them again at each later Open, so they must stay open for as long as it is used.
func (c *Client) RegisterMemory(memory []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.memory = memory
	c.registerMemory(c.current.Load())
}

func (c *Client) registerMemory(s *session) {
	if len(c.memory) == 0 {
		return
	}
	err := errors.New("its keeper is of an earlier release; restart netd, which keeps connections")
	if s.finishes {
		_, _, err = s.call(control.Request{Op: control.OpRegisterMemory}, c.memory...)
	}
	if err != nil && !errors.Is(err, errKeeperGone) && !c.warned {
		c.warned = true
		c.log().Warn("duet: netd will not finish this program's streams if it ends without libos.Shutdown", "cause", err)
	}
}

// Inherited returns the descriptors of the connection memory that a dead program left on this program's dedicated
// addresses. Later calls return nothing. The caller must adopt those streams before it reads a frame or calls
// RegisterMemory, and must close the descriptors.
func (c *Client) Inherited() []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	inherited := c.inherited
	c.inherited = nil
	return inherited
}
