package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/metrics/exporter"
	"github.com/duet/duet/vif/netd"
	"github.com/duet/duet/vif/netd/finisher"
	"github.com/duet/duet/vif/netd/forwarder"
)

// forwarderCommand is the hidden subcommand with which a keeper starts forwarders. It must not change, because after
// an upgrade an old keeper starts a new program with it.
const forwarderCommand = "forwarder"

// finisherCommand is how a keeper starts finishers.
const finisherCommand = "netd-finisher"

const maxDrain = time.Minute

func newForwarder() *cobra.Command {
	return &cobra.Command{Use: forwarderCommand, Hidden: true, RunE: func(*cobra.Command, []string) error { return forwarder.Run() }}
}

func newNetdFinisher() *cobra.Command {
	return &cobra.Command{Use: finisherCommand, Hidden: true, RunE: func(*cobra.Command, []string) error { return finisher.Run() }}
}

type netdFlags struct {
	netd.Config
	metrics string

	addr, gateway, routes, vlan, dns, pool, mode, poll string
}

func newNetd(dir *string) *cobra.Command {
	f := netdFlags{Config: netd.Config{ForwarderArgs: []string{forwarderCommand}, FinisherArgs: []string{finisherCommand}}}
	cmd := &cobra.Command{
		Use: "netd --link LINK --addr PREFIX", Short: "Share a link and an address among programs", Args: takes(0),
		Example: "  duet netd --link xdp:eth1 --addr 198.18.0.2/24 --gateway 198.18.0.1",
		RunE: func(cmd *cobra.Command, _ []string) error {
			f.Dir = *dir
			if err := f.parse(); err != nil {
				return err
			}
			collector := new(netdCollector)
			stopMetrics, err := exporter.Serve(f.metrics, collector)
			if err != nil {
				return err
			}
			defer stopMetrics()
			f.Ready = collector.ready
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return netd.Run(ctx, f.Config)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.Link, "link", "", "the link to share: xdp:IFACE, tap:NAME or dpdk:DEVICE")
	flags.StringVar(&f.addr, "addr", "", "the shared addresses, IPv4 or IPv6, with prefix lengths; or host for the kernel's")
	flags.StringVar(&f.gateway, "gateway", "", "the router to other subnets, one for each family")
	flags.StringVar(&f.routes, "routes", "", "more routes: PREFIX=ROUTER or PREFIX=link, with commas between")
	flags.StringVar(&f.vlan, "vlan", "", "the 802.1Q network of the link and the direct links, 1 to 4094")
	flags.StringVar(&f.dns, "dns", "", "name servers for the programs (default: their /etc/resolv.conf)")
	flags.StringVar(&f.pool, "pool", "", "FIRST-LAST,...: addresses for programs with DUET_LINK=shared:dedicated")
	flags.StringArrayVar(&f.VFs, "vf", nil, "a direct link to lease to such programs; may be repeated")
	flags.StringSliceVar(&f.VFUsers, "vf-user", nil, "a user besides root who may have a direct link; may be repeated")
	flags.DurationVar(&f.Drain, "drain", 2*time.Second, "the longest that a direct link is served after a switch away from it")
	flags.StringVar(&f.mode, "socket-mode", "0666", "the socket's mode, which decides who may attach")
	flags.StringVar(&f.SocketGroup, "socket-group", "", "the socket's group")
	flags.IntVar(&f.PortQuota, "port-quota", netd.DefaultPortQuota, "how many ports one user may listen on, and how many more it may dial from")
	flags.Uint16Var(&f.FirstUnprivilegedPort, "first-unprivileged-port", 1024, "lower ports need root or CAP_NET_BIND_SERVICE")
	flags.IntVar(&f.Queues, "queues", 0, "the most loops, each on a core (default: one for each queue that the link has)")
	flags.StringVar(&f.poll, "poll", "adaptive", "adaptive, or busy to never sleep")
	flags.StringVar(&f.metrics, "metrics", "", exporter.Usage)
	return cmd
}

func (f *netdFlags) parse() (err error) {
	if strings.TrimSpace(f.Link) == "" {
		return errors.New("--link is not set; name the link to share, such as --link xdp:eth1")
	}
	f.Network, err = netconf.Parse(netconf.Setting{Name: "--addr", Text: f.addr},
		netconf.Setting{Name: "--gateway", Text: f.gateway}, netconf.Setting{Name: "--routes", Text: f.routes})
	switch {
	case err != nil:
		return err
	case len(f.Network.Addrs) == 0 && strings.TrimSpace(f.pool) != "":
		return errors.New("--pool needs fixed addresses in --addr; give those, or leave it out")
	}
	f.VLAN, err = netconf.VLAN("--vlan", f.vlan)
	if err != nil {
		return err
	}
	f.DNS, err = netconf.Servers("--dns", f.dns)
	if err != nil {
		return err
	}
	f.Pool, err = f.Network.Pool("--pool", f.pool)
	if err != nil {
		return err
	}
	mode, err := strconv.ParseUint(strings.TrimSpace(f.mode), 8, 9)
	poll := strings.ToLower(strings.TrimSpace(f.poll))
	switch {
	case err != nil:
		return fmt.Errorf("--socket-mode=%q is not a mode; give it in octal, such as 0660", f.mode)
	case poll != "adaptive" && poll != "busy":
		return fmt.Errorf("--poll=%q is unknown; use adaptive or busy", f.poll)
	case f.PortQuota < 1:
		return fmt.Errorf("--port-quota=%d admits nobody; give a positive number", f.PortQuota)
	case f.Queues < 0 || f.Queues > netd.MaxQueues:
		return fmt.Errorf("--queues=%d is out of range; give 1 to %d, or leave it out", f.Queues, netd.MaxQueues)
	case f.Drain < 0 || f.Drain > maxDrain:
		return fmt.Errorf("--drain=%v is out of range; give up to %v", f.Drain, maxDrain)
	}
	f.SocketMode, f.BusyPoll = fs.FileMode(mode), poll == "busy"
	return nil
}
