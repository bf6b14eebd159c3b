package xdp

import (
	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
)

// Bounds on a filter.
const maxAddrs, maxGroups = 4096, 1024

// A role is what an address is to the stack.
type role uint64

const (
	ownAddr role = iota + 1
	joinedGroup
)

// A portSet is one of the bitmaps in the table of ports.
type portSet int

const (
	tcpPorts       portSet = iota // taken from the host
	udpPorts                      // likewise
	broadcastPorts                // UDP, shared if broadcast
	anyAddrPorts                  // UDP, shared whatever the address
	portSets

	wordsPerSet = 1 << 16 / 64
	// portOfLaterFragments stands in for the port of a fragment that has none.
	portOfLaterFragments = 0
)

// tables are the maps that the program uses.
type tables struct {
	sockets  *ebpf.Map // by receive queue
	addrs    *ebpf.Map // roles, by the address in 16 bytes
	ports    *ebpf.Map // the words of the port sets
	copies   *ebpf.Map // see [copyReader]
	lost     *ebpf.Map // a [lostCopies]
	copySize int

	// The rest are there only if ports alone are taken.
	flows       *ebpf.Map   // see [classifier.byFlow]
	sightings   *ebpf.Map   // see [classifier.sight]
	verdicts    *ebpf.Map   // a [flowMemory]
	multipliers multipliers // those in verdicts
}

// newTables shares the tables of flows with the claim, if there is one.
func newTables(k kernel, dev device, portsOnly bool, last *claim) (*tables, error) {
	t := &tables{copySize: copySize(dev.mtu)}
	specs := map[**ebpf.Map]ebpf.MapSpec{
		&t.sockets: {Name: "duet_sockets", Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: uint32(dev.maxQueues)},
		// An address may bring a solicited-node group, and each family its group of all nodes.
		&t.addrs:  {Name: "duet_addrs", Type: ebpf.Hash, KeySize: 16, ValueSize: 8, MaxEntries: 2*maxAddrs + maxGroups + 2, Flags: unix.BPF_F_NO_PREALLOC},
		&t.ports:  {Name: "duet_ports", Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: uint32(portSets) * wordsPerSet},
		&t.copies: {Name: "duet_copies", Type: ebpf.RingBuf, MaxEntries: uint32(copyRingSize(dev.mtu))},
		&t.lost:   {Name: "duet_lost", Type: ebpf.Array, KeySize: 4, ValueSize: 8 * lossCounters, MaxEntries: 1, Flags: unix.BPF_F_MMAPABLE},
	}
	if portsOnly {
		specs[&t.sightings] = ebpf.MapSpec{Name: "duet_sightings", Type: ebpf.LRUHash, KeySize: flowKeyLen, ValueSize: sightingLen, MaxEntries: maxSightings}
		if err := t.inherit(last); err != nil {
			t.close()
			return nil, explainLoad("create the table of flows", err)
		}
		if t.flows == nil {
			specs[&t.flows] = ebpf.MapSpec{Name: "duet_flows", Type: ebpf.Hash, KeySize: flowKeyLen, ValueSize: 8, MaxEntries: driver.MaxFlows, Flags: unix.BPF_F_NO_PREALLOC}
		}
	}
	for table, spec := range specs {
		var err error
		*table, err = k.newMap(&spec)
		if err != nil {
			t.close()
			return nil, explainLoad("create the XDP program's tables", err)
		}
	}
	return t, nil
}

// inherit takes the claim's tables of flows. If there are none, it makes the table of verdicts.
func (t *tables) inherit(last *claim) (err error) {
	if last == nil || last.flows == nil {
		t.verdicts, err = newFlowMemory()
	} else {
		t.flows, err = last.flows.Clone()
		if err == nil {
			t.verdicts, err = last.verdicts.Clone()
		}
	}
	if err != nil {
		return err
	}
	memory, err := mapFlowMemory(t.verdicts.FD())
	if err != nil {
		return err
	}
	defer memory.unmap()
	t.multipliers = memory.multipliers
	return nil
}

func (t *tables) close() {
	for _, table := range []*ebpf.Map{t.sockets, t.addrs, t.ports, t.sightings, t.verdicts, t.flows, t.copies, t.lost} {
		_ = table.Close() // which allows nil
	}
}
