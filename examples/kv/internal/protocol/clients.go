package protocol

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// A ClientState is what a session has been told, as CLIENT LIST shows it.
type ClientState struct {
	Name, Library, LibraryVersion string
	// Command is the last one that ran.
	Command  string
	Database int
	// Queued counts the commands since MULTI, if InTransaction.
	Queued        int
	InTransaction bool
}

// A ClientInfo describes a connection.
type ClientInfo struct {
	ID              int64
	Addr, LocalAddr string
	// Opened and Active are in Unix seconds. Active is the time of the last request.
	Opened, Active int64
	ClientState
}

// A Listing is a connection's entry in [Clients].
type Listing struct {
	mu   sync.Mutex // held to change info, and to read it from another loop
	info ClientInfo
}

// Update is for the connection's own loop. It takes no lock unless something has changed.
func (l *Listing) Update(now int64, state ClientState) {
	if l.info.Active < now || l.info.ClientState != state {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.info.Active, l.info.ClientState = max(now, l.info.Active), state
	}
}

// Clients are the open connections of all ports. The zero value is ready, for any goroutine.
type Clients struct {
	mu   sync.Mutex
	open map[*Listing]struct{}
}

// Add lists a new connection.
func (c *Clients) Add(id int64, addr, localAddr string) *Listing {
	now := time.Now().Unix()
	l := &Listing{info: ClientInfo{ID: id, Addr: addr, LocalAddr: localAddr, Opened: now, Active: now}}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[*Listing]struct{}{}
	}
	c.open[l] = struct{}{}
	return l
}

// Remove undoes Add.
func (c *Clients) Remove(l *Listing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.open, l)
}

// All describes the connections, the oldest first.
func (c *Clients) All() (all []ClientInfo) {
	c.mu.Lock()
	listings := slices.Collect(maps.Keys(c.open))
	c.mu.Unlock()
	for _, l := range listings {
		all = append(all, l.Info())
	}
	slices.SortFunc(all, func(a, b ClientInfo) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Info describes the connection as of its last Update.
func (l *Listing) Info() ClientInfo {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.info
}
