//go:build linux

package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/vif/netd/operator"
)

var scribbleRounds = flag.Int("scribbles", 8, "how many programs have their connection memory rewritten, on each kind of address")

const bystanderPort = 8080

var bystanderIP = netip.MustParseAddr("198.18.0.11")

// A scribbler rewrites a program's connection memory, as the program or a child of it could. It knows nothing of the layout.
type scribbler struct {
	files []*os.File
	// swaps are the program's own address and port, each with another's to put in its place.
	swaps [][2][]byte
}

func newScribbler(t *testing.T, p *process, addr netip.Addr) *scribbler {
	t.Helper()
	s := &scribbler{swaps: [][2][]byte{{addr.AsSlice(), bystanderIP.AsSlice()}, {addr.AsSlice(), duetIP.AsSlice()}}}
	for _, order := range []binary.AppendByteOrder{binary.BigEndian, binary.LittleEndian} {
		s.swaps = append(s.swaps, [2][]byte{order.AppendUint16(nil, peerAddr.Port()), order.AppendUint16(nil, bystanderPort)})
	}
	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.cmd.Process.Pid))
	require.NoError(t, err)
	for _, path := range paths {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:") {
			file, err := os.OpenFile(path, os.O_RDWR, 0)
			require.NoError(t, err)
			s.files = append(s.files, file)
		}
	}
	require.NotEmpty(t, s.files)
	return s
}

// scribble makes a few changes to each page that is in use, and returns how many were swaps.
func (s *scribbler) scribble() (swapped int) {
	page := make([]byte, os.Getpagesize())
	for _, file := range s.files {
		for at, err := file.Seek(0, unix.SEEK_DATA); err == nil; at, err = file.Seek(at+int64(len(page)), unix.SEEK_DATA) {
			_, _ = file.ReadAt(page, at)
			swap := s.swaps[rand.IntN(len(s.swaps))]
			from := rand.IntN(len(page))
			if i := bytes.Index(page[from:], swap[0]); i >= 0 {
				_, _ = file.WriteAt(swap[1], at+int64(from+i))
				swapped++
			}
			// Most of a page may be unused, so the bytes that are changed are near ones that are not zero.
			if i := slices.IndexFunc(page[from:], func(b byte) bool { return b != 0 }); i >= 0 && rand.IntN(2) == 0 {
				_, _ = file.WriteAt([]byte{byte(rand.Uint32())}, at+int64(min(from+i+rand.IntN(8), len(page)-1)))
			}
		}
	}
	return swapped
}

func (s *scribbler) close() {
	for _, file := range s.files {
		_ = file.Close()
	}
}

// judgeFrames reads all that reaches the client, until the function that it returns
// is called. That gives the number of TCP segments, and what was wrong with the first few bad frames.
func (r *rig) judgeFrames(t *testing.T, judge func(gopacket.Packet) (fault string)) (verdict func() (segments int, faults []string)) {
	t.Helper()
	fd := testrig.In(t, r.client.Namespace, func() (int, error) {
		return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	})
	everyType := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	require.NoError(t, errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32*mib),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyType, Ifindex: linkOf(t, r.client).Attrs().Index})))
	socket := os.NewFile(uintptr(fd), "frames")
	t.Cleanup(func() { _ = socket.Close() })
	var reading sync.WaitGroup
	var segments int
	var faults []string
	reading.Go(func() {
		for frame := make([]byte, 1<<17); ; {
			n, err := socket.Read(frame)
			if err != nil {
				return
			}
			packet := gopacket.NewPacket(frame[:n], layers.LayerTypeEthernet, gopacket.NoCopy)
			if packet.Layer(layers.LayerTypeTCP) != nil {
				segments++
			}
			if fault := judge(packet); fault != "" && len(faults) < 3 {
				faults = append(faults, fault+": "+packet.String())
			}
		}
	})
	return func() (int, []string) {
		require.NoError(t, socket.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
		reading.Wait()
		return segments, faults
	}
}

// judgeFor knows what a peer program at addr may send. netd itself sends only ARP meanwhile.
func judgeFor(addr netip.Addr, mac string) func(gopacket.Packet) string {
	return func(packet gopacket.Packet) string {
		ethernet, _ := packet.LinkLayer().(*layers.Ethernet)
		arp, _ := packet.Layer(layers.LayerTypeARP).(*layers.ARP)
		ip, _ := packet.NetworkLayer().(*layers.IPv4)
		tcp, _ := packet.TransportLayer().(*layers.TCP)
		switch {
		case ethernet == nil || ethernet.SrcMAC.String() != mac:
			return "a foreign hardware address"
		case arp != nil:
			// netd probes an address of the pool before it leases it, and a probe has no sender (RFC 5227 section 2.1.1).
			sender := net.IP(arp.SourceProtAddress)
			isProbe := arp.Operation == layers.ARPRequest && sender.IsUnspecified() && net.IP(arp.DstProtAddress).Equal(addr.AsSlice())
			if !isProbe && !sender.Equal(addr.AsSlice()) && !sender.Equal(duetIP.AsSlice()) {
				return "a claim to a foreign address"
			}
		case ip == nil || tcp == nil || ip.IHL != 5:
			return "neither ARP nor plain TCP"
		case !ip.SrcIP.Equal(addr.AsSlice()):
			return "a foreign source address"
		case addr == duetIP && uint16(tcp.SrcPort) != peerAddr.Port():
			return "a foreign source port"
		}
		return ""
	}
}

func TestSharedRewrittenMemoryForgesNothing(t *testing.T) {
	for name, addr := range map[string]netip.Addr{"shared": duetIP, "dedicated": dedicatedIP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newRig(t, xdpLink, testnet.VethOptions{}).startNetd(t, "--pool", dedicatedIP.String())
			require.NoError(t, n.server.Namespace.Do(func() error { // or the server's kernel would speak too
				return os.WriteFile("/proc/sys/net/ipv6/conf/all/disable_ipv6", []byte("1"), 0)
			}))
			n.launch(t, asUser(secondUser, n.helloOn(bystanderPort)))
			server := n.status(t).Netd
			verdict := n.judgeFrames(t, judgeFor(addr, server.MAC))
			swapped := 0
			for round := range *scribbleRounds {
				swapped += n.scribbleRound(t, addr, round%2 == 0)
			}
			segments, faults := verdict()
			t.Logf("%d rounds: %d addresses and ports were swapped, and %d segments judged", *scribbleRounds, swapped, segments)
			assert.Empty(t, faults)
			assert.Positive(t, swapped)
			assert.Positive(t, segments)
			assert.Equal(t, server.ForwarderPID, n.status(t).Netd.ForwarderPID)
			assert.NotContains(t, n.keeper.stderr.String(), "a finisher has failed")
			n.requireGreeting(t, bystanderPort)

			// Whatever the finisher has made of it, it gives way.
			n.launchPeer(t, secondUser, addr)
			n.dialEcho(t, addr)
			n.awaitStatus(t, "the finisher's end", func(s operator.Status) bool { return len(s.Apps) == 2 })
		})
	}
}

// scribbleRound rewrites one program's memory from about the time of its death, and perhaps before.
func (n *networkServer) scribbleRound(t *testing.T, addr netip.Addr, whileAlive bool) (swapped int) {
	t.Helper()
	peer := n.launchPeer(t, firstUser, addr)
	var conns []net.Conn
	for range 16 {
		conns = append(conns, n.slowReader(t, addr), n.dialEcho(t, addr))
	}
	s := newScribbler(t, peer, addr)
	defer s.close()
	for i := 0; whileAlive && i < 20; i++ {
		swapped += s.scribble()
	}
	peer.kill()
	for _, c := range conns {
		swapped += s.scribble()
		require.NoError(t, c.SetReadDeadline(time.Now().Add(2*time.Millisecond)))
		_, _ = c.Read(make([]byte, owedBytes)) // any outcome will do
	}
	for _, c := range conns {
		_ = c.Close()
	}
	return swapped
}
