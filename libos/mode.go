package libos

import (
	"context"
	"errors"
	"fmt"
)

// A Mode says which way a stack's traffic goes. [Stack.Mode] reports it, and [Stack.Switch] changes it.
type Mode uint8

const (
	// Shared is through the network server. A stack on shared or shared:dedicated starts there.
	Shared Mode = iota
	// Direct is on a device that the program drives itself: the link of its
	// [Config], or on shared:dedicated one that the network server has lent it.
	Direct
	// Auto is only for [Stack.Switch]. It lets the network server lend its direct links to the busiest programs.
	Auto
	// Local is the mode of the local link.
	Local
	// Kernel is the mode of the kernel link.
	Kernel
)

// String returns the word that `duet status` and `duet switch` use, such as "direct".
func (m Mode) String() string {
	if names := [...]string{"shared", "direct", "auto", "local", "kernel"}; int(m) < len(names) {
		return names[m]
	}
	return fmt.Sprintf("Mode(%d)", uint8(m))
}

// Mode returns the way that the stack's traffic goes now: Shared, Direct, Local or Kernel, and never Auto.
// Only on shared:dedicated does it change, through [Stack.Switch], `duet switch` or the failure of a direct link.
func (st *Stack) Mode() Mode { return st.backend.mode() }

var errCannotSwitch = errors.New("only a dedicated address can move; set DUET_LINK=shared:dedicated")

// Switch moves a stack on the link shared:dedicated to mode, which is Shared,
// Direct or Auto. Its connections stay open, and Switch returns when the move is
// done. After an error the stack is where it was. If a direct link fails later,
// the stack returns to the network server by itself.
//
// A program that runs with GOMAXPROCS=1 runs with 2 while a direct link is being
// opened or closed, because those calls block a thread and would stall the
// stack. Duet then sets it back to 1. As after any call of [runtime.GOMAXPROCS],
// the runtime no longer adjusts the value when a container's CPU limit changes.
// This also happens when `duet switch` or the mode Auto moves the stack.
func (st *Stack) Switch(ctx context.Context, mode Mode) error {
	if err := st.backend.switchTo(ctx, mode); err != nil {
		return st.services.names.apply(fmt.Errorf("duet: switch: %w", err))
	}
	return nil
}
