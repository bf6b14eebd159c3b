package nictest

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

const (
	testVLAN = 0x123
	tagAt    = 12
	tagLen   = 4
)

// RunVLAN is [Run] for the cases of [driver.Options.VLAN]. The wire must show tags as they are.
func RunVLAN(t *testing.T, open Opener) {
	for name, c := range map[string]Config{"IPv4": config(1500, 1), "IPv6Jumbo": config6(nic.MaxMTU)} {
		c.Options.VLAN = testVLAN
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, open, c)
			bare := f.Wire
			f.Wire = vlanWire{bare, f.near.mac}
			testEverythingOnce(f)

			stray, last := f.inbound(0, 1, 100), f.inbound(0, 2, 100)
			for _, frame := range [][]byte{stray, withTag(stray, 0), withTag(stray, testVLAN+1), withTag(last, 5<<13|testVLAN)} {
				require.NoError(f, bare.Inject(frame))
			}
			f.same([][]byte{last}, f.receive(1, 1))
			testNoAllocation(f)
		})
	}
}

func withTag(frame []byte, control uint16) []byte {
	return slices.Concat(frame[:tagAt], binary.BigEndian.AppendUint16([]byte{0x81, 0}, control), frame[tagAt:])
}

// A vlanWire is a switch's port: it adds the tag, and insists on it.
type vlanWire struct {
	Wire
	link nic.MAC
}

func (w vlanWire) Inject(frame []byte) error { return w.Wire.Inject(withTag(frame, testVLAN)) }

func (w vlanWire) Capture() ([]byte, error) {
	frame, err := w.Wire.Capture()
	if frame == nil || nic.MAC(frame[6:]) != w.link {
		return frame, err
	}
	tag, ok := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Lazy).Layer(layers.LayerTypeDot1Q).(*layers.Dot1Q)
	if !ok || tag.VLANIdentifier != testVLAN || tag.Priority != 0 || tag.DropEligible {
		return nil, fmt.Errorf("the link sent a frame without its tag: %x", frame[:nic.HeaderLen+tagLen])
	}
	return slices.Delete(frame, tagAt, tagAt+tagLen), nil
}
