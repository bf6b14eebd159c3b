package doctor

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/vif/netd/operator"
)

const (
	// carrierTime is for a device that the opening has reset.
	carrierTime = 10 * time.Second
	// addressTime lets DHCP ask three times.
	addressTime = 10 * time.Second
)

// A trial is the report of [Try] in the making.
type trial struct {
	Report
	TrialOptions
	name  links.Name
	token uint32
	mode  string
	// These are what the link did.
	queues, received int
	exchanges        []*exchange
}

// Try opens a link, exchanges full-size frames through it, and closes it again. The report has that one link. Try
// refuses a device that a program has. On the host's addresses it takes only the answers to its own requests.
func Try(ctx context.Context, o TrialOptions) Report {
	t := &trial{TrialOptions: o, name: linkFor(o.Device), token: 1 + rand.Uint32N(math.MaxUint32)}
	if t.prepare(ctx) {
		t.run(ctx)
	}
	for _, x := range t.exchanges {
		t.note(t.judgeExchange(ctx, x))
	}
	if ctx.Err() != nil {
		t.note(problem("trial", "it was cut short: %v", context.Cause(ctx)))
	}
	t.judge(t.name.String(), t.Checks)
	return t.Report
}

// linkFor returns the link that a user means by an interface, a PCI address or a link's own name.
func linkFor(device string) links.Name {
	if name, err := links.Parse(device); err == nil {
		return name
	}
	if address, err := sysfs.ParsePCIAddress(device); err == nil {
		return links.Name{Kind: "dpdk", Device: string(address)}
	}
	if found, err := netlink.LinkByName(device); err == nil && found.Type() == "tuntap" {
		return links.Name{Kind: "tap", Device: device}
	}
	return links.Name{Kind: "xdp", Device: device}
}

// device is the interface or the PCI address, without options.
func (t *trial) device() string {
	device, _, _ := strings.Cut(t.name.Device, ",")
	return strings.TrimSpace(device)
}

// passes notes checks, and reports whether none has found a problem.
func (t *trial) passes(checks ...Check) bool {
	return !slices.ContainsFunc(t.note(checks...), isProblem)
}

func isProblem(c Check) bool { return c.Verdict == Problem }

// knownProblems returns those that [Examine] finds in the way of the link.
func (t *trial) knownProblems(ctx context.Context) []Check {
	report := Examine(ctx, Options{Device: t.device(), Dir: t.Dir})
	i := slices.IndexFunc(report.Links, func(l Link) bool { return l.Name == t.name.Kind+":"+t.device() })
	return slices.DeleteFunc(report.Checks, func(c Check) bool {
		return i < 0 || !isProblem(c) || !slices.Contains(report.Links[i].Needs, c.Subject)
	})
}

// prepare chooses the addresses, and reports whether the link can be opened without harm to anyone.
func (t *trial) prepare(ctx context.Context) bool {
	if user := t.presentUser(ctx); user != "" {
		return t.passes(problem("link", "%s, and a trial would disturb that; try another device, or stop it first", user))
	}
	if t.name.Kind == "xdp" && !t.passes(slices.DeleteFunc(t.knownProblems(ctx), func(c Check) bool { return !t.forbidsOpening(c) })...) {
		return false
	}
	sharable := t.name.Kind == "xdp" && t.VLAN == 0 && len(hostAddrsOn(t.device())) > 0
	switch {
	case t.Network.Host && !sharable:
		return t.passes(problem("address", "--addr host needs an xdp: link on an interface that has an address, and no --vlan; give a free address, or dhcp"))
	case len(t.Network.Addrs) == 0 && !t.Network.SLAAC && !t.Network.Host:
		t.Network = netconf.Config{Host: sharable, DHCP: !sharable, SLAAC: !sharable}
	}
	for _, prefix := range t.Network.Addrs {
		if err := dhcp.RefuseHostAddr(prefix.Addr()); err != nil {
			return t.passes(problem("address", "%v, and the trial would take its traffic; give a free address, or leave --addr out", err))
		}
	}
	return true
}

// forbidsOpening reports whether a known problem makes the trial pointless or harmful. For the others the link itself has the last word.
func (t *trial) forbidsOpening(c Check) bool {
	return slices.Contains([]string{"", " state", " carrier", " XDP hook"}, strings.TrimPrefix(c.Subject, t.device()))
}

// presentUser says who has the device, if that is someone whom opening it might not keep out.
func (t *trial) presentUser(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, netdTime)
	defer cancel()
	if status, err := operator.QueryStatus(ctx, t.Dir); err == nil && strings.HasPrefix(status.Netd.Link+",", t.name.Kind+":"+t.device()+",") {
		return "netd is running on it"
	}
	if t.name.HasFinisher() {
		return "a Duet program has it, or is still finishing its connections there"
	}
	if address, err := sysfs.ParsePCIAddress(t.device()); err == nil && sysfs.IsBifurcated(sysfs.Host.Driver(string(address))) {
		for _, iface := range sysfs.Host.Names(sysfs.PCIDevices, string(address), "net/*") {
			if addrs := hostAddrsOn(iface); len(addrs) > 0 {
				return fmt.Sprintf("the host uses it as %s with %s, whose frames DPDK would take", iface, addrs[0])
			}
		}
	}
	return ""
}

// hostAddrsOn leaves out link-local addresses, which an unused interface has too.
func hostAddrsOn(name string) (addrs []net.IP) {
	if iface, err := net.InterfaceByName(name); err == nil {
		all, _ := iface.Addrs()
		for _, addr := range all {
			if subnet, ok := addr.(*net.IPNet); ok && subnet.IP.IsGlobalUnicast() {
				addrs = append(addrs, subnet.IP)
			}
		}
	}
	return addrs
}

func (t *trial) run(ctx context.Context) {
	link, err := t.name.Open(driver.Options{Addrs: t.Network.Given().IPs(), VLAN: t.VLAN, EchoToken: t.token, NoWait: true})
	if err != nil {
		t.note(problem("link", "%v", err))
		t.note(t.knownProblems(ctx)...)
		return
	}
	defer link.Close()
	if !t.passes(t.describe(ctx, link)...) {
		return
	}
	before := dropsOf(link)
	var follower *hostnet.Follower
	quiet := slog.New(slog.DiscardHandler)
	p, err := startPinger(link, t.token, addressing.Config{
		Asked: t.Network, Identity: "duet doctor", ProbeIPv4: true, Link: t.name.String(), AddrSetting: "--addr", VLANSetting: "--vlan", Logger: quiet,
		Solicit: func(addr netip.Addr) { follower.Solicit(addr) }, // Only a request from the host's address needs a neighbour of the kernel's.
	})
	if err != nil {
		t.note(problem("link", "%v", err))
		return
	}
	defer p.close()
	if t.Network.Host {
		if follower, err = hostnet.Follow(t.device(), p, quiet); err == nil {
			defer follower.Close()
		}
	} else {
		err = p.machine.Join(ctx, addressTime)
	}
	if t.passes(t.judgeAddress(p.machine.State(), err)) {
		t.exchangeAll(ctx, p)
	}
	p.locked(func() { t.received, err = p.received, p.err })
	if err != nil {
		t.exchanges = nil
		t.note(problem("link", "it failed during the trial: %v", err))
	}
	t.noteDrops(before, dropsOf(link))
}

// describe waits for the carrier, and returns what the link says of itself.
func (t *trial) describe(ctx context.Context, link nic.Link) []Check {
	ctx, cancel := context.WithTimeout(ctx, carrierTime)
	defer cancel()
	state, changed := driver.StateOf(link)
	for state.Down && ctx.Err() == nil {
		select {
		case <-changed:
		case <-ctx.Done():
		}
		state, changed = driver.StateOf(link)
	}
	t.mode, t.queues = "a TAP device, with the kernel at its other end", len(link.Queues())
	if described, ok := link.(fmt.Stringer); ok {
		t.mode = described.String()
	}
	by := map[bool]string{true: "the link", false: "Duet"}
	checks := []Check{
		ok("mode", "%s", t.mode),
		ok("device", "%s, MTU %d, %s", state.MAC, state.MTU, english.Plural(t.queues, "queue", "")),
		ok("offloads", "%s computes the checksums of what is sent, and %s cuts streams into segments", by[state.Checksum], by[state.Segmentation]),
	}
	if state.Down {
		checks = append(checks, problem("carrier", "it has none; plug the cable in, and bring up the other end and any physical function"))
	}
	return checks
}

func (t *trial) judgeAddress(state *addressing.State, err error) Check {
	addrs := strings.Trim(fmt.Sprint(slices.DeleteFunc(state.IPs(), netip.Addr.IsLinkLocalUnicast)), "[]")
	switch {
	case err != nil && t.Network.DHCP:
		return problem("address", "%v, as in --addr 198.18.0.2/24 --neighbour 198.18.0.1", err)
	case err != nil:
		return problem("address", "%v", err)
	case t.Network.Host:
		return ok("address", "the host's %s; only the answers to this trial are taken from the host", addrs)
	}
	return ok("address", "%s, for as long as the trial lasts", addrs)
}

// exchangeAll tries the neighbours that were given, or else each family's gateway.
func (t *trial) exchangeAll(ctx context.Context, p *pinger) {
	state, neighbours := p.machine.State(), t.Neighbours
	for _, route := range state.Routes {
		sameFamily := func(other netip.Addr) bool { return other.Is4() == route.Via.Is4() }
		if len(t.Neighbours) == 0 && route.To.Bits() == 0 && route.Via.IsValid() && !slices.ContainsFunc(neighbours, sameFamily) {
			neighbours = append(neighbours, route.Via)
		}
	}
	if len(neighbours) == 0 {
		t.note(problem("neighbour", "the link has no gateway; name a machine on it that answers ping, with --neighbour ADDRESS"))
	}
	for _, addr := range neighbours {
		if addr = addr.WithZone("").Unmap(); state.Has(addr) {
			t.note(problem(addr.String(), "it is the trial's own address; name another machine with --neighbour"))
		} else {
			t.exchanges = append(t.exchanges, p.exchange(ctx, addr))
		}
	}
}

func dropsOf(link nic.Link) map[driver.DropReason]uint64 {
	if counter, ok := link.(driver.DropCounter); ok {
		return counter.Drops()
	}
	return nil
}

// noteDrops speaks only after a failure, since the host's own traffic may be counted too.
func (t *trial) noteDrops(before, after map[driver.DropReason]uint64) {
	if !slices.ContainsFunc(t.exchanges, func(x *exchange) bool { return !x.succeeded() }) {
		return
	}
	for _, reason := range slices.Sorted(maps.Keys(after)) {
		if after[reason] > before[reason] {
			t.note(advice("drops", "the link or its device dropped %d frames as %s", after[reason]-before[reason], reason))
		}
	}
}

// judgeExchange runs once the link is closed, so that the kernel can make the same request on an untouched device.
func (t *trial) judgeExchange(ctx context.Context, x *exchange) Check {
	subject := x.to.String()
	const another = "name another machine with --neighbour"
	switch {
	case x.succeeded():
		return ok(subject, "frames of %d bytes went out on every queue, and came back whole", nic.HeaderLen+x.size)
	case x.unrouted:
		return problem(subject, "the trial's addresses have no route to it; name a machine on the link's own subnet")
	case t.Network.Host && t.kernelFails(ctx, x):
		if x.largest == 0 && slices.ContainsFunc(t.exchanges, (*exchange).succeeded) {
			return advice(subject, "it answers no ping from the kernel either")
		}
		if x.largest == 0 {
			return problem(subject, "it answers no ping from the kernel either, so the link is untested; %s", another)
		}
		return problem(subject, "%s, nor does the kernel get those through; give every device on the way the same MTU, or lower this one", x.describeLoss()).
			run("ip link set %s mtu %s", t.device(), fmt.Sprint(x.largest))
	case t.Network.Host:
		return t.suggestMode(problem(subject, "%s, although the kernel gets them through", x.describeLoss()))
	case x.unresolved && t.received == 0:
		return t.suggestMode(problem(subject, "it was not found, and no frame at all arrived; check the cable, --vlan and that the network admits this hardware address"))
	case x.unresolved:
		return problem(subject, "it was not found by ARP or neighbour discovery; check its address and --vlan")
	case x.largest == 0:
		return problem(subject, "it was found, but answers no ping; allow ping there, check that the network admits the trial's address, or %s", another)
	}
	return t.suggestMode(problem(subject, "%s; check that every device on the way has the same MTU", x.describeLoss()))
}

// kernelFails reports whether the kernel too loses what the link has lost.
func (t *trial) kernelFails(ctx context.Context, x *exchange) bool {
	to, size := x.to, x.size
	if to.Is6() && to.IsLinkLocalUnicast() {
		to = to.WithZone(t.device())
	}
	if x.largest == 0 {
		size = smallSize
	}
	return !kernelGetsAnswer(ctx, to, size, t.token)
}

// suggestMode adds the trial of the next mode, which asks less of the driver.
func (t *trial) suggestMode(c Check) Check {
	var option string
	switch mode, _, _ := strings.Cut(t.mode, ";"); {
	case t.name.Kind != "xdp":
		return c
	case strings.Contains(mode, "zero-copy"):
		option = "copy"
	case strings.Contains(mode, "XDP"):
		option = "hook=tc"
	default:
		option = "hook=generic"
	}
	c.Fact += "; if another mode works, use that link in DUET_LINK"
	words := []string{"duet", "doctor", "--try", "xdp:" + t.device() + "," + option}
	return c.run(strings.TrimSpace(strings.Repeat("%s ", len(words)+len(t.Flags))), append(words, t.Flags...)...)
}
