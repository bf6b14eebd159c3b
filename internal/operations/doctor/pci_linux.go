package doctor

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
)

// What DPDK locks without huge pages, and what an NVMe drive does by default.
const dpdkMemory, driveMemory = 192 << 20, 6400 << 10

func (e *examination) isNIC(address string) bool {
	return strings.HasPrefix(e.root.Read(sysfs.PCIDevices, address, "class"), sysfs.NetworkClass)
}

func (e *examination) isDrive(address string) bool {
	return e.root.Read(sysfs.PCIDevices, address, "class") == sysfs.NVMeClass
}

func (e *examination) pciDevices() []string {
	return slices.DeleteFunc(e.root.Names(sysfs.PCIDevices, "*"), func(address string) bool { return !e.isNIC(address) && !e.isDrive(address) })
}

func (e *examination) examinePCI(addresses []string) {
	e.note(e.checkHugePages())
	iommu := e.note(e.checkIOMMU())
	for _, address := range addresses {
		switch {
		case e.isDrive(address):
			e.judge("pci:"+address, iommu, e.note(e.checkBinding(address), e.self.checkLockLimit(address, driveMemory, 0)))
		case !e.isNIC(address):
			e.judge("dpdk:"+address, e.note(problem(address, "there is no NIC or NVMe drive at this address").run("lspci -D")))
		case sysfs.IsBifurcated(e.root.Driver(address)):
			e.judge("dpdk:"+address, e.dpdk, e.note(e.checkBifurcated(address)...))
		case e.root.NeedsPhysicalAddresses(address):
			e.judge("dpdk:"+address, e.dpdk, e.note(e.checkWithoutIOMMU(address)...))
		default:
			e.judge("dpdk:"+address, e.dpdk, iommu, e.note(e.checkBinding(address), e.self.checkLockLimit(address, dpdkMemory, 0)))
		}
	}
}

// checkBifurcated is for a driver that keeps its device, and gives DPDK queues through the verbs of RDMA.
func (e *examination) checkBifurcated(address string) []Check {
	const grant = "setcap cap_net_raw,cap_net_admin+ep PROGRAM"
	driver, subject := e.root.Driver(address), address+" capabilities"
	checks := []Check{ok(address+" binding", "DPDK works with %s", driver), ok(subject, "those that %s needs are held", driver)}
	switch {
	case !e.self.has(unix.CAP_NET_RAW):
		checks[1] = problem(subject, "%s gives out raw Ethernet queues only with CAP_NET_RAW, which this user lacks", driver).run(grant)
	case !e.self.has(unix.CAP_NET_ADMIN):
		checks[1] = advice(subject, "without CAP_NET_ADMIN, %s cannot set the MTU or bring the port up", driver).run(grant)
	}
	for _, node := range e.root.Names(sysfs.PCIDevices, address, "infiniband_verbs/*") {
		checks = append(checks, e.self.checkAccess(address+" verbs", e.root.Path("/dev/infiniband", node)))
	}
	return append(checks, e.self.checkLockLimit(address, dpdkMemory, 0))
}

// checkWithoutIOMMU is for a device on UIO or on VFIO's no-IOMMU mode, as on most cloud machines.
func (e *examination) checkWithoutIOMMU(address string) []Check {
	driver := e.root.Driver(address)
	checks := []Check{ok(address+" binding", "DPDK works with %s, by physical addresses", driver)}
	if sysfs.IsUIO(driver) && e.root.IsTranslated(address) {
		checks[0] = problem(address+" binding", "%s cannot program the IOMMU that blocks the device's DMA; bind it to VFIO, or boot with iommu=pt", driver)
		checks[0].Command = e.root.BindCommands(address)
	}
	if !e.self.has(unix.CAP_SYS_ADMIN) {
		checks = append(checks, problem(address+" capabilities", "physical addresses can be read only with CAP_SYS_ADMIN; run as root"))
	}
	if pages := e.checkHugePages(); pages.Verdict != OK {
		pages.Subject, pages.Verdict, pages.Fact = address+" memory", Problem, "without an IOMMU the device needs huge pages, and none is free"
		checks = append(checks, pages)
	}
	return checks
}

func (e *examination) checkHugePages() Check {
	const subject, pools = "huge pages", "/sys/kernel/mm/hugepages"
	for _, size := range e.root.Names(pools, "hugepages-*") {
		if free := e.root.Read(pools, size, "free_hugepages"); free != "0" && free != "" {
			return ok(subject, "%s of %s are free", free, strings.TrimPrefix(size, "hugepages-"))
		}
	}
	return advice(subject, "none is free; only DPDK gains by them").
		run("n=%s && echo $(($(cat $n) + 512)) > $n", pools+"/hugepages-2048kB/nr_hugepages")
}

func (e *examination) checkIOMMU() Check {
	const subject = "IOMMU"
	if len(e.root.Names("/sys/class/iommu/*")) == 0 {
		return problem(subject, "there is none; turn on VT-d, AMD-Vi or the SMMU in the firmware, and on Intel boot with intel_iommu=on")
	}
	return ok(subject, "it is on")
}

func (e *examination) checkBinding(address string) Check {
	subject := address + " binding"
	if driver := e.root.Driver(address); driver != sysfs.VFIODriver {
		c := problem(subject, "it is bound to no driver")
		if driver != "" {
			c.Fact = "it is bound to " + driver + "; the command takes it from the kernel, with any address or mount on it"
		}
		c.Command = e.root.BindCommands(address)
		return c
	}
	group, isolated := e.root.IOMMUGroup(address)
	if !isolated {
		return problem(subject, "it is behind no IOMMU")
	}
	if others := e.root.KernelDriven(group); len(others) > 0 {
		c := problem(subject, "the kernel drives %s in the same IOMMU group; bind those too, or use another slot", strings.Join(others, ", "))
		for i, other := range others {
			others[i] = e.root.BindCommands(other)
		}
		c.Command = strings.Join(others, " && ")
		return c
	}
	return e.self.checkAccess(subject, e.root.Path("/dev/vfio", group))
}
