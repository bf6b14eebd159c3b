//go:build linux && (amd64 || arm64)

package sockets

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/tcpip"
)

// An optionName is the level and name of a socket option, or the level and type of a control message.
type optionName struct{ level, name int }

// options holds a socket's settings, by these indexes.
type options [optionCount]int32

const (
	optReuseAddr = iota
	optReusePort
	optBroadcast
	optV6Only
	optReceiveBuffer // zero until it is set, as is the next
	optSendBuffer
	optLinger // in seconds, or -1

	optNoDelay
	optKeepAlive
	optKeepIdle
	optKeepInterval
	optKeepCount
	optUserTimeout

	optTOS
	optClass
	optTTL
	optHopLimit
	optMulticastTTL
	optMulticastHopLimit
	optMulticastLoop4
	optMulticastLoop6
	optDiscoverMTU4
	optDiscoverMTU6
	optDontFragment6
	optSegment

	// These ask for control messages.
	optPacketInfo4
	optPacketInfo6
	optReceiveTOS
	optReceiveClass
	optReceiveTTL
	optReceiveHopLimit

	optionCount
)

// defaultOptions are Linux's.
var defaultOptions = options{
	optLinger: -1, optKeepIdle: 7200, optKeepInterval: 75, optKeepCount: 9,
	optTTL: 64, optHopLimit: 64, optMulticastTTL: 1, optMulticastHopLimit: 1, optMulticastLoop4: 1, optMulticastLoop6: 1,
	optDiscoverMTU4: unix.IP_PMTUDISC_WANT, optDiscoverMTU6: unix.IPV6_PMTUDISC_WANT,
}

// engineOptions are those of a connection as the stack makes it.
var engineOptions = func() options {
	o := defaultOptions
	o[optNoDelay], o[optKeepAlive] = 1, 1
	return o
}()

// protocols says which sockets have an option.
type protocols uint8

const (
	both protocols = iota
	onlyTCP
	onlyUDP
)

// An intOption describes an option whose value is an int.
type intOption struct {
	index int
	on    protocols
	// The value must lie from least to most. If both are zero, it is a truth value.
	least, most int
	// resets says that -1 restores the default.
	resets bool
}

// The most that the stack's queues hold, and what they hold by default.
const (
	maxTCPBuffer, defaultTCPBuffer = 8 << 20, 384 << 10
	maxUDPBuffer, defaultUDPBuffer = 64 << 20, 1 << 20
	minBuffer                      = 2 << 10
)

var (
	receiveBuffer = intOption{index: optReceiveBuffer, least: math.MinInt32, most: math.MaxInt32}
	sendBuffer    = intOption{index: optSendBuffer, least: math.MinInt32, most: math.MaxInt32}
)

var intOptions = map[optionName]intOption{
	{unix.SOL_SOCKET, unix.SO_REUSEADDR}:   {index: optReuseAddr},
	{unix.SOL_SOCKET, unix.SO_REUSEPORT}:   {index: optReusePort},
	{unix.SOL_SOCKET, unix.SO_BROADCAST}:   {index: optBroadcast},
	{unix.SOL_SOCKET, unix.SO_KEEPALIVE}:   {index: optKeepAlive},
	{unix.SOL_SOCKET, unix.SO_RCVBUF}:      receiveBuffer,
	{unix.SOL_SOCKET, unix.SO_RCVBUFFORCE}: receiveBuffer,
	{unix.SOL_SOCKET, unix.SO_SNDBUF}:      sendBuffer,
	{unix.SOL_SOCKET, unix.SO_SNDBUFFORCE}: sendBuffer,

	{unix.IPPROTO_TCP, unix.TCP_NODELAY}:      {index: optNoDelay, on: onlyTCP},
	{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE}:     {index: optKeepIdle, on: onlyTCP, least: 1, most: math.MaxInt16},
	{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL}:    {index: optKeepInterval, on: onlyTCP, least: 1, most: math.MaxInt16},
	{unix.IPPROTO_TCP, unix.TCP_KEEPCNT}:      {index: optKeepCount, on: onlyTCP, least: 1, most: math.MaxInt8},
	{unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT}: {index: optUserTimeout, on: onlyTCP, most: math.MaxInt32},
	{unix.IPPROTO_UDP, unix.UDP_SEGMENT}:      {index: optSegment, on: onlyUDP, most: math.MaxUint16},

	{unix.IPPROTO_IP, unix.IP_TOS}:            {index: optTOS, least: math.MinInt32, most: math.MaxInt32},
	{unix.IPPROTO_IP, unix.IP_TTL}:            {index: optTTL, least: 1, most: math.MaxUint8, resets: true},
	{unix.IPPROTO_IP, unix.IP_MULTICAST_TTL}:  {index: optMulticastTTL, on: onlyUDP, least: 1, most: math.MaxUint8, resets: true},
	{unix.IPPROTO_IP, unix.IP_MULTICAST_LOOP}: {index: optMulticastLoop4, on: onlyUDP},
	{unix.IPPROTO_IP, unix.IP_MTU_DISCOVER}:   {index: optDiscoverMTU4, on: onlyUDP, most: unix.IP_PMTUDISC_OMIT},
	{unix.IPPROTO_IP, unix.IP_PKTINFO}:        {index: optPacketInfo4, on: onlyUDP},
	{unix.IPPROTO_IP, unix.IP_RECVTOS}:        {index: optReceiveTOS, on: onlyUDP},
	{unix.IPPROTO_IP, unix.IP_RECVTTL}:        {index: optReceiveTTL, on: onlyUDP},

	{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY}:         {index: optV6Only},
	{unix.IPPROTO_IPV6, unix.IPV6_TCLASS}:         {index: optClass, most: math.MaxUint8, resets: true},
	{unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS}:   {index: optHopLimit, least: 1, most: math.MaxUint8, resets: true},
	{unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS}: {index: optMulticastHopLimit, on: onlyUDP, least: 1, most: math.MaxUint8, resets: true},
	{unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP}: {index: optMulticastLoop6, on: onlyUDP},
	{unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER}:   {index: optDiscoverMTU6, on: onlyUDP, most: unix.IPV6_PMTUDISC_OMIT},
	{unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG}:       {index: optDontFragment6, on: onlyUDP},
	{unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO}:    {index: optPacketInfo6, on: onlyUDP},
	{unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS}:     {index: optReceiveClass, on: onlyUDP},
	{unix.IPPROTO_IPV6, unix.IPV6_RECVHOPLIMIT}:   {index: optReceiveHopLimit, on: onlyUDP},
}

// ecnField is the part of the type of service that TCP keeps to itself.
const ecnField = 3

// check returns the value that the socket keeps when it is given value.
func (spec intOption) check(value int, stream bool) (kept int32, ok bool) {
	isBuffer := spec.index == optReceiveBuffer || spec.index == optSendBuffer
	switch {
	case spec.resets && value == -1:
		return defaultOptions[spec.index], true
	case spec.least == 0 && spec.most == 0:
		return boolInt(value != 0), true
	case value < spec.least || value > spec.most:
		return 0, false
	case isBuffer && stream:
		value = min(max(value, minBuffer), maxTCPBuffer)
	case isBuffer:
		value = min(max(value, minBuffer), maxUDPBuffer)
	case (spec.index == optTOS || spec.index == optClass) && stream:
		value &= math.MaxUint8 &^ ecnField
	case spec.index == optTOS:
		value &= math.MaxUint8
	}
	return int32(value), true
}

func boolInt(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

// sendOptions returns what the settings mean for a datagram to addr.
func (o *options) sendOptions(addr netip.Addr) tcpip.SendOptions {
	ttl, multicastTTL, tos, loop, discovery := o[optTTL], o[optMulticastTTL], o[optTOS], o[optMulticastLoop4], o[optDiscoverMTU4]
	if addr.Is6() {
		ttl, multicastTTL, tos, loop, discovery = o[optHopLimit], o[optMulticastHopLimit], o[optClass], o[optMulticastLoop6], o[optDiscoverMTU6]
	}
	send := tcpip.SendOptions{Marks: tcpip.Marks{TOS: uint8(tos)}, NoLoop: loop == 0, NoBroadcast: o[optBroadcast] == 0}
	if addr.IsMulticast() {
		send.TTL = uint8(multicastTTL)
	} else if ttl != defaultOptions[optTTL] {
		send.TTL = uint8(ttl)
	}
	switch discovery { // the two families have the same numbers
	case unix.IP_PMTUDISC_DO:
		send.Limit = tcpip.PathMTU
	case unix.IP_PMTUDISC_PROBE:
		send.Limit = tcpip.LinkMTU
	case unix.IP_PMTUDISC_INTERFACE:
		send.Limit, send.RoutersMayFragment = tcpip.LinkMTU, true
	case unix.IP_PMTUDISC_DONT, unix.IP_PMTUDISC_OMIT:
		send.RoutersMayFragment = true
	}
	if addr.Is6() && o[optDontFragment6] != 0 {
		send.Limit = max(send.Limit, tcpip.PathMTU)
	}
	return send
}

// applyToTCP tells a connection of the settings that differ from old.
func (o *options) applyToTCP(tcp *tcpip.Conn, old *options) {
	changed := func(first, last int) bool { return !slices.Equal(o[first:last+1], old[first:last+1]) }
	if changed(optNoDelay, optNoDelay) {
		tcp.SetNoDelay(o[optNoDelay] != 0)
	}
	if changed(optKeepAlive, optKeepCount) || old == &engineOptions {
		idle, interval := time.Duration(o[optKeepIdle])*time.Second, time.Duration(o[optKeepInterval])*time.Second
		tcp.SetKeepAlive(tcpip.KeepAlive{Enable: o[optKeepAlive] != 0, Idle: idle, Interval: interval, Count: int(o[optKeepCount])})
	}
	if changed(optUserTimeout, optUserTimeout) {
		tcp.SetUserTimeout(time.Duration(o[optUserTimeout]) * time.Millisecond)
	}
	if changed(optReceiveBuffer, optReceiveBuffer) {
		tcp.SetReadBuffer(int(o[optReceiveBuffer]))
	}
	if changed(optSendBuffer, optSendBuffer) {
		tcp.SetWriteBuffer(int(o[optSendBuffer]))
	}
	if changed(optTOS, optHopLimit) {
		tcp.SetMarks(o.sendOptions(tcp.RemoteAddr().Addr()).Marks)
	}
}
