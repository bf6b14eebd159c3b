package loopback

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// A holder is a kernel socket that has a port on a loopback address, or on the wildcard.
type holder struct {
	addr netip.Addr
	uid  int
}

// covers reports whether the socket may get what is sent to addr. The kernel does not list whether [::] includes IPv4.
func (h holder) covers(addr netip.Addr) bool {
	return h.addr == addr || h.addr.IsUnspecified() && (h.addr.Is6() || addr.Is4())
}

func (h holder) trusted(protocol string, port uint16) bool {
	return h.uid == 0 || h.uid == os.Geteuid() || isMarked(networkOf(protocol, h.addr), port, h.uid)
}

// listHolders reads the tables of the calling thread's network namespace. It finds nothing on a system without them.
func listHolders(protocol string, port uint16) (holders []holder) {
	for _, table := range []string{protocol, protocol + "6"} {
		if file, err := os.Open("/proc/thread-self/net/" + table); err == nil {
			holders = append(holders, parseHolders(file, protocol == "tcp", port)...)
			_ = file.Close()
		}
	}
	return holders
}

// parseHolders reads a table in the format of /proc/net/tcp (proc_net(5)).
func parseHolders(table io.Reader, listenersOnly bool, port uint16) (holders []holder) {
	const localField, stateField, uidField, listening = 1, 3, 7, "0A"
	lines := bufio.NewScanner(table)
	lines.Scan() // the headings
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) <= uidField {
			continue
		}
		if listenersOnly && fields[stateField] != listening {
			break // the kernel lists listeners first, and a million connections may follow
		}
		local := parseEndpoint(fields[localField])
		uid, err := strconv.Atoi(fields[uidField])
		if addr := local.Addr(); err == nil && local.Port() == port && (addr.IsLoopback() || addr.IsUnspecified()) {
			holders = append(holders, holder{addr, uid})
		}
	}
	return holders
}

// parseEndpoint reads ADDRESS:PORT in hexadecimal, where each 32-bit word of the address is in the processor's byte order.
func parseEndpoint(text string) netip.AddrPort {
	addrText, portText, _ := strings.Cut(text, ":")
	words, addrErr := hex.DecodeString(addrText)
	port, portErr := strconv.ParseUint(portText, 16, 16)
	if addrErr != nil || portErr != nil || len(words) != 4 && len(words) != 16 {
		return netip.AddrPort{}
	}
	for i := 0; i < len(words); i += 4 {
		binary.NativeEndian.PutUint32(words[i:], binary.BigEndian.Uint32(words[i:]))
	}
	addr, _ := netip.AddrFromSlice(words)
	return netip.AddrPortFrom(addr.Unmap(), uint16(port))
}
