package netconf

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var own = Setting{"--addr", "198.18.0.2/16,2001:2::2/64"}

var readers = map[string]func(text string) (string, error){
	"addrs": func(text string) (string, error) {
		n, err := Parse(Setting{"SETTING", text}, Setting{}, Setting{})
		return printed(n.Addrs, err)
	},
	"words": func(text string) (string, error) {
		n, err := Parse(Setting{"SETTING", text}, Setting{}, Setting{})
		return printed([]bool{n.DHCP, n.SLAAC, n.Host}, err)
	},
	"gateway": func(text string) (string, error) { return routesOf(Parse(own, Setting{"SETTING", text}, Setting{})) },
	"routes":  func(text string) (string, error) { return routesOf(Parse(own, Setting{}, Setting{"SETTING", text})) },
	"servers": func(text string) (string, error) { return printed(Servers("SETTING", text)) },
	"vlan":    func(text string) (string, error) { return printed(VLAN("SETTING", text)) },
	"pool": func(text string) (string, error) {
		n, _ := Parse(own, Setting{"--gateway", "198.18.0.1"}, Setting{})
		return printed(n.Pool("SETTING", text))
	},
}

func routesOf(n Config, err error) (string, error) {
	var routes []string
	for _, r := range n.Routes {
		routes = append(routes, fmt.Sprint(r.To, "=", r.Via))
	}
	return strings.Join(routes, " "), err
}

func printed[T any](value T, err error) (string, error) { return fmt.Sprint(value), err }

var cases = []struct{ reader, text, want, wantErr string }{
	{"addrs", " 198.18.0.2/24, 198.18.1.0/31\n198.18.2.0/32", "[198.18.0.2/24 198.18.1.0/31 198.18.2.0/32]", ""},
	{"addrs", " , ", "", "is not set"},
	{"addrs", "198.18.0.9", "", "lacks a prefix length; give that of its subnet, such as SETTING=198.18.0.9/24"},
	{"addrs", "2001:2::9", "", "SETTING=2001:2::9/64"},
	{"addrs", "198.18.0.2/255.255.255.0", "", "not an address with a prefix length"},
	{"addrs", "2001:2::ffff/112,fe80::2/64,dhcp,2001:2:0:1::/127", "[2001:2::ffff/112 fe80::2/64 2001:2:0:1::/127]", ""},
	{"addrs", "2001:2::/64", "", "subnet's own"},
	{"addrs", "::ffff:198.18.0.2/120", "", "not a unicast"},
	{"addrs", "ff02::1/64", "", "not a unicast"},
	{"words", " DHCP\r", "[true true false]", ""},
	{"words", "198.18.0.2/24,slaac", "[false true false]", ""},
	{"words", "Host", "[false false true]", ""},
	{"words", "host,dhcp", "", "alone"},
	{"words", "198.18.0.2/24,host", "", "alone"},
	{"routes", "198.19.0.0/16=198.18.0.9, 2001:2:1::/48=fe80::1,198.20.0.1=Link", "198.19.0.0/16=198.18.0.9 2001:2:1::/48=fe80::1 198.20.0.1/32=invalid IP", ""},
	{"routes", "0.0.0.0/0=198.19.0.1,198.19.0.1/32=link", "0.0.0.0/0=198.19.0.1 198.19.0.1/32=invalid IP", ""},
	{"routes", "198.19.0.0/16 = 198.18.0.9 ::/0= fe80::1%eth0", "198.19.0.0/16=198.18.0.9 ::/0=fe80::1", ""},
	{"routes", "198.19.0.0/16=eth0", "", "not a router's address"},
	{"routes", "198.19.0.0/16", "", "not a route"},
	{"routes", "198.19.0.1/16=link", "", "198.19.0.0/16"},
	{"routes", "198.19.0.0/16=2001:2::1", "", "family"},
	{"routes", "198.19.0.0/16=198.20.0.1", "", "outside"},
	{"routes", "198.19.0.0/16=link,198.19.0.0/16=198.18.0.1", "", "twice"},
	{"vlan", " 4094\n", "4094", ""},
	{"vlan", "", "0", ""},
	{"vlan", "0", "", "not a VLAN"},
	{"vlan", "4095", "", "not a VLAN"},
	{"pool", "198.18.0.9,2001:2::a-2001:2::b", "[198.18.0.9 2001:2::a 2001:2::b]", ""},
	{"pool", "198.18.0.9,198.18.0.8-198.18.0.9", "", "twice"},
	{"pool", "2001:2:1::a", "", "not a host"},
	{"gateway", "198.18.0.1,fe80::1", "0.0.0.0/0=198.18.0.1 ::/0=fe80::1", ""},
	{"gateway", "fe80::1%eth0", "::/0=fe80::1", ""},
	{"gateway", "2001:2::1%eth0", "", "not a router's address"},
	{"gateway", "198.18.0.1,198.18.0.3", "", "twice"},
	{"gateway", "2001:2:1::1", "", "outside"},
	{"addrs", "127.0.0.2/8", "", "not a unicast"},
	{"addrs", "224.0.0.1/24", "", "not a unicast"},
	{"addrs", "198.18.0.0/24", "", "broadcast"},
	{"addrs", "198.18.0.255/24", "", "broadcast"},
	{"addrs", "198.18.0.2/24,198.18.0.2/16", "", "twice"},
	{"gateway", " 198.18.0.1 ", "0.0.0.0/0=198.18.0.1", ""},
	{"gateway", "", "", ""},
	{"gateway", "198.18.0.1/24", "", "without a prefix length"},
	{"gateway", "198.18.0.2", "", "own address"},
	{"gateway", "198.18.255.255", "", "broadcast"},
	{"gateway", "198.19.0.1", "", "outside"},
	{"servers", "198.18.0.1,198.18.0.3:5353 [::1] ::1", "[198.18.0.1:53 198.18.0.3:5353 [::1]:53 [::1]:53]", ""},
	{"servers", "", "[]", ""},
	{"servers", "198.18.0.1:0", "", "not a server's"},
	{"servers", "dns.example", "", "not a server's"},
	{"pool", "198.18.0.255 - 198.18.1.0", "[198.18.0.255 198.18.1.0]", ""},
	{"pool", "198.18.0.9", "[198.18.0.9]", ""},
	{"pool", " ", "[]", ""},
	{"pool", "198.18.0.9-198.18.0.8", "", "not a range"},
	{"pool", "198.18.0.9-19", "", "not a range"},
	{"pool", "198.18.0.1", "", "the gateway"},
	{"pool", "198.18.0.2-198.18.0.9", "", "the shared address"},
	{"pool", "198.18.255.250-198.18.255.255", "", "not a host"},
	{"pool", "198.18.1.0-198.18.9.0", "", "more than 1000"},
	{"pool", "198.18.0.9-::1", "", "not a range"},
	{"pool", "::1%a\nb", "", "not a range"},
}

func TestReaders(t *testing.T) {
	for _, c := range cases {
		got, err := readers[c.reader](c.text)
		if c.wantErr != "" {
			assert.ErrorContains(t, err, c.wantErr, c)
		} else if assert.NoError(t, err, c) {
			assert.Equal(t, c.want, got)
		}
	}
}

func TestASingleAddressReachesAnyGateway(t *testing.T) {
	_, err := Parse(Setting{"A", "198.18.0.2/32"}, Setting{"G", "198.19.0.1"}, Setting{})
	assert.NoError(t, err)
}

func TestRoutesNeedAnAddressOfTheirFamily(t *testing.T) {
	for addr, wantErr := range map[string]string{"198.18.0.2/24": "no IPv6 address", "slaac": "", "dhcp": "", "host": "the kernel's routes"} {
		_, err := Parse(Setting{"A", addr}, Setting{"G", "2001:2::1"}, Setting{})
		if wantErr == "" {
			assert.NoError(t, err, addr)
		} else {
			assert.ErrorContains(t, err, wantErr, addr)
		}
	}
}

func FuzzErrorsAreOneLineWithACure(f *testing.F) {
	for _, c := range cases {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, read := range readers {
			if _, err := read(text); err != nil {
				require.True(t, strings.HasPrefix(err.Error(), "SETTING"), err)
				require.Contains(t, err.Error(), "; ")
				require.NotContains(t, err.Error(), "\n")
			}
		}
	})
}
