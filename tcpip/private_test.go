package tcpip

import (
	"net/netip"
	"reflect"
	"strings"
	"unsafe"

	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// The tests in this package drive a whole stack by its packets. A few also set up or check a state that
// only the private fields of a part hold. They use these functions, so that the parts need no methods for tests alone.

// private returns a field, given a pointer to a struct and a path such as "flight.board".
func private[S any](root *S, path string) reflect.Value {
	v := reflect.ValueOf(root)
	for name := range strings.SplitSeq(path, ".") {
		v = reflect.Indirect(v).FieldByName(name)
	}
	return reflect.NewAt(v.Type(), unsafe.Pointer(v.UnsafeAddr())).Elem()
}

// field is private for a field whose type can be named here.
func field[F, S any](root *S, path string) *F { return private(root, path).Addr().Interface().(*F) }

func budgetOf(s *Stack) *int { return field[int](&s.pool, "budget") }

func spareBytes(s *Stack) int { return *field[int](&s.pool, "spare") }

// neighboursOf returns the addresses in the neighbour table.
func neighboursOf(s *Stack) (addrs []netip.Addr) {
	for _, key := range private(&s.ip.Neighbours, "byAddr").MapKeys() {
		addrs = append(addrs, key.Interface().(netip.Addr))
	}
	return addrs
}

func neighbourCount(s *Stack) int { return private(&s.ip.Neighbours, "byAddr").Len() }

// hopOf returns the address of the neighbour that a path leads through.
func hopOf(path *ip.Path) netip.Addr { return *field[netip.Addr](path, "hop.addr") }

func setSiblings(s *Stack, siblings Siblings) { s.siblings = sibling.NewDispatcher(siblings, &s.drops) }

func cwnd(c *Conn) int { return c.Info().CongestionWindow }

func setCwnd(c *Conn, bytes int32) { *field[int32](c.snd.Flight().Congestion(), "cwnd") = bytes }
