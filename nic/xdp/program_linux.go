package xdp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	bpflink "github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

// A program is the attached XDP program and its table of sockets.
type program struct {
	sockets    *ebpf.Map // by receive queue
	attachment *bpflink.RawLink
	generic    bool
}

// attachProgram drops the traffic for addrs until steer gives it a socket.
func attachProgram(dev device, addrs []netip.Addr) (*program, error) {
	sockets, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "duet_sockets", Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: uint32(dev.queues),
	})
	if err != nil {
		return nil, explainLoad("create the socket map", err)
	}
	p := &program{sockets: sockets}
	if err := p.attach(dev, addrs); err != nil {
		_ = sockets.Close()
		return nil, err
	}
	return p, nil
}

func (p *program) attach(dev device, addrs []netip.Addr) error {
	spec := &ebpf.ProgramSpec{Name: "duet", Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Instructions: filter(addrs, p.sockets)}
	if isJumbo(dev.mtu) {
		spec.Flags = unix.BPF_F_XDP_HAS_FRAGS
	}
	loaded, err := ebpf.NewProgram(spec)
	if err != nil {
		return explainLoad("load the XDP program", err)
	}
	defer loaded.Close() // the attachment holds it

	attachIn := func(mode bpflink.XDPAttachFlags) error {
		return whileBusy(func() (err error) {
			p.attachment, err = bpflink.AttachRawLink(bpflink.RawLinkOptions{
				Program: loaded, Attach: ebpf.AttachXDP, Target: dev.index, Flags: uint32(mode),
			})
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
	// Closing alone would wait for any runner, and any child between fork and exec.
	_ = p.attachment.Detach()
	return errors.Join(p.attachment.Close(), p.sockets.Close())
}

// filter assembles the program. It redirects IPv4 packets to addrs (RFC 791
// section 3.1) and ARP packets whose target is one of them (RFC 826).
func filter(addrs []netip.Addr, sockets *ebpf.Map) asm.Instructions {
	const (
		// Offsets in struct xdp_md.
		dataField, endField, queueField = 0, 4, 16
		// Offsets in a frame.
		etherType     = 12
		ipDestination = nic.HeaderLen + 16
		arpProtocol   = nic.HeaderLen + 2 // its type, then both address lengths
		arpTarget     = nic.HeaderLen + 24
		// Values of enum xdp_action.
		drop, pass = 1, 2

		context, data, end, value = asm.R1, asm.R2, asm.R3, asm.R4
	)
	// Loads are in the host's byte order, so constants are put in it too.
	half := func(v uint16) int32 { return int32(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, v))) }

	code := asm.Instructions{
		asm.LoadMem(data, context, dataField, asm.Word),
		asm.LoadMem(end, context, endField, asm.Word),
		asm.Mov.Reg(value, data),
		asm.Add.Imm(value, ipDestination+4),
		asm.JGT.Reg(value, end, "pass"),
		asm.LoadMem(value, data, etherType, asm.Half),
		asm.JEq.Imm(value, half(unix.ETH_P_IP), "ipv4"),
		asm.JNE.Imm(value, half(unix.ETH_P_ARP), "pass"),

		asm.Mov.Reg(value, data),
		asm.Add.Imm(value, arpTarget+4),
		asm.JGT.Reg(value, end, "pass"),
		asm.LoadMem(value, data, arpProtocol, asm.Half),
		asm.JNE.Imm(value, half(unix.ETH_P_IP), "pass"),
		asm.LoadMem(value, data, arpProtocol+2, asm.Half),
		asm.JNE.Imm(value, half(6<<8|4), "pass"),
		asm.LoadMem(value, data, arpTarget, asm.Word),
		asm.Ja.Label("match"),

		asm.LoadMem(value, data, ipDestination, asm.Word).WithSymbol("ipv4"),
		asm.HostTo(asm.BE, value, asm.Word).WithSymbol("match"),
	}
	code = append(code, search(value, spansOf(addrs), "take", "pass")...)
	return append(code,
		asm.Mov.Imm(asm.R0, pass).WithSymbol("pass"),
		asm.Return(),

		asm.LoadMem(asm.R2, context, queueField, asm.Word).WithSymbol("take"),
		asm.LoadMapPtr(asm.R1, sockets.FD()),
		asm.Mov.Imm(asm.R3, drop), // if the queue has no socket
		asm.FnRedirectMap.Call(),
		asm.Return(),
	)
}
