package libos

import (
	"fmt"
	"net"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos/internal/schedule"
	"github.com/duet/duet/nic/ring"
)

func TestConfigAsPeopleWriteIt(t *testing.T) {
	for name, value := range map[string]string{
		"DUET_LINK": " XDP: Eth1\r\n", "DUET_ADDR": " 198.18.0.2/24 ,\r\n198.19.0.2/31,\r", "DUET_GATEWAY": "\t198.18.0.1\r",
		"DUET_DNS": "198.18.0.1 198.18.0.3:5353,[::1], [::1]:54\r", "DUET_QUEUES": " 4\r", "DUET_POLL": "Busy\r\n",
		"DUET_ROUTES": "198.20.0.0/16=LINK\r", "DUET_VLAN": " 7\r",
	} {
		t.Setenv(name, value)
	}
	config, err := ConfigFromEnv()
	require.NoError(t, err)
	s, err := config.parse()
	require.NoError(t, err)
	assert.Equal(t, "xdp:Eth1", s.link.String())
	assert.Equal(t, "[198.18.0.2/24 198.19.0.2/31]", fmt.Sprint(s.network.Addrs))
	assert.Equal(t, "198.18.0.1", s.network.Routes[0].Via.String())
	assert.Equal(t, "198.20.0.0/16", s.network.Routes[1].To.String())
	assert.EqualValues(t, 7, s.vlan)
	assert.Equal(t, "[198.18.0.1:53 198.18.0.3:5353 [::1]:53 [::1]:54]", fmt.Sprint(s.dns))
	assert.Equal(t, 4, s.queues)
	assert.Equal(t, schedule.Busy, s.polling)
}

func TestLinkNames(t *testing.T) {
	for text, want := range map[string]linkName{
		"": {kind: "local"}, "\r\n": {kind: "local"}, "LOCAL": {kind: "local"}, "Kernel ": {kind: "kernel"},
		"Shared": {kind: "shared"}, "shared: Dedicated\r": {"shared", "dedicated"},
		"dpdk:0000:3b:00.1": {"dpdk", "0000:3b:00.1"}, "dpdk:net_tap0,iface=Tap0": {"dpdk", "net_tap0,iface=Tap0"},
	} {
		got, err := parseLink(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
}

// causeAndCure is one line that names a variable, says what is wrong, and says what to do.
const causeAndCure = `^(duet: )?DUET_[A-Z]+[^\r\n]+; (give|use) [^\r\n]+$`

func TestBadConfigGivesCauseAndCure(t *testing.T) {
	for variable, values := range map[string][]string{
		"DUET_LINK": {"eth0", "xdp", "xdp:", "tap: ", "local:x", "shared:eth0", ":eth0", `"local"`, "xdp:a\nb"},
		"DUET_ADDR": {
			"", ",", "198.18.0.2", "198.18.0.2/33", "198.18.0.0/24", "198.18.0.255/24", "127.0.0.2/8", "224.0.0.1/24",
			"0.0.0.0/0", "2001:2::/64", "host", "dhcp6", "::ffff:198.18.0.2/120", "host.test/24", "198.18.0.2/24,198.18.0.2/16",
		},
		"DUET_GATEWAY":  {"router", "198.18.0.1/24", "198.18.0.2", "198.19.0.1", "198.18.0.0", "198.18.0.255", "::1", "a\nb"},
		"DUET_ROUTES":   {"198.19.0.0/16", "198.19.0.0/16=198.20.0.1", "::/0=fe80::1"},
		"DUET_VLAN":     {"0", "4095", "blue"},
		"DUET_DNS":      {"dns.test", "198.18.0.1:dns", "198.18.0.1:0", "198.18.0.1:65536"},
		"DUET_QUEUES":   {"four", "-1", "257", "1.5", "99999999999999999999"},
		"DUET_TAKEOVER": {"please", "2"},
		"DUET_MEMORY":   {"plenty", "0", "-1", "512", "1MiB", "10%", "99999999999GiB", "a\nb"},
		"DUET_POLL":     {"fast", "busy\nadaptive"},
	} {
		for _, value := range values {
			t.Run(variable+"="+value, func(t *testing.T) {
				t.Setenv("DUET_LINK", "tap:unopened")
				t.Setenv("DUET_ADDR", "198.18.0.2/24")
				t.Setenv(variable, value)
				config, err := ConfigFromEnv()
				if err == nil {
					_, err = config.parse()
				}
				require.ErrorContains(t, err, variable)
				assert.Regexp(t, causeAndCure, err.Error())
			})
		}
	}
}

func TestFailedNewClosesTheDevice(t *testing.T) {
	for cure, config := range map[string]Config{"Config.Addr=": {}, "Config.VLAN": {Addr: "198.18.0.2/24", VLAN: 2}} {
		config.Device, _ = ring.Pair(1500, 1)
		_, err := New(config)
		assert.ErrorContains(t, err, cure)
		assert.ErrorIs(t, config.Device.Close(), net.ErrClosed)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("xdp:eth1", "198.18.0.2/24, 198.19.0.2/32", "198.18.0.1", "198.18.0.1:53 ::1", "busy", 2)
	f.Add(" LOCAL\r\n", "", "", "[fe80::1%eth0]", "", 0)
	f.Add("tap:a", "255.255.255.254/0", "0.0.0.0", "", "adaptive", -1)
	f.Add("shared:dedicated", "198.18.0.10/24", "", "", "", 2)
	oneLine := regexp.MustCompile(causeAndCure)
	f.Fuzz(func(t *testing.T, link, addr, gateway, dns, poll string, queues int) {
		s, err := Config{Link: link, Addr: addr, Gateway: gateway, DNS: dns, Poll: poll, Queues: queues}.parse()
		if err != nil {
			require.Regexp(t, oneLine, err.Error())
			return
		}
		again, err := parseLink(s.link.String())
		require.NoError(t, err)
		require.Equal(t, s.link, again)
		n := s.network
		require.Equal(t, s.link.usesKernelSockets() || s.link.kind == sharedLink, len(n.Addrs) == 0 && !n.SLAAC && !n.Host)
	})
}
