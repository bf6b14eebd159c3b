package netconf

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var own = netip.MustParsePrefix("198.18.0.2/16")

var readers = map[string]func(text string) (string, error){
	"addrs":   func(text string) (string, error) { return printed(Addrs("SETTING", text)) },
	"gateway": func(text string) (string, error) { return printed(Gateway("SETTING", text, []netip.Prefix{own})) },
	"servers": func(text string) (string, error) { return printed(Servers("SETTING", text)) },
	"pool":    func(text string) (string, error) { return printed(Pool("SETTING", text, own, own.Addr().Prev())) },
}

func printed[T any](value T, err error) (string, error) { return fmt.Sprint(value), err }

var cases = []struct{ reader, text, want, wantErr string }{
	{"addrs", " 198.18.0.2/24, 198.18.1.0/31\n198.18.2.0/32", "[198.18.0.2/24 198.18.1.0/31 198.18.2.0/32]", ""},
	{"addrs", " , ", "", "is not set"},
	{"addrs", "198.18.0.2", "", "prefix length"},
	{"addrs", "2001:db8::1/64", "", "not an IPv4 unicast"},
	{"addrs", "127.0.0.2/8", "", "not an IPv4 unicast"},
	{"addrs", "224.0.0.1/24", "", "not an IPv4 unicast"},
	{"addrs", "198.18.0.0/24", "", "broadcast"},
	{"addrs", "198.18.0.255/24", "", "broadcast"},
	{"addrs", "198.18.0.2/24,198.18.0.2/16", "", "twice"},
	{"gateway", " 198.18.0.1 ", "198.18.0.1", ""},
	{"gateway", "", "invalid IP", ""},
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
	_, err := Gateway("SETTING", "198.19.0.1", []netip.Prefix{netip.PrefixFrom(own.Addr(), 32)})
	assert.NoError(t, err)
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
