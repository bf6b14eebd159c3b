package xdp

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testnet"
	"github.com/duet/duet/internal/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/nictest"
)

func poolAddr(i int) netip.Addr { return netip.AddrFrom4([4]byte{198, 19, byte(i >> 8), byte(i)}) }

func TestSpansJoinNeighboursAndRepeats(t *testing.T) {
	const base = 198<<24 | 19<<16
	addrs := []netip.Addr{poolAddr(256), poolAddr(258), poolAddr(254), poolAddr(255), poolAddr(255)}
	assert.Equal(t, []span{{base + 254, base + 256}, {base + 258, base + 258}}, spansOf(addrs))
}

// The verifier is stricter with a loader that is not root.
func TestLargestFilterLoadsWithFewCapabilities(t *testing.T) {
	if !testrig.IsChild(t) {
		rig := testrig.Veth(t, testnet.VethOptions{})
		testrig.RunUnprivileged(t, rig.Server.Namespace, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_BPF, unix.CAP_IPC_LOCK)
		return
	}
	var o nic.Options
	for i := range maxAddrs {
		o.Addrs = append(o.Addrs, poolAddr(2*i))
	}
	l, err := Open(testnet.ServerDevice, o)
	require.NoError(t, err)
	require.NoError(t, l.Close())
}

func TestFilterTakesAWholePoolAndNoMore(t *testing.T) {
	for name, pick := range map[string]func(int) int{
		"consecutive": func(i int) int { return 1 + i },
		"runs":        func(i int) int { return 1 + i + i/100 },
		"scattered":   func(i int) int { return 1 + 2*i },
	} {
		t.Run(name, func(t *testing.T) {
			var o nic.Options
			var want, got []int
			for i := range maxAddrs {
				o.Addrs, want = append(o.Addrs, poolAddr(pick(i))), append(want, pick(i))
			}
			slices.Reverse(o.Addrs)
			rig := testrig.Veth(t, testnet.VethOptions{})
			nictest.RequireRefusal(t, unix.EINVAL, "at most 1024", opener(rig.Server, nic.Options{Addrs: append(o.Addrs, poolAddr(0))}))
			l, wire := mustOpen(t, rig.Server, o), nictest.PacketWire(t, rig.Client)

			const beyond = 1 << 15
			require.NoError(t, wire.Inject(nictest.StreamFrame(poolAddr(beyond), beyond, 60)))
			for i := range want[maxAddrs-1] + 2 {
				require.NoError(t, wire.Inject(nictest.StreamFrame(poolAddr(i), i, 60)))
				taken, _ := slices.BinarySearch(want, i+1)
				until(t, "the frames so far", func() bool {
					for _, frame := range received(t, l) {
						number, _ := nictest.StreamNumber(frame.Data)
						got = append(got, number)
					}
					return len(got) >= taken
				})
			}
			assert.Equal(t, want, got)
		})
	}
}
