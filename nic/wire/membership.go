package wire

import (
	"net/netip"
	"time"
)

// A Dialect is a version of IGMP or MLD, by which nodes report their groups.
type Dialect uint8

// The dialects, from the newest.
const (
	Records Dialect = iota // IGMPv3 (RFC 3376) and MLDv2 (RFC 3810)
	Singles                // IGMPv2 (RFC 2236) and MLDv1 (RFC 2710)
	IGMPv1                 // RFC 1112
)

// A Query asks which groups have members. Its list of sources is left out.
type Query struct {
	Dialect  Dialect
	Group    netip.Addr // unspecified for all
	MaxDelay time.Duration
}

// IGMPQuery is the first byte of a query.
const IGMPQuery = 0x11

// ParseIGMPQuery tells the dialects apart as RFC 3376 section 7.1 does. It leaves the checksum unchecked.
func ParseIGMPQuery(b []byte) (Query, bool) {
	const tenth = time.Second / 10
	if len(b) < 8 || b[0] != IGMPQuery {
		return Query{}, false
	}
	group, code := netip.AddrFrom4([4]byte(b[4:])), time.Duration(b[1])
	switch {
	case len(b) == 8 && code == 0:
		return Query{IGMPv1, netip.IPv4Unspecified(), 10 * time.Second}, true
	case len(b) == 8:
		return Query{Singles, group, code * tenth}, true
	case code >= 0x80:
		code = (code&0xf | 0x10) << (code>>4&7 + 3)
	}
	return Query{Records, group, code * tenth}, len(b) >= 12 && len(b) >= 12+4*int(be.Uint16(b[10:]))
}

// ParseMLDQuery tells the dialects apart as RFC 3810 section 8.1 does.
func ParseMLDQuery(m ICMP) (Query, bool) {
	if len(m) < 24 || m.Type() != MLDQuery {
		return Query{}, false
	}
	group, code := netip.AddrFrom16([16]byte(m[8:])), time.Duration(be.Uint16(m[4:]))
	switch {
	case len(m) == 24:
		return Query{Singles, group, code * time.Millisecond}, true
	case code >= 0x8000:
		code = (code&0xfff | 0x1000) << (code>>12&7 + 3)
	}
	return Query{Records, group, code * time.Millisecond}, len(m) >= 28 && len(m) >= 28+16*int(be.Uint16(m[26:]))
}

// A RecordType is what a node says of a group, for all sources.
type RecordType uint8

// The types (RFC 3376 section 4.2.12).
const (
	IsMember RecordType = 2 // MODE_IS_EXCLUDE
	Left     RecordType = 3 // CHANGE_TO_INCLUDE_MODE
	Joined   RecordType = 4 // CHANGE_TO_EXCLUDE_MODE
)

// A Record is one item of a report.
type Record struct {
	Type  RecordType
	Group netip.Addr
}

var (
	allIGMPRouters   = netip.AddrFrom4([4]byte{224, 0, 0, 2})
	allIGMPv3Routers = netip.AddrFrom4([4]byte{224, 0, 0, 22})
	allMLDv2Routers  = netip.AddrFrom16([16]byte{0xff, 2, 15: 0x16})
)

// ReportPacket returns a whole IP packet that reports records of the family of
// src, and where it goes. The older dialects have room for only the first record.
func ReportPacket(d Dialect, src netip.Addr, records []Record) (packet []byte, dst netip.Addr) {
	if src.Is4() {
		return igmpPacket(d, src, records)
	}
	return mldPacket(d, src, records)
}

func recordsMessage(kind byte, records []Record) []byte {
	m := be.AppendUint16([]byte{kind, 5: 0}, uint16(len(records)))
	for _, r := range records {
		m = append(append(m, byte(r.Type), 0, 0, 0), r.Group.AsSlice()...)
	}
	return m
}

func igmpPacket(d Dialect, src netip.Addr, records []Record) ([]byte, netip.Addr) {
	const reportV1, reportV2, leave, reportV3 = 0x12, 0x16, 0x17, 0x22
	const routerAlert, internetControl = "\x94\x04\x00\x00", 0xc0
	dst := records[0].Group
	m := append([]byte{reportV2, 3: 0}, dst.AsSlice()...)
	switch {
	case d == Records:
		m, dst = recordsMessage(reportV3, records), allIGMPv3Routers
	case records[0].Type == Left:
		m[0], dst = leave, allIGMPRouters
	case d == IGMPv1:
		m[0] = reportV1
	}
	be.PutUint16(m[2:], ^Sum(m, 0))
	p := append(append(make(IPv4, IPv4Len), routerAlert...), m...)
	p.Put(src, dst, ProtoIGMP, len(p))
	p[0], p[1] = p[0]+1, internetControl // a word longer
	p.SetTTL(1)
	return p, dst
}

func mldPacket(d Dialect, src netip.Addr, records []Record) ([]byte, netip.Addr) {
	const reportV1, done, reportV2 = 131, 132, 143
	dst := records[0].Group
	m := append(ICMP{reportV1, 7: 0}, dst.AsSlice()...)
	switch {
	case d == Records:
		m, dst = recordsMessage(reportV2, records), allMLDv2Routers
	case records[0].Type == Left:
		m[0], dst = done, AllRouters
	}
	m.SetChecksum6(src, dst)
	const padN = 1
	p := append(append(make(IPv6, IPv6Len), byte(ProtoICMPv6), 0, optionRouterAlert, 2, 0, 0, padN, 0), m...)
	p.Put(src, dst, ProtoHopByHop, len(p))
	p.SetHopLimit(1)
	return p, dst
}
