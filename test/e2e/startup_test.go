//go:build linux

package e2e

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

func TestFailureToStartIsOneLineWithCauseAndCure(t *testing.T) {
	for name, c := range map[string]struct {
		program, link, addr string // by default hello, xdp: and a good address
		args                []string
		unprivileged, dpdk  bool
		cause, cure         string
	}{
		"missing interface":       {link: "xdp:absent0", cause: "absent0: no such device", cure: "ip link"},
		"missing interface, gnet": {link: "xdp:absent0", args: []string{"--server", "gnet"}, cause: "absent0: no such device", cure: "ip link"},
		"missing interface, dpdk": {link: "dpdk:net_af_packet0,iface=absent0", dpdk: true, cause: "absent0: no such device", cure: "ip link"},

		"missing capability, xdp":            {unprivileged: true, cause: "not permitted", cure: "CAP_NET_ADMIN"},
		"missing capability, tap":            {link: tapLink.duetLink, unprivileged: true, cause: "not permitted|permission denied", cure: "CAP_NET_ADMIN|let this user"},
		"missing capability, dpdk-af_packet": {link: afPacketLink.duetLink, unprivileged: true, dpdk: true, cause: "not permitted", cure: "CAP_NET_RAW"},
		"missing capability, dpdk-tap":       {link: dpdkTAPLink.duetLink, unprivileged: true, dpdk: true, cause: "not permitted", cure: "CAP_NET_ADMIN"},

		"bad address":              {addr: "198.18.0.256/24", cause: `"198.18.0.256/24" is not an address`, cure: "such as DUET_ADDR="},
		"address without a length": {addr: "198.18.0.2", cause: "lacks a prefix length", cure: "such as DUET_ADDR="},
		"the host's address":       {addr: testnet.KernelAddr.String(), cause: "is the host's", cure: "a free address"},
		"another host's --listen":  {args: []string{"--listen", "198.18.0.9:80"}, cause: "cannot assign", cure: "listen on DUET_ADDR"},
		"--listen without a colon": {args: []string{"--listen", "80"}, cause: "missing port", cure: ":PORT"},
		"--listen with a newline":  {args: []string{"--listen", "a\nb"}, cause: "missing port", cure: ":PORT"},
		"privileged port":          {link: "kernel", args: []string{"--listen", ":80"}, unprivileged: true, cause: "permission denied", cure: "from 1024"},

		"built without DPDK": {program: "plain/hello", link: afPacketLink.duetLink, cause: "built without DPDK", cure: "-tags dpdk"},
		"unknown link":       {link: "eth0", cause: "is not a link", cure: "xdp:IFACE"},
		"unknown server":     {args: []string{"--server", "apache"}, cause: `"apache" is unknown`, cure: "fasthttp"},
		"unknown flag":       {args: []string{"--port", "80"}, cause: "not defined: -port", cure: "--help"},
		"stray argument":     {args: []string{":80"}, cause: `":80" is not a flag`, cure: "--help"},
		"no root":            {program: "nginxlike", cause: "nothing to serve", cure: "--root"},
		"missing root":       {program: "nginxlike", args: []string{"--root", "absent"}, cause: "no such file", cure: "--root"},
	} {
		if c.dpdk && !withDPDK {
			continue
		}
		t.Run(name, func(t *testing.T) {
			veth := testrig.Veth(t, testnet.VethOptions{KernelAddr: true})
			env := []string{"DUET_LINK=" + cmp.Or(c.link, xdpLink.duetLink), "DUET_ADDR=" + cmp.Or(c.addr, testnet.DuetAddr.String())}
			cmd := command(env, cmp.Or(c.program, "hello"), c.args...)
			if c.unprivileged {
				cmd = asNobody(cmd)
			}
			p := spawn(t, veth.Server.Namespace, cmd)
			assert.Equal(t, 1, p.awaitExit(t))
			assert.Empty(t, p.stdout.String())
			assert.Regexp(t, "^(hello|nginxlike): .*("+c.cause+").*; .*("+c.cure+").*\n$", p.messages())
			t.Log(strings.TrimSpace(p.stderr.String()))
		})
	}
}
