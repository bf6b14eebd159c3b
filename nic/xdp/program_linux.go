package xdp

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	bpflink "github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
)

// A program is the XDP program and its tables.
type program struct {
	*tables
	attachment attachment // nil until attached
	claimed    bool       // the attachment is also a claim's, and must outlast the link
	generic    bool
}

// An attachment is a BPF link, which keeps a program on its interface.
type attachment interface {
	bpflink.Link
	FD() int
}

func loadProgram(c classifier, mtu int) (*ebpf.Program, error) {
	spec := &ebpf.ProgramSpec{Name: "duet", Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Instructions: c.assemble()}
	if isJumbo(mtu) {
		spec.Flags = unix.BPF_F_XDP_HAS_FRAGS
	}
	return ebpf.NewProgram(spec)
}

// attach puts the program on the device. The stack's traffic is dropped until steer gives its queue a socket.
func (p *program) attach(dev device, o driver.Options, last *claim) error {
	c := classifier{tables: p.tables, vlan: o.VLAN, portsOnly: o.PortsOnly}
	loaded, err := loadProgram(c, dev.mtu)
	if errors.Is(err, unix.EINVAL) && !isJumbo(dev.mtu) { // an unknown helper
		c.bytewise = true
		loaded, err = loadProgram(c, dev.mtu)
	}
	if err != nil {
		return explainLoad("load the XDP program", err)
	}
	defer loaded.Close() // the attachment holds it

	p.attachment = last.replaceProgram(loaded, dev)
	if p.attachment != nil {
		p.generic, p.claimed = last.Generic, true
		return nil
	}
	attachIn := func(mode bpflink.XDPAttachFlags) error {
		return whileBusy(!o.NoWait, func() error {
			attached, err := bpflink.AttachRawLink(bpflink.RawLinkOptions{
				Program: loaded, Attach: ebpf.AttachXDP, Target: dev.index, Flags: uint32(mode),
			})
			if err == nil {
				p.attachment = attached
			}
			return err
		})
	}
	if err = attachIn(bpflink.XDPDriverMode); errors.Is(err, unix.EOPNOTSUPP) {
		p.generic = true
		err = attachIn(bpflink.XDPGenericMode)
	}
	switch err = cause(err); {
	case err == nil:
		return nil
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		return fmt.Errorf("%w: the interface already has an XDP program; stop its owner or remove it (`ip link show %s` names it)", err, dev.name)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("attach the XDP program: %w", err)
	default:
		return fmt.Errorf("attach the XDP program: %w; it needs Linux 5.9, and some drivers fewer queues or a lower MTU (a veth at both ends)", err)
	}
}

func explainLoad(step string, err error) error {
	if err = cause(err); errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		return fmt.Errorf("%s: %w", step, err)
	}
	return fmt.Errorf("%s: %w; it needs Linux 5.9 with CONFIG_XDP_SOCKETS, or 6.6 for jumbo frames", step, err)
}

// cause strips the library's advice, which blames the memory lock limit for every EPERM.
func cause(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

func (p *program) steer(queue int, s socket) error {
	if err := p.sockets.Put(uint32(queue), uint32(s.fd)); err != nil {
		return fmt.Errorf("steer queue %d to its socket: %w", queue, err)
	}
	return nil
}

func (p *program) close() error {
	defer p.tables.close()
	if p.attachment == nil {
		return nil
	}
	// Closing alone would wait for any runner, and any child between fork and exec.
	if !p.claimed {
		_ = p.attachment.Detach()
	}
	return p.attachment.Close()
}
