package xdp

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
)

// portRules deals with routing rules that select by port or protocol (ip-rule(8)). The kernel routes a raw socket's packet as
// if it had no ports, so a packet for which they matter cannot be sent the kernel's way, and must not be sent at all.
type portRules struct {
	exist  bool
	readIn uint64 // the period in which the rules were last read, plus one
}

// divert reports whether such a rule changes the route of a packet.
func (r *portRules) divert(p *outgoing, owner *driver.Owner, period uint64) bool {
	if r.readIn != period+1 {
		rules, _ := netlink.RuleList(netlink.FAMILY_ALL) // it fails on a kernel without policy routing
		r.readIn = period + 1
		r.exist = slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Sport != nil || r.Dport != nil || r.IPProto != 0 })
	}
	if !r.exist {
		return false
	}
	protocol, transport := p.protocol, p.transport
	if protocol == unix.IPPROTO_FRAGMENT {
		var first bool
		if protocol, transport, first = firstFragment(p.head); !first {
			return false // it shares the fate of the first
		}
	}
	uid := os.Geteuid()
	if owner != nil {
		uid = owner.UID
	}
	return describeRoute(&p.key, uid) != describeRoute(&p.key, uid, nl.NewRtAttr(unix.RTA_IP_PROTO, []byte{byte(protocol)}),
		nl.NewRtAttr(unix.RTA_SPORT, transport[:2]), nl.NewRtAttr(unix.RTA_DPORT, transport[2:4]))
}

// firstFragment returns the transport header of a fragment that has one.
func firstFragment(packet []byte) (protocol wire.Protocol, transport []byte, ok bool) {
	if ip, is4 := wire.ViewIPv4(packet); is4 {
		transport, ok = wire.ViewQuote(ip)
		return ip.Protocol(), transport, ok
	}
	if ip, is6 := wire.ViewIPv6(packet); is6 {
		transport, protocol, ok = wire.ViewQuote6(ip)
	}
	return protocol, transport, ok
}

// describeRoute asks the kernel for the route between a flow's addresses. Equal texts mean the same device and router, or the same error.
func describeRoute(key *flowKey, uid int, selectors ...*nl.RtAttr) string {
	header := &nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET6, Dst_len: 128, Src_len: 128}}
	if key.remote().Is4() {
		header.RtMsg = unix.RtMsg{Family: unix.AF_INET, Dst_len: 32, Src_len: 32}
	}
	request := nl.NewNetlinkRequest(unix.RTM_GETROUTE, 0)
	request.AddData(header)
	for _, attribute := range append(selectors, nl.NewRtAttr(unix.RTA_DST, key.remote().AsSlice()), nl.NewRtAttr(unix.RTA_SRC, key.local().AsSlice()),
		nl.NewRtAttr(unix.RTA_UID, binary.NativeEndian.AppendUint32(nil, uint32(uid)))) {
		request.AddData(attribute)
	}
	answers, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE)
	if err != nil || len(answers) == 0 || len(answers[0]) < unix.SizeofRtMsg {
		return fmt.Sprint(err)
	}
	attributes, _ := nl.ParseRouteAttr(answers[0][unix.SizeofRtMsg:])
	var way []byte
	for _, a := range attributes {
		if slices.Contains([]uint16{unix.RTA_OIF, unix.RTA_GATEWAY, unix.RTA_VIA}, a.Attr.Type) {
			way = append(way, a.Value...)
		}
	}
	return string(way)
}
