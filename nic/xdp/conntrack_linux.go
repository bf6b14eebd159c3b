package xdp

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver/sleeper"
)

const (
	// cleaningDelay gathers deletions, so that a busy server pays for few wake-ups and system calls.
	cleaningDelay = 20 * time.Millisecond
	// admissionsRingSize has room for 21,000 flows. Conntrack's own timeout ends the entries of any more.
	admissionsRingSize = 1 << 20
	deletionsPerCall   = 256
)

// A conntrackCleaner deletes the conntrack entries of admitted TCP flows. Conntrack sees no more of
// such a flow, so each would stay half open for minutes, and a busy server would fill the host's table.
// The cleaner runs in the process that opened the link, since it needs CAP_NET_ADMIN.
type conntrackCleaner struct {
	admissions *ebpf.Map // a ring of flow keys
	ring       *recordRing
	flows      *flowMemory
	sleeper    *sleeper.Sleeper
	netlink    int // -1 if the kernel has no netfilter
	running    sync.WaitGroup
}

func startConntrackCleaner(flows *ebpf.Map) (*conntrackCleaner, error) {
	c := &conntrackCleaner{netlink: -1}
	var err error
	c.admissions, err = ebpf.NewMap(&ebpf.MapSpec{Name: "duet_admissions", Type: ebpf.RingBuf, MaxEntries: admissionsRingSize})
	if err != nil {
		return nil, cause(err)
	}
	c.ring, err = mapRecordRing(c.admissions.FD(), admissionsRingSize)
	if err == nil {
		c.flows, err = mapFlowMemory(flows.FD())
	}
	if err == nil {
		c.sleeper, err = sleeper.New(c.ring.fd)
	}
	if err == nil {
		c.netlink, err = unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
		if errors.Is(err, unix.EPROTONOSUPPORT) {
			return c, nil
		}
		err = os.NewSyscallError("create a netlink socket", err)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	// The answers to deletions only say that an entry was not there, so most may be lost.
	_ = unix.SetsockoptInt(c.netlink, unix.SOL_SOCKET, unix.SO_RCVBUF, 0)
	_ = unix.SetsockoptInt(c.netlink, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1)
	c.running.Go(c.run)
	return c, nil
}

func (c *conntrackCleaner) run() {
	var requests []byte
	for c.sleeper.Err() == nil {
		if !c.ring.waiting() && c.sleeper.Arm() {
			_ = c.sleeper.Wait()
		}
		if c.sleeper.Err() == nil {
			time.Sleep(cleaningDelay)
		}
		wanted := c.hasEntries()
		for more := true; more; {
			requests = requests[:0]
			for range deletionsPerCall {
				record := c.ring.peek(flowKeyLen)
				if more = record != nil; !more {
					break
				}
				// Conntrack goes on seeing a rerouted flow.
				if key := (*flowKey)(record); wanted && !c.flows.isRerouted(c.flows.multipliers.hash(key)) {
					requests = appendDeletion(requests, key)
				}
				c.ring.consume(record)
			}
			if len(requests) > 0 {
				_, _ = unix.Write(c.netlink, requests) // an entry that stays expires
			}
		}
	}
}

// hasEntries reports false if conntrack's table is known to be empty, as it is while no rule uses it.
func (c *conntrackCleaner) hasEntries() bool {
	const getStats, entriesAttribute = 5, 1 // IPCTNL_MSG_CT_GET_STATS and CTA_STATS_GLOBAL_ENTRIES
	const attributeAt = unix.SizeofNlMsghdr + nl.SizeofNfgenmsg
	var answer [256]byte
	for {
		if _, err := unix.Read(c.netlink, answer[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
			break
		}
	}
	var request [attributeAt]byte
	putRequestHeader(request[:], getStats)
	_, _ = unix.Write(c.netlink, request[:]) // the kernel answers before this returns
	n, _ := unix.Read(c.netlink, answer[:])
	ne := binary.NativeEndian
	return n < attributeAt+8 || ne.Uint16(answer[4:]) != ne.Uint16(request[4:]) ||
		ne.Uint16(answer[attributeAt+2:]) != entriesAttribute || ne.Uint32(answer[attributeAt+4:]) != 0
}

// putRequestHeader completes a ctnetlink message.
func putRequestHeader(message []byte, kind uint16) {
	binary.NativeEndian.PutUint32(message, uint32(len(message)))
	binary.NativeEndian.PutUint16(message[4:], unix.NFNL_SUBSYS_CTNETLINK<<8|kind)
	binary.NativeEndian.PutUint16(message[6:], unix.NLM_F_REQUEST)
}

// appendDeletion adds a ctnetlink request. The kernel finds an entry by the tuple of either direction.
func appendDeletion(b []byte, k *flowKey) []byte {
	ne := binary.NativeEndian
	attribute := func(kind uint16, value []byte) {
		b = append(ne.AppendUint16(ne.AppendUint16(b, uint16(unix.SizeofNlAttr+len(value))), kind), value...)
		b = append(b, make([]byte, -len(value)&3)...)
	}
	nest := func(kind uint16, fill func()) {
		start := len(b)
		attribute(kind|unix.NLA_F_NESTED, nil)
		fill()
		ne.PutUint16(b[start:], uint16(len(b)-start))
	}
	family, skip, source, destination := byte(unix.AF_INET6), 0, uint16(nl.CTA_IP_V6_SRC), uint16(nl.CTA_IP_V6_DST)
	if k.local().Is4() {
		family, skip, source, destination = unix.AF_INET, 12, nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	start := len(b)
	b = append(b, make([]byte, unix.SizeofNlMsghdr)...)
	b = append(b, family, unix.NFNETLINK_V0, 0, 0)
	nest(nl.CTA_TUPLE_ORIG, func() {
		nest(nl.CTA_TUPLE_IP, func() {
			attribute(source, k[keyRemote+skip:keyRemote+16])
			attribute(destination, k[keyLocal+skip:keyLocal+16])
		})
		nest(nl.CTA_TUPLE_PROTO, func() {
			attribute(nl.CTA_PROTO_NUM, []byte{unix.IPPROTO_TCP})
			attribute(nl.CTA_PROTO_SRC_PORT, k[keyRemotePort:keyRemotePort+2])
			attribute(nl.CTA_PROTO_DST_PORT, k[keyLocalPort:keyLocalPort+2])
		})
	})
	putRequestHeader(b[start:], nl.IPCTNL_MSG_CT_DELETE)
	return b
}

func (c *conntrackCleaner) close() {
	if c.sleeper != nil {
		c.sleeper.Fail(net.ErrClosed)
	}
	c.running.Wait()
	if c.ring != nil {
		c.ring.close()
	}
	if c.flows != nil {
		c.flows.unmap()
	}
	if c.netlink >= 0 {
		_ = unix.Close(c.netlink)
	}
	_ = c.admissions.Close()
}
