package doctor

import (
	"context"

	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/system/sysfs"
)

// maxInterfaces keeps the report on a host of many containers readable.
const maxInterfaces = 16

// An examination is a report in the making.
type examination struct {
	Report
	self process
	root sysfs.Root
	// What several links rest on.
	tun, xdp, dpdk []Check
}

// Examine judges links for a program with this process's user, capabilities and limits.
func Examine(ctx context.Context, o Options) Report {
	e := &examination{self: thisProcess(), root: sysfs.Host}
	e.judge("local")
	e.judge("kernel")
	e.note(checkFolder(o.Dir))
	e.judge("shared", e.note(checkNetd(ctx, o.Dir)))
	e.tun, e.dpdk = e.note(checkTun()), e.note(checkBuild())
	e.xdp = e.note(checkKernel(), e.self.checkCapabilities(), e.self.checkBPFMemory())
	e.note(checkFirewall())

	if address, err := sysfs.ParsePCIAddress(o.Device); err == nil {
		e.examinePCI([]string{string(address)})
	} else if o.Device != "" {
		e.examineNamed(o.Device)
	} else {
		e.examineAll()
	}
	return e.Report
}

func (e *examination) examineNamed(name string) {
	found, err := netlink.LinkByName(name)
	if err != nil {
		e.judge("xdp:"+name, e.note(problem(name, "there is no such interface here; name one of those that this lists").run("ip -brief link")))
		return
	}
	e.examineInterface(found)
	if address, err := sysfs.ParsePCIAddress(e.root.LinkName("/sys/class/net", found.Attrs().Name, "device")); err == nil {
		e.examinePCI([]string{string(address)})
	}
}

func (e *examination) examineAll() {
	e.judge("tap:NAME", e.tun, e.note(e.self.checkMayCreateTAP()))
	all, err := netlink.LinkList()
	if err != nil {
		e.note(problem("interfaces", "they cannot be listed: %v", err))
	}
	examined := 0
	for _, found := range all {
		if !isEthernet(found) || found.Type() == "ifb" || found.Type() == "dummy" { // those lead nowhere
			continue
		}
		if examined++; examined > maxInterfaces {
			e.note(advice("interfaces", "only the first %d were examined; name any other", maxInterfaces))
			break
		}
		e.examineInterface(found)
	}
	e.examinePCI(e.pciDevices())
}
