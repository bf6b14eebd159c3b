package xdp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	bpflink "github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver"
)

// dropperName is the name by which [InUse] knows the program.
const dropperName = "duet_dropper"

// filterHandle marks the link's filter in a clsact discipline. It spells "duet".
const filterHandle = 0x64756574

// An ingress is the kernel's half of the tc hook. The kernel shows a frame to packet sockets, and then on the same
// processor to the programs at tc ingress. So the sockets' filter classifies the frame and leaves a note for that
// processor, on which a tc program, the dropper, keeps the stack's frames from the host. Without the sockets no note
// is left, and the dropper does nothing.
type ingress struct {
	sockets []int // by queue
	dropper *ebpf.Program

	// Before Linux 6.6 the dropper is a filter in a clsact discipline, and stays there if the process is killed.
	host   *netlink.Handle
	filter *netlink.BpfFilter
}

// InUse reports whether a link has an interface of the calling thread's network namespace by the tc hook, which
// `ip link` does not show. It needs Linux 6.6 and CAP_SYS_ADMIN to tell, and otherwise reports false.
func InUse(index int) bool {
	attached, _ := ingressPrograms(index)
	return slices.ContainsFunc(attached, func(a bpflink.AttachedProgram) bool {
		program, err := ebpf.NewProgramFromID(a.ID)
		if err != nil {
			return false
		}
		defer program.Close()
		info, err := program.Info()
		return err == nil && info.Name == dropperName
	})
}

func ingressPrograms(index int) ([]bpflink.AttachedProgram, error) {
	found, err := bpflink.QueryPrograms(bpflink.QueryOptions{Target: index, Attach: ebpf.AttachTCXIngress})
	if err != nil {
		return nil, err
	}
	return found.Programs, nil
}

// attachTC opens a packet socket for each queue, and attaches the dropper. The first socket is the
// [membership]'s, so that a claim, which has that, also keeps the classifier at work.
func (p *program) attachTC(k kernel, dev device, o driver.Options, membership, queues int, hasTCX bool) error {
	notes, err := k.newMap(&ebpf.MapSpec{Name: "duet_notes", Type: ebpf.PerCPUArray, KeySize: 4, ValueSize: noteLen, MaxEntries: 1})
	if err != nil {
		return explainLoad("create the tc hook's table", err)
	}
	defer notes.Close() // the programs hold it
	c := classifier{assembler: assembler{notes: notes}, tables: p.tables, vlan: o.VLAN, portsOnly: o.PortsOnly, echoToken: o.EchoToken, queues: queues}
	filter, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "duet", Type: ebpf.SocketFilter, Instructions: c.assemble()})
	if err != nil {
		return explainLoad("load the packet sockets' filter", err)
	}
	defer filter.Close() // the sockets hold it
	in := &ingress{}
	p.ingress = in
	in.dropper, err = ebpf.NewProgram(&ebpf.ProgramSpec{Name: dropperName, Type: ebpf.SchedCLS, Instructions: assembleDropper(notes)})
	if err != nil {
		return fmt.Errorf("load the tc program: %w", cause(err))
	}
	in.sockets, err = openPacketSockets(dev.index, membership, queues, filter)
	if err != nil {
		return err
	}
	if !hasTCX {
		return in.addFilter(dev.index)
	}
	// It goes first, since a program that accepts a frame ends the chain.
	attached, err := bpflink.AttachTCX(bpflink.TCXOptions{Interface: dev.index, Program: in.dropper, Attach: ebpf.AttachTCXIngress, Anchor: bpflink.Head()})
	if err != nil {
		return fmt.Errorf("attach the tc program: %w", cause(err))
	}
	p.attachment = attached.(attachment)
	return nil
}

func assembleDropper(notes *ebpf.Map) asm.Instructions {
	const next, drop = -1, 2 // TC_ACT_UNSPEC and TC_ACT_SHOT
	var a assembler
	a.emit(asm.StoreImm(asm.RFP, indexAt, 0, asm.Word))
	a.find(notes, indexAt, toHost)
	a.emit(
		asm.LoadMem(asm.R1, asm.R0, noteTaken, asm.Word), asm.JEq.Imm(asm.R1, 0, toHost),
		asm.StoreImm(asm.R0, noteTaken, 0, asm.Word), asm.Mov.Imm(asm.R0, drop), asm.Return(),
	)
	a.mark(toHost)
	a.emit(asm.Mov.Imm(asm.R0, next), asm.Return())
	return a.code
}

// addFilter replaces any filter that an earlier link has left.
func (in *ingress) addFilter(index int) (err error) {
	in.host, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("create a netlink socket: %w", err)
	}
	err = in.host.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a clsact discipline: %w; that needs CONFIG_NET_SCH_INGRESS", err)
	}
	filter := &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Handle: filterHandle, Priority: 1, Protocol: unix.ETH_P_ALL},
		Fd:          in.dropper.FD(), Name: dropperName, DirectAction: true,
	}
	if err := in.host.FilterReplace(filter); err != nil {
		return fmt.Errorf("add a tc filter: %w; that needs CONFIG_NET_CLS_BPF, and no other kind of filter at priority 1", err)
	}
	in.filter = filter
	return nil
}

// close leaves the classifier and the dropper at work if a claim is to keep them.
func (in *ingress) close(claimed bool) {
	if !claimed {
		for _, fd := range in.sockets {
			stopReceiving(fd) // a runner may still have it
		}
		if in.filter != nil {
			_ = in.host.FilterDel(in.filter) // the device may be gone
		}
	}
	if in.host != nil {
		in.host.Close()
	}
	_ = in.dropper.Close() // which allows nil
	unixmsg.CloseAll(in.sockets)
}
