package xdp

import (
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
)

func keyOf(f driver.Flow) (key flowKey) {
	key.set(wire.ProtoTCP, f.Local.Addr(), f.Remote.Addr(), f.Local.Port(), f.Remote.Port())
	return key
}

// byFlow assembles a last look at a frame that is on its way to the host. The connections
// of a dead process stay diverted one by one, so that its ports can be the host's again.
func (c *classifier) byFlow() {
	const notKept = "noFlow"
	c.rewind()
	c.need(nic.HeaderLen+ipv4Len, notKept)
	c.load(asm.R2, etherType, asm.Half)
	c.advance(nic.HeaderLen)
	c.emit(asm.JEq.Imm(asm.R2, unix.ETH_P_IPV6, "flow6"), asm.JNE.Imm(asm.R2, unix.ETH_P_IP, notKept))
	c.load(asm.R2, ipv4Protocol, asm.Byte)
	c.load(asm.R3, ipv4Fragment, asm.Half)
	c.emit(asm.JNE.Imm(asm.R2, unix.IPPROTO_TCP, notKept), asm.JSet.Imm(asm.R3, ipv4MoreFragments|ipv4OffsetMask, notKept))
	c.keyAddrs4(ipv4Source, ipv4Destination)
	c.skipIPv4Header()
	c.jump("flowPorts")

	c.mark("flow6")
	c.need(ipv6Len, notKept)
	c.load(asm.R2, ipv6Next, asm.Byte)
	c.emit(asm.JNE.Imm(asm.R2, unix.IPPROTO_TCP, notKept))
	c.stash(flowKeyAt, ipv6Source, 32)
	c.advance(ipv6Len)

	c.mark("flowPorts")
	c.need(portsLen, notKept)
	c.stash(flowKeyAt+keyRemotePort, sourcePort, portsLen)
	c.emit(asm.StoreImm(asm.RFP, flowKeyAt+keyProtocol, unix.IPPROTO_TCP, asm.Word))
	c.lookUp(c.flows, flowKeyAt, notKept)
	c.toSocket()
	c.mark(notKept)
}

// KeepOnly has the program of a claim divert just these flows, and gives every port back to the
// host. Past [driver.MaxFlows], a flow keeps its whole port instead. It does nothing for a
// link that takes whole addresses.
func KeepOnly(h driver.Handover, flows []driver.Flow) error {
	c, err := openClaim(h)
	if c == nil {
		return err
	}
	defer c.close()
	if c.flows == nil {
		return nil
	}
	wanted := make(map[flowKey]bool, len(flows))
	for _, f := range flows {
		wanted[keyOf(f)] = true
	}
	deleteFlowsBut(c.flows, wanted)
	var kept [portSets]portBitmap
	for _, f := range flows {
		if c.flows.Put(keyOf(f), uint64(1)) != nil {
			kept[tcpPorts].set(int(f.Local.Port()), true)
		}
	}
	return replacePorts(c.ports, &kept)
}

// replacePorts writes the whole table in one call.
func replacePorts(table *ebpf.Map, sets *[portSets]portBitmap) error {
	var keys []uint32
	var words []uint64
	for set := range sets {
		for _, word := range sets[set] {
			keys, words = append(keys, uint32(len(keys))), append(words, word)
		}
	}
	if _, err := table.BatchUpdate(keys, words, nil); err != nil {
		return fmt.Errorf("change the XDP program's ports: %w", err)
	}
	return nil
}

// ReturnFlow gives a flow that [KeepOnly] has kept back to the host.
func ReturnFlow(h driver.Handover, f driver.Flow) {
	if len(h.Descriptors) < claimedAnchorsAt {
		return
	}
	if flows, err := openTable(h.Descriptors[claimedFlowsAt]); err == nil {
		_ = flows.Delete(keyOf(f)) // it may not have fitted
		_ = flows.Close()
	}
}

func (f *filter) ReturnAllFlows() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tables != nil && f.tables.flows != nil {
		deleteFlowsBut(f.tables.flows, nil)
	}
}

// deleteFlowsBut lists the keys first, because a deletion would start the iteration again.
func deleteFlowsBut(table *ebpf.Map, wanted map[flowKey]bool) {
	var stale []flowKey
	var key flowKey
	for entries := table.Iterate(); entries.Next(&key, new(uint64)); {
		if !wanted[key] {
			stale = append(stale, key)
		}
	}
	for _, key := range stale {
		_ = table.Delete(key)
	}
}
