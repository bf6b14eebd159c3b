//go:build linux

package suite

import (
	"fmt"
	"os/exec"
	"strings"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

// statefulRules are those of a typical server: they drop by default, and accept what conntrack knows.
const statefulRules = `table inet filter {
	chain input {
		type filter hook input priority filter; policy drop
		ct state established,related accept
		ct state invalid drop
		iif lo accept
		meta l4proto { icmp, ipv6-icmp } accept
		tcp dport { 22, 80, 443 } accept
	}
}`

// firewallCases measure what the path through the host's firewall costs on the host's own
// address. An address of Duet's own, which has no such path, is shown beside it.
func (w *Workspace) firewallCases() (cases []Case) {
	server := w.hello("gnet")
	for _, load := range []struct {
		name, title string
		headers     []string
	}{
		{"host-keepalive", "64 connections", nil},
		{"host-connect", "a new connection for each request", []string{"Connection: close"}},
	} {
		for _, withRules := range []bool{false, true} {
			ahead := report.Target{Metric: measure.Rate, TimesPeer: 1, PerCPUIfLoadIsFull: true, Except: []string{"own", "shared-host"}}
			c := Case{
				Rules: byRate(load.name, "veth, gnet handler on the host's address, 13 B, "+load.title, ahead),
				load:  wrkLoad{page: helloPage, connections: 64, headers: load.headers},
				tune:  manyPorts,
				Contestants: []Contestant{
					{Name: "host", newRig: hostRig, servers: []process.Command{server}},
					{Name: "own", newRig: xdpRig, servers: []process.Command{server}},
					w.shared("shared-host", hostRig, server),
					peer("kernel", kernelRig, server),
				},
			}
			if withRules {
				c.Name, c.Title, c.tune = c.Name+"-rules", c.Title+", stateful nftables rules", loadStatefulRules
				for i := range c.Contestants {
					c.Contestants[i].tools = []string{"nft"}
				}
			}
			cases = append(cases, c)
		}
	}
	return cases
}

func loadStatefulRules(r *rig) error {
	cmd := exec.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader(statefulRules)
	if output, err := r.server.Run(cmd); err != nil {
		return fmt.Errorf("load the firewall's rules: %w: %s", err, output)
	}
	return manyPorts(r)
}
