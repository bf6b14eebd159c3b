package netd

import (
	"fmt"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// entrust keeps a program's connection memory, unread, in case the program dies.
func (k *keeper) entrust(s *session, memory []int) (reply control.Reply) {
	if len(memory) == 0 {
		return control.Reply{Error: control.Refuse(syscall.EINVAL, "the request has no descriptors; use package libos")}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.setMemory(s.tenant, memory)
	return reply
}

// setMemory takes the descriptors over, and closes the tenant's last.
func (k *keeper) setMemory(t *registry.Tenant, memory []int) {
	unixmsg.CloseAll(k.takeMemory(t))
	if len(memory) > 0 {
		k.memories[t] = memory
	}
}

func (k *keeper) takeMemory(t *registry.Tenant) []int {
	memory := k.memories[t]
	delete(k.memories, t)
	return memory
}

func (k *keeper) closeMemories() {
	for _, memory := range k.memories {
		unixmsg.CloseAll(memory)
	}
}

func areSealedMemory(descriptors []int) bool {
	return !slices.ContainsFunc(descriptors, func(fd int) bool { return connmem.Check(fd) != nil })
}

// closeForeign closes descriptors of any kind. Closing a lingering socket or a file of FUSE can block, and
// a process started meanwhile must not inherit the others, so it closes all at once. It holds up only its caller.
func closeForeign(descriptors []int) {
	var closing sync.WaitGroup
	for _, fd := range descriptors {
		closing.Go(func() { _ = unix.Close(fd) })
	}
	closing.Wait()
}

func duplicate(descriptors []int) ([]int, error) {
	copies, err := handover.DuplicateAll(descriptors)
	if err != nil {
		return nil, fmt.Errorf("%w; raise netd's limit on open files", err)
	}
	return copies, nil
}
