package forward

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/nic/wire"
)

const (
	forged    = "a forged frame got"
	roundSize = 48
)

// An edit overwrites part of a record.
type edit struct {
	offset int
	bytes  []byte
}

const inFrame = ringmem.DescriptorLen

var headerEdits = []edit{
	{inFrame + 6, peerMAC[:]},
	{inFrame, wire.HandBack[:]},
	{inFrame + 12, []byte{0x81, 0x00}},                        // VLAN
	{inFrame + 12, []byte{0x88, 0xa8}},                        // and its outer tag
	{inFrame + 12, []byte{0x86, 0xdd}},                        // IPv6
	{inFrame + 14, []byte{0x47}},                              // options
	{inFrame + 16, []byte{0, 30}},                             // total length
	{inFrame + 20, []byte{0x20, 0}},                           // a first fragment
	{inFrame + 20, []byte{0, 1}},                              // one that overlaps it, or an ARP question
	{inFrame + 20, []byte{0, 2}},                              // an ARP reply
	{inFrame + 23, []byte{1}},                                 // ICMP
	{inFrame + 26, stranger.AsSlice()},                        // source
	{inFrame + 28, peer.AsSlice()},                            // ARP sender
	{inFrame + 30, shared.AsSlice()},                          // destination
	{inFrame + 34, []byte{honestPort >> 8, honestPort % 256}}, // source port
	{inFrame + 36, []byte{honestPort >> 8, honestPort % 256}}, // destination port
	{inFrame + 34, []byte{layers.ICMPv4TypeRedirect, 1}},
	{inFrame + 34, []byte{layers.ICMPv4TypeRouterAdvertisement, 0}},
	{inFrame + 38, shared.AsSlice()}, // ARP target
	{inFrame + 46, []byte{0xf0}},     // TCP header length
}

var headerEdits6 = []edit{
	{inFrame + 6, peerMAC[:]},
	{inFrame, wire.HandBack[:]},
	{inFrame + 12, []byte{0x81, 0x00}},                        // VLAN
	{inFrame + 18, []byte{0, 10}},                             // length
	{inFrame + 20, []byte{0}},                                 // hop-by-hop options
	{inFrame + 20, []byte{43}},                                // a source route
	{inFrame + 20, []byte{44}},                                // a fragment
	{inFrame + 20, []byte{58, 255}},                           // ICMPv6
	{inFrame + 36, []byte{0, 0x66}},                           // source
	{inFrame + 52, []byte{0, 2}},                              // destination
	{inFrame + 54, []byte{honestPort >> 8, honestPort % 256}}, // source port
	{inFrame + 56, []byte{honestPort >> 8, honestPort % 256}}, // destination port
	{inFrame + 54, []byte{58}},                                // ICMPv6 in a fragment
	{inFrame + 54, []byte{layers.ICMPv6TypeRouterAdvertisement, 0}},
	{inFrame + 54, []byte{layers.ICMPv6TypeNeighborAdvertisement, 0}},
	{inFrame + 54, []byte{layers.ICMPv6TypeRedirect, 0}},
	{inFrame + 56, []byte{0, 8}}, // an overlapping fragment
	{inFrame + 58, []byte{asRouter}},
	{inFrame + 62, []byte{honestPort >> 8, honestPort % 256}}, // source port in a fragment
	{inFrame + 66, []byte{0xf0}},                              // TCP header length
	{inFrame + 76, []byte{0, 1}},                              // target
	{inFrame + 80, peerMAC[:]},                                // and its hardware address
}

var descriptorEdits = []edit{
	{0, []byte{20, 0, 0, 0}}, {0, []byte{0, 0, 1, 0}}, {0, []byte{0, 0, 0, 0x80}}, {0, []byte{0xff, 0xff, 0xff, 0xff}},
	{8, []byte{6, 0, 20, 0}}, {12, []byte{0, 0}}, {12, []byte{1, 0}}, {12, []byte{0, 1}}, {12, []byte{0, 0x10}}, {14, []byte{0xff, 0xff}},
}

func record(frame []byte, segmentSize uint16) []byte {
	var descriptor [ringmem.DescriptorLen]byte
	(&ringmem.Descriptor{Length: uint32(len(frame)), Offload: nic.Offload{SegmentSize: segmentSize}}).Put(&descriptor)
	return slices.Concat(descriptor[:], frame)
}

// A hostile program fills its ring on the test's goroutine and rewrites it on another thread.
type hostile struct {
	*end
	small, large [][]byte
	edits        []edit
	offsets      [roundSize]atomic.Int32 // of the latest records
	random       *rand.Rand
}

func newHostile(e *end) *hostile {
	from, to, neighbour := at(e.addr, suspectPort), at(like(e.addr, peer), 9), at(like(e.addr, shared), honestPort)
	h := &hostile{end: e, random: rand.New(rand.NewPCG(1, 2)), edits: headerEdits}
	frames := [][]byte{
		outward(tcp(from, to, wire.ACK, pattern(40))), outward(tcp(from, to, wire.SYN, nil)), outward(udp(from, to, pattern(20))),
		local4(udp(from, neighbour, pattern(20))), local4(tcp(from, neighbour, wire.SYN, nil)), handBack(udp(neighbour, from, pattern(20))),
		outward(fragment(udp(from, to, pattern(20)), 0, 16)), outward(fragment(udp(from, to, pattern(20)), 16, 28)),
	}
	if e.addr.Is4() {
		frames = append(frames, arp(layers.ARPRequest, ourMAC, e.addr, peer), outward(udp(from, to, nil, sourceRoute)),
			outward(icmp(e.addr, peer, layers.ICMPv4TypeEchoReply, 0, pattern(30))))
	} else {
		h.edits = headerEdits6
		frames = append(frames, solicitation(ourMAC, e.addr, peer6), outward(advertisement(ourMAC, e.addr, peer6, e.addr, override)),
			outward(icmp(e.addr, peer6, layers.ICMPv6TypeEchoReply, 0, pattern(30))))
	}
	for _, frame := range frames {
		h.small = append(h.small, record(frame, 0))
	}
	h.large = [][]byte{record(outward(tcp(from, to, wire.ACK, pattern(4000))), 1400), record(outward(tcp(from, to, wire.ACK, pattern(17000))), 1400)}
	return h
}

func (h *hostile) word(offset int) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&h.memory[offset]))
}

// fill writes a round of records wherever the forwarder has got to.
func (h *hostile) fill() {
	q := h.app.Queues[0]
	head := q.read
	for i := range h.offsets {
		next := h.small[h.random.IntN(len(h.small))]
		if h.random.IntN(256) == 0 {
			next = h.large[h.random.IntN(len(h.large))]
		}
		size := ringmem.RecordLen(len(next) - inFrame)
		offset, room := q.place(head)
		if size > room {
			h.word(offset).Store(ringmem.Skip)
			head, offset = head+room, ringmem.Data
		}
		copy(h.memory[offset:], next)
		if e := h.edits[h.random.IntN(len(h.edits))]; h.random.IntN(4) == 0 {
			copy(h.memory[offset+e.offset:], e.bytes)
		}
		h.offsets[i].Store(int32(offset))
		head += size
	}
	h.word(ringmem.Head).Store(head)
	h.word(len(h.memory)/2 + ringmem.Tail).Store(q.written)
	h.Ring()
}

// scribble changes something and changes it back, until told to stop.
func (h *hostile) scribble(stop *atomic.Bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	random, rx := rand.New(rand.NewPCG(3, 4)), len(h.memory)/2
	words := []int{ringmem.Head, ringmem.Tail, ringmem.Sleeping, rx + ringmem.Head, rx + ringmem.Tail, rx + ringmem.Sleeping}
	var saved [8]byte
	for !stop.Load() {
		e := h.edits[random.IntN(len(h.edits))]
		switch choice := random.IntN(64); {
		case choice == 0:
			word := h.word(words[random.IntN(len(words))])
			old := word.Add(random.Uint32() >> random.IntN(32))
			word.CompareAndSwap(old, old&^(ringmem.Align-1)|random.Uint32N(2))
			continue
		case choice < 4:
			h.memory[rx+random.IntN(rx)] = byte(random.Uint32())
			continue
		case choice < 12:
			e = descriptorEdits[random.IntN(len(descriptorEdits))]
		case choice < 20:
			e = edit{random.IntN(ringmem.Align), []byte{byte(random.Uint32())}}
		}
		target := h.memory[int(h.offsets[random.IntN(roundSize)].Load())+e.offset:][:len(e.bytes)]
		copy(saved[:], target)
		copy(target, e.bytes)
		for i := 0; i < 200 && !stop.Load(); i++ {
			continue // leave it there a moment
		}
		copy(target, saved[:])
	}
}

// winRace rewrites the frame that the forwarder has just checked and is about
// to copy. The thread hits that moment only by luck, and never on one core.
func (h *hostile) winRace() {
	q := h.app.Queues[0]
	offset, _ := q.place(q.read)
	if i := h.random.IntN(8 * len(h.edits)); i < len(h.edits) {
		copy(h.memory[offset+h.edits[i].offset:], h.edits[i].bytes)
	}
}

func TestHostileApplication(t *testing.T) {
	scale := 1
	if testing.Short() || raceDetector {
		scale = 100
	}
	t.Run("offloads", func(t *testing.T) { withstand(t, shared, true, 5_000_000/scale) })
	t.Run("software", func(t *testing.T) { withstand(t, shared, false, 5_000_000/scale) })
	t.Run("dedicated", func(t *testing.T) { withstand(t, private, true, 1_000_000/scale) })
	t.Run("IPv6", func(t *testing.T) { withstand(t, shared6, false, 1_000_000/scale) })
	t.Run("dedicated IPv6", func(t *testing.T) { withstand(t, private6, true, 1_000_000/scale) })
}

// withstand runs until the forwarder has dealt with so many of the hostile program's frames.
func withstand(t *testing.T, addr netip.Addr, offloads bool, frames int) {
	r := newRig(t, offloads)
	h, honest := newHostile(r.attach(1, addr, suspectPort)), r.attach(2, shared, honestPort)
	j, secret := &judge{addr: addr, link: r.link.info}, []byte("the honest application's own")
	question, answer := inward(udp(at(peer, 9), at(shared, honestPort), secret)), outward(udp(at(shared, honestPort), at(peer, 9), secret))
	forHostile := inward(udp(at(like(addr, peer), 9), at(addr, suspectPort), pattern(100)))

	var rounds, asked, answered, out, across int
	r.link.onStage = h.winRace
	r.link.onFrame = func(f stagedFrame) {
		if bytes.HasSuffix(f.data, secret) {
			answered++
		} else if fault := j.onWire(f); fault != "" {
			t.Fatalf("%s out, with %s: %+v %x", forged, fault, f.offload, f.data[:min(len(f.data), maxHeaders)])
		} else if j.eth.EthernetType != layers.EthernetTypeARP {
			out++
		}
	}
	inspect := func(f nic.Frame) {
		if bytes.Equal(f.Data, question) {
			asked++
		} else if fault := j.anywhere(f.Data); fault != "" {
			t.Fatalf("%s into a neighbour's ring, with %s: %x", forged, fault, f.Data[:min(len(f.Data), maxHeaders)])
		} else {
			across++
		}
	}

	h.fill()
	var stop atomic.Bool
	var thread sync.WaitGroup
	thread.Go(func() { h.scribble(&stop) })
	defer thread.Wait()
	defer stop.Store(true)
	dealtWith := func() int {
		c := &r.counts
		return out + int(c[local]+c[dropBadRing]+c[dropMalformed]+c[dropSpoofed]+c[dropForbidden]+c[dropSegmentation]+c[dropARPFlood]+c[dropFragment])
	}
	for dealtWith() < frames {
		h.fill()
		honest.post(answer, 0)
		r.link.arrived = append(r.link.arrived, nic.Frame{Data: question}, nic.Frame{Data: forHostile})
		r.time += 20_000
		r.turn()
		honest.each(inspect)
		if rounds++; asked != rounds || answered != rounds || rounds > frames {
			t.Fatalf("stalled: in %d turns the honest application got %d frames and sent %d", rounds, asked, answered)
		}
	}
	require.Greater(t, out, frames/20, "good frames reach the wire")
	require.Greater(t, across, frames/50, "and the neighbour")
	require.False(t, bytes.Contains(h.memory, secret), "it saw a neighbour's frame")
	t.Log(rounds, "turns:", r.TakeCounters())
}

func TestHostileApplicationWinsWithoutTheCache(t *testing.T) {
	testenv.NeedPrograms(t, "go")
	out, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-short", "-tags=nofetchcache", "-run=^TestHostileApplication$", ".").CombinedOutput()
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit, "%s", out)
	require.Contains(t, string(out), "--- FAIL: TestHostileApplication/offloads ")
	require.Contains(t, string(out), "--- FAIL: TestHostileApplication/IPv6 ")
	require.Contains(t, string(out), forged)
}
