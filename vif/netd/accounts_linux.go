package netd

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/vif/internal/control"
)

// maxUnreadWelcomes bounds one user's descriptors in flight. The kernel
// charges them to netd's user, and past a limit lets it pass no more.
const maxUnreadWelcomes = 8

// An account is what keeps one user from crowding out the others at the keeper.
type account struct {
	callers  int
	turn     sync.Mutex // taken before the keeper's lock
	welcomes chan struct{}
}

// accounts exist for the users that have a connection open.
type accounts struct {
	mu    sync.Mutex
	byUID map[int]*account
}

func (a *accounts) open(uid int) (_ *account, callers int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byUID == nil {
		a.byUID = map[int]*account{}
	}
	if a.byUID[uid] == nil {
		a.byUID[uid] = &account{welcomes: make(chan struct{}, maxUnreadWelcomes)}
	}
	a.byUID[uid].callers++
	return a.byUID[uid], a.byUID[uid].callers
}

func (a *accounts) close(uid int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.byUID[uid].callers--
	if a.byUID[uid].callers == 0 {
		delete(a.byUID, uid)
	}
}

// beginWelcome gives up while the application is still listening for a refusal.
func (a *account) beginWelcome() bool {
	select {
	case a.welcomes <- struct{}{}:
		return true
	case <-time.After(control.Timeout / 2):
		return false
	}
}

func (a *account) endWelcome() { <-a.welcomes }

// awaitRead returns once the caller has read all that it was sent, or either side has closed.
func (c caller) awaitRead() {
	raw, err := c.SyscallConn()
	for delay := time.Millisecond; err == nil; delay = min(2*delay, heartbeat) {
		unread := 0
		if err = raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }); unread == 0 {
			return
		}
		time.Sleep(delay)
	}
}
