package main

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"time"

	"github.com/duet/duet/vif/netd"
	"github.com/duet/duet/vif/netd/forwarder"
	"github.com/duet/duet/vif/netd/placement"
)

// runRecordingNetd stands in for `duet netd`. Each time that the policy is
// asked, it prints the milliseconds since the start and then ID=LOAD for each program.
func runRecordingNetd(args []string) (err error) {
	if args[0] == "forwarder" {
		return forwarder.Run()
	}
	policy := placement.NewPolicy()
	config := netd.Config{
		ForwarderArgs: []string{"forwarder"}, SocketMode: 0o600, PortQuota: netd.DefaultPortQuota, Drain: 2 * time.Second,
		Policy: func(now time.Duration, apps []placement.Candidate, free int) []placement.Move {
			line := fmt.Sprint(now.Milliseconds())
			for _, app := range apps {
				line += fmt.Sprintf(" %s=%.0f", app.ID, app.Load)
			}
			fmt.Println(line)
			return policy(now, apps, free)
		},
	}
	flags := flag.NewFlagSet("netd", flag.ExitOnError)
	flags.StringVar(&config.Link, "link", "", "the link to share")
	config.Network.Addrs = make([]netip.Prefix, 1)
	flags.TextVar(&config.Network.Addrs[0], "addr", netip.Prefix{}, "the shared address")
	pool, vf := flags.String("pool", "", "FIRST-LAST"), flags.String("vf", "", "the one direct link")
	_ = flags.Parse(args[1:])
	config.VFs = []string{*vf}
	config.Pool, err = config.Network.Pool("--pool", *pool)
	if err != nil {
		return err
	}
	return netd.Run(context.Background(), config)
}
