package xdp

import (
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// flowKeyLen covers the addresses and then the ports of an arriving segment, each source first.
const flowKeyLen = 16 + 16 + portsLen

func keyOf(f driver.Flow) (key [flowKeyLen]byte) {
	*(*[16]byte)(key[0:]), *(*[16]byte)(key[16:]) = f.Remote.Addr().As16(), f.Local.Addr().As16()
	binary.BigEndian.PutUint16(key[32:], f.Remote.Port())
	binary.BigEndian.PutUint16(key[34:], f.Local.Port())
	return key
}

// byFlow assembles a last look at a frame that is on its way to the host. The connections
// of a dead process stay diverted one by one, so that its ports can be the host's again.
func (c *classifier) byFlow() {
	const hosts = "noFlow"
	mapped := []byte{10: 0xff, 11: 0xff}
	c.rewind()
	c.need(nic.HeaderLen+ipv4Len, hosts)
	c.load(asm.R2, etherType, asm.Half)
	c.advance(nic.HeaderLen)
	c.emit(asm.JEq.Imm(asm.R2, unix.ETH_P_IPV6, "flow6"), asm.JNE.Imm(asm.R2, unix.ETH_P_IP, hosts))
	c.load(asm.R2, ipv4Protocol, asm.Byte)
	c.load(asm.R3, ipv4Fragment, asm.Half)
	c.emit(asm.JNE.Imm(asm.R2, unix.IPPROTO_TCP, hosts), asm.JSet.Imm(asm.R3, ipv4MoreFragments|ipv4OffsetMask, hosts))
	c.fill(flowKey, mapped)
	c.stash(flowKey+12, ipv4Source, 4)
	c.fill(flowKey+16, mapped)
	c.stash(flowKey+28, ipv4Destination, 4)
	c.skipIPv4Header()
	c.jump("flowPorts")

	c.mark("flow6")
	c.need(ipv6Len, hosts)
	c.load(asm.R2, ipv6Next, asm.Byte)
	c.emit(asm.JNE.Imm(asm.R2, unix.IPPROTO_TCP, hosts))
	c.stash(flowKey, ipv6Source, 32)
	c.advance(ipv6Len)

	c.mark("flowPorts")
	c.need(portsLen, hosts)
	c.stash(flowKey+32, sourcePort, portsLen)
	c.lookUp(c.flows, flowKey, hosts)
	c.toSocket()
	c.mark(hosts)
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
	wanted := make(map[[flowKeyLen]byte]bool, len(flows))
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
	if len(h.Descriptors) != claimLen {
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
func deleteFlowsBut(table *ebpf.Map, wanted map[[flowKeyLen]byte]bool) {
	var stale [][flowKeyLen]byte
	var key [flowKeyLen]byte
	for entries := table.Iterate(); entries.Next(&key, new(uint64)); {
		if !wanted[key] {
			stale = append(stale, key)
		}
	}
	for _, key := range stale {
		_ = table.Delete(key)
	}
}
