package xdp

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	bpflink "github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
)

// A program is the classifier on its hook, and its tables.
type program struct {
	*tables
	attachment attachment // nil until attached, and on the tc hook before Linux 6.6
	ingress    *ingress   // nil but on the tc hook
	claimed    bool       // the attachment is also a claim's, and must outlast the link
}

// An attachment is a BPF link, which keeps a program on its interface.
type attachment interface {
	bpflink.Link
	FD() int
}

func loadProgram(c classifier, mtu int) (*ebpf.Program, error) {
	spec := &ebpf.ProgramSpec{Name: "duet", Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Instructions: c.assemble()}
	if mtu > maxSingleBufferMTU {
		spec.Flags = unix.BPF_F_XDP_HAS_FRAGS
	}
	return ebpf.NewProgram(spec)
}

// attachXDP puts the program on the device. The stack's traffic is dropped until steer gives its queue a socket.
func (p *program) attachXDP(k kernel, h hook, dev device, o driver.Options, last *claim) error {
	c := classifier{tables: p.tables, vlan: o.VLAN, portsOnly: o.PortsOnly, echoToken: o.EchoToken}
	loaded, err := loadProgram(c, dev.mtu)
	if errors.Is(err, unix.EINVAL) && dev.mtu <= maxSingleBufferMTU { // an unknown helper
		c.bytewise = true
		loaded, err = loadProgram(c, dev.mtu)
	}
	if err != nil {
		return explainLoad("load the XDP program", err)
	}
	defer loaded.Close() // the attachment holds it

	p.attachment = last.replaceProgram(loaded, dev, h)
	if p.attachment != nil {
		p.claimed = true
		return nil
	}
	err = whileBusy(!o.NoWait, func() (err error) {
		p.attachment, err = k.attachXDP(loaded, dev.index, h)
		return err
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		return hasProgramError(err, dev)
	case errors.Is(err, unix.EPERM), h == genericHook:
		return fmt.Errorf("attach the XDP program: %w", err)
	default:
		return fmt.Errorf("attach the XDP program: %w; %s", err, nativeNeeds(dev))
	}
}

func hasProgramError(cause error, dev device) error {
	return fmt.Errorf("%w: the interface already has an XDP program; stop its owner or remove it (`ip link show %s` names it)", cause, dev.name)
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

// anchor returns the descriptor that keeps the program attached. A tc filter needs none, so its program stands in.
func (p *program) anchor() int {
	if p.attachment == nil {
		return p.ingress.dropper.FD()
	}
	return p.attachment.FD()
}

// packetSockets returns nil but on the tc hook.
func (p *program) packetSockets() []int {
	if p.ingress == nil {
		return nil
	}
	return p.ingress.sockets
}

// detach takes the program off its hook, unless it is claimed.
func (p *program) detach() (err error) {
	if p.ingress != nil {
		p.ingress.close(p.claimed)
	}
	if p.attachment != nil {
		// Closing alone would wait for any runner, and any child between fork and exec.
		if !p.claimed {
			_ = p.attachment.Detach()
		}
		err = p.attachment.Close()
	}
	p.attachment, p.ingress = nil, nil
	return err
}

func (p *program) close() error {
	defer p.tables.close()
	return p.detach()
}
