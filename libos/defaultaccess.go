package libos

import (
	"context"
	"errors"
	"net/netip"

	"github.com/duet/duet/libos/internal/defaultstack"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/netdconn"
	"github.com/duet/duet/libos/internal/shm"
)

// This file serves package sockets, so that a program which `duet go` built has one stack for package net and for this package.

func init() { defaultstack.Access = defaultAccess{} }

type defaultAccess struct{}

func (defaultAccess) parse() (settings, error) {
	config, err := defaultStack.config()
	if err != nil {
		return settings{}, err
	}
	s, err := config.parse()
	if err != nil {
		err = errors.New("duet: " + err.Error())
	}
	return s, err
}

func (a defaultAccess) Settings() (defaultstack.Settings, error) {
	s, err := a.parse()
	found := defaultstack.Settings{KernelSockets: s.link.usesKernelSockets(), Local: s.link.kind == localLink, HostAddrs: s.network.Host}
	if s.link.kind == xdpLink || s.link.kind == tapLink {
		found.Interface = s.link.iface()
	}
	if !s.learnsNameServers() { // the networks that supply name servers are those that supply addresses
		found.Addrs = s.network.Addrs
	}
	return found, err
}

func (defaultAccess) Streams() *shm.Group { return &defaultStack.streams }

func (defaultAccess) WarnOfMistakes() {
	if config, err := defaultStack.config(); err == nil {
		defaultStack.warning.Do(config.warnOfMistakes)
	}
}

func (defaultAccess) Open() (defaultstack.Stack, error) {
	st, err := Default()
	if err != nil {
		return nil, err
	}
	if b, ok := st.backend.(interface{ onLink() *linkBackend }); ok {
		return linkAccess{b.onLink()}, nil
	}
	return nil, errors.New("duet: DUET_LINK has changed since the default stack was opened; set it before the program starts")
}

func (a defaultAccess) NameServerDialer(dial defaultstack.DialFunc) defaultstack.DialFunc {
	s, _ := a.parse() // a dial reports the error
	servers := &nameServers{given: s.dns, dial: dial}
	if s.learnsNameServers() {
		servers.learnt = func() []netip.AddrPort {
			if st, err := Default(); err == nil {
				return st.backend.nameServers()
			}
			return nil
		}
	}
	return servers.connect
}

func (defaultAccess) Drain(ctx context.Context) {
	st := defaultStack.stack.Load()
	if st == nil || st.closing.Err() != nil || st.Mode() == Local || st.Mode() == Kernel {
		return
	}
	if st.backend.loops().Drain(ctx) == nil {
		_ = defaultStack.shutdown(context.WithoutCancel(ctx)) // nothing is left to wait for
	}
}

func (b *linkBackend) onLink() *linkBackend { return b }

type linkAccess struct{ *linkBackend }

func (a linkAccess) Netd() *netdconn.Netd                 { return a.netd }
func (a linkAccess) Engine() *engine.Engine               { return a.engine }
func (a linkAccess) KernelBinds(local netip.Addr) bool    { return a.split.kernelBinds(local) }
func (a linkAccess) KernelReaches(remote netip.Addr) bool { return a.split.kernelReaches(remote) }
func (a linkAccess) KernelRetries(err error) bool         { return a.split.kernelRetries(err) }

func (a linkAccess) Listen(network string, local netip.AddrPort) (*engine.Listener, error) {
	return bind(binding{network: network, local: local}, a.engine.Listen, a.split.extendListener)
}

func (a linkAccess) ListenUDP(network string, local netip.AddrPort, shareable bool, reader engine.KernelReader) (share *engine.PortShare, err error) {
	_, err = bind(binding{network: network, local: local, shareable: shareable}, a.engine.ListenUDP, func(c *engine.PacketConn, at binding) error {
		share = c.Share(reader)
		return a.split.extendUDP(c, at)
	})
	return share, err
}
