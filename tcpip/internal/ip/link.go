package ip

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
)

// A Sink takes outgoing frames, as [nic.Queue] does.
type Sink interface {
	Stage(size int, offload nic.Offload) []byte
}

// A Link is where a layer's frames go. While it has no sink, they are lost.
type Link struct {
	sink     Sink
	gatherer driver.Gatherer // the sink, if it is one
	info     nic.Info
	otherMAC nic.MAC // frames for it are taken too, while the stack moves between links
	scratch  []byte  // where frames that go nowhere are built
	drops    *drop.Counts

	sentFrames, sentBytes uint64
}

func (k *Link) attach(sink Sink, info nic.Info) {
	k.sink = sink
	k.gatherer, _ = sink.(driver.Gatherer)
	if info.MTU > 0 {
		if info.MAC != k.info.MAC {
			k.otherMAC = k.info.MAC
		}
		k.info = info
	}
}

// Expect makes the layer take frames for a second hardware address.
func (k *Link) Expect(mac nic.MAC) { k.otherMAC = mac }

// Info describes the last link that was attached.
func (k *Link) Info() *nic.Info { return &k.info }

// Gathers reports whether the link can read the end of a frame from the caller's memory.
func (k *Link) Gathers() bool { return k.gatherer != nil }

// Sent returns what has been staged so far.
func (k *Link) Sent() (frames, bytes uint64) { return k.sentFrames, k.sentBytes }

func (k *Link) takes(dst nic.MAC) bool {
	return dst == k.info.MAC || wire.IsGroup(dst) || dst == k.otherMAC && k.otherMAC != nic.MAC{}
}

// Stage returns room on the link for a frame, or nil if the link is full.
func (k *Link) Stage(size int, offload nic.Offload) wire.Ethernet {
	// A link never has room for a frame that is too long, so waiting for that would hold up every other sender.
	if k.sink == nil || size > nic.HeaderLen+k.info.MTU && offload.SegmentSize == 0 {
		return k.lose(size, drop.NoLink)
	}
	return k.countSent(k.sink.Stage(size, offload), size)
}

func (k *Link) countSent(frame []byte, size int) []byte {
	if frame != nil {
		k.sentFrames++
		k.sentBytes += uint64(size)
	}
	return frame
}

// send stages a copy of a finished frame, or counts it as lost.
func (k *Link) send(frame wire.Ethernet) (sent bool) {
	if sent = copy(k.Stage(len(frame), nic.Offload{}), frame) > 0; !sent {
		k.drops.Add(drop.LinkFull)
	}
	return sent
}

// lose returns room for a frame that goes nowhere. To its sender it is a
// loss like any other, and unlike a full link it holds nobody else up.
func (k *Link) lose(size int, reason drop.Reason) wire.Ethernet {
	k.drops.Add(reason)
	if len(k.scratch) < size {
		k.scratch = make([]byte, size)
	}
	return k.scratch[:size]
}
