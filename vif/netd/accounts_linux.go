package netd

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/vif/internal/control"
)

// maxUnreadWelcomes bounds the descriptors that are on their way to one user's programs. The kernel charges those to
// netd's user, and past a limit it would let netd send no more to anyone.
const maxUnreadWelcomes = 8

// An account has the limits that keep one user from monopolising the keeper.
type account struct {
	callers  int
	queue    sync.Mutex // It is taken before the keeper's lock. See lockFor.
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

// beginWelcome waits for the user to have room for another Welcome. It gives up early enough for the program to get a
// refusal before its own timeout.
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
