package xdp

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf/asm"
)

// maxAddrs keeps the program small for the verifier, even if no two are consecutive.
const maxAddrs = 1024

// A span is a run of consecutive IPv4 addresses, as numbers.
type span struct{ first, last uint32 }

// spansOf returns the fewest spans that cover addrs, in order.
func spansOf(addrs []netip.Addr) (spans []span) {
	for _, addr := range slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare) {
		n := binary.BigEndian.Uint32(addr.AsSlice())
		if end := len(spans) - 1; end >= 0 && n-spans[end].last <= 1 {
			spans[end].last = n
		} else {
			spans = append(spans, span{n, n})
		}
	}
	return spans
}

// search assembles a binary search of spans for value, which jumps to one of
// two labels. A pool costs a frame two comparisons, and the worst case 22.
func search(value asm.Register, spans []span, found, missing string) asm.Instructions {
	if len(spans) == 0 {
		return asm.Instructions{asm.Ja.Label(missing)}
	}
	middle := len(spans) / 2
	s, below := spans[middle], missing
	var lower asm.Instructions
	if middle > 0 {
		below = fmt.Sprintf("below_%08x", s.first)
		lower = search(value, spans[:middle], found, missing)
		lower[0] = lower[0].WithSymbol(below)
	}
	return slices.Concat(
		asm.Instructions{asm.JLT.Imm32(value, int32(s.first), below), asm.JLE.Imm32(value, int32(s.last), found)},
		search(value, spans[middle+1:], found, missing),
		lower,
	)
}
