package conformance

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// sockets are a subject's one listener, one connection and one UDP socket. What would block is EAGAIN.
type sockets interface {
	listen(netip.AddrPort) error
	backlog() int
	unlisten() error
	accept() error
	dial(netip.AddrPort) error
	read([]byte) (int, error)
	write([]byte) (int, error)
	shutdown() error
	close() error
	abort() error
	nagle() error
	keepAlive(period time.Duration, count int) error
	state() string
	pendingError() error

	bind(local, remote netip.AddrPort) error
	send([]byte, netip.AddrPort) error
	receive([]byte) (int, error)
	membership(group netip.Addr, join bool) error
}

// A call is a step on the application's side. It returns "ok", a value, or the name of an error.
type call struct {
	args int
	do   func(r *run, args []string) string
}

func plain(f func(subject) error) call {
	return call{0, func(r *run, _ []string) string { return outcome(f(r.subject)) }}
}

var calls = map[string]call{
	"listen":   {0, func(r *run, _ []string) string { return outcome(r.subject.listen(r.endpoint("nobody", subjectPort))) }},
	"dial":     {0, func(r *run, _ []string) string { return outcome(r.subject.dial(r.endpoint("peer", peerPort))) }},
	"unlisten": plain(subject.unlisten),
	"accept":   plain(subject.accept),
	"shutdown": plain(subject.shutdown),
	"close":    plain(subject.close),
	"abort":    plain(subject.abort),
	"nagle":    plain(subject.nagle),
	"error":    plain(subject.pendingError),
	"state":    {0, func(r *run, _ []string) string { return r.subject.state() }},
	"read":     {0, (*run).read},
	"write":    {1, (*run).write},
	"keepalive": {2, func(r *run, args []string) string {
		return outcome(r.subject.keepAlive(must(time.ParseDuration(args[0])), must(strconv.Atoi(args[1]))))
	}},
	"flood": {0, (*run).flood},
	"fill":  {0, (*run).fill},

	"bind": {0, func(r *run, _ []string) string {
		return outcome(r.subject.bind(r.endpoint("nobody", subjectPort), netip.AddrPort{}))
	}},
	"connect": {0, func(r *run, _ []string) string {
		return outcome(r.subject.bind(r.endpoint("subject", subjectPort), r.endpoint("peer", peerPort)))
	}},
	"send": {2, func(r *run, args []string) string {
		return outcome(r.subject.send(streamBytes(0, must(strconv.Atoi(r.resolve(args[0])))), r.endpoint(args[1], peerPort)))
	}},
	"receive": {0, func(r *run, _ []string) string { return r.fetch(r.subject.receive, new(uint32)) }},
	"join":    {0, func(r *run, _ []string) string { return outcome(r.subject.membership(r.family.addr("group"), true)) }},
	"leave":   {0, func(r *run, _ []string) string { return outcome(r.subject.membership(r.family.addr("group"), false)) }},
	"has":     {1, func(r *run, args []string) string { return strconv.FormatBool(r.has(args[0])) }},
	"await":   {1, (*run).await},
}

func outcome(err error) string {
	var errno syscall.Errno
	switch {
	case err == nil:
		return "ok"
	case errors.As(err, &errno):
		return unix.ErrnoName(errno)
	case errors.Is(err, io.EOF):
		return "EOF"
	}
	return err.Error()
}

func (r *run) endpoint(name string, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(must(netip.ParseAddr(r.resolve(name))), port)
}

func (r *run) read([]string) string { return r.fetch(r.subject.read, &r.readAt) }

// fetch reads once, checks the bytes against the pattern at a place, and moves that on.
func (r *run) fetch(read func([]byte) (int, error), at *uint32) string {
	buffer := make([]byte, 1<<17)
	n, err := read(buffer)
	if err != nil {
		return outcome(err)
	}
	demand(bytes.Equal(buffer[:n], streamBytes(*at, n)), "the %d bytes read are not those sent", n)
	*at += uint32(n)
	return strconv.Itoa(n)
}

func (r *run) write(args []string) string {
	size := must(strconv.Atoi(r.resolve(args[0])))
	n, err := r.subject.write(streamBytes(r.written, size))
	demand(err != nil || n == size, "only %d bytes were taken", n)
	r.written += uint32(max(n, 0))
	return outcome(err)
}

// flood opens more handshakes than the listener keeps.
func (r *run) flood([]string) string {
	for i := range r.subject.backlog() + 2 {
		r.subject.inject(r.encode(packet{"kind": "tcp", "flags": "S", "sport": strconv.Itoa(floodPort + i)}))
	}
	return "ok"
}

// fill sends what an unscaled window allows until it shuts, and then numbers the next byte 1.
func (r *run) fill([]string) string {
	const segments = 2000
	for i, window := 0, 1000; window > 0; i++ {
		demand(i < segments, "the window is still open after %d segments", segments)
		n := min(window, 1000)
		r.subject.inject(r.encode(packet{"kind": "tcp", "flags": "A", "seq": "1", "len": strconv.Itoa(n)}))
		r.peerStart += uint32(n)
		r.expect(step{timed: true, packet: packet{"kind": "tcp", "flags": "A", "ack": "1", "win": "$left"}})
		left := must(strconv.Atoi(r.variables["$left"]))
		delete(r.variables, "$left")
		demand(left >= window-n, "the window's edge moved left by %d", window-n-left)
		window = left
	}
	return "ok"
}

func (r *run) has(pattern string) bool {
	return slices.ContainsFunc(r.subject.addresses(), func(a netip.Addr) bool { return r.matches(pattern, a.String()) })
}

// await waits until the subject can use an address that matches.
func (r *run) await(args []string) string {
	for deadline := r.subject.now() + *patience; !r.has(args[0]); r.subject.sleep(20 * time.Millisecond) {
		demand(r.subject.now() < deadline, "no such address in %v", *patience)
	}
	return "ok"
}
